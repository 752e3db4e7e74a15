"""Jobs that are killed half-way go on from their last chunk, and store what an uninterrupted job stores."""

import shutil

import pandas as pd
import pytest
import tiny
from studies import Study

from attriflow.cache.provenance import read_provenance

RUN = "runs/d/llama/seed-0"
EXPLAIN = f"{RUN}/explain/mine/0"
# Only the attempt that dies reads the plug-in's file, so the finished job knows of it only from its chunks.
PLUGINS = """
import os, signal, attriflow
from pathlib import Path

seen = set()

def die_at_the_tenth(example, name):
    if os.environ.get("ATTRIFLOW_DIES_IN") == name:
        Path(f"{name}.txt").read_text()
        seen.add(example.id)
        if len(seen) == 10:
            os.kill(os.getpid(), signal.SIGKILL)

@attriflow.register_method("mine")
def mine(clf, example, *, rng):
    die_at_the_tenth(example, "method")
    return rng.random(len(example.words))

@attriflow.register_metric("top", inputs="text")
def top(clf, example, explanation, *, rng):
    die_at_the_tenth(example, "metric")
    return explanation.scores.max()
"""


def run(study, *targets, **settings):
    return study.run("--", *(f"results/study/{key}" for key in targets), **settings)[1]


def outputs(study):
    """The hash of each file that the jobs wrote, apart from the explain jobs' tables of times."""
    folders = [file.parent for file in study.results.glob("[dr]*/**/provenance.json")]
    return {
        (folder.relative_to(study.results), name): sha256
        for folder in folders
        for name, sha256 in read_provenance(folder).outputs.items()
        if not (name == "values.parquet" and "explain" in folder.parts)
    }


@pytest.fixture(scope="module")
def whole(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("resuming")
    judge = tiny.text_model("llama", max_position_embeddings=1024)
    judge = tiny.saved(folder / "judge", judge, tiny.family_tokenizer("llama"))
    study = Study.small(
        folder,
        models,
        datasets={"d": {"test": 12, "references": {"open": {"kind": "open_model", "model": str(judge)}}}},
        methods=["mine"],
        metrics=["faithfulness", "top", "agreement"],
        plugins=["plugins.py"],
        evaluation={"alternatives": {"fractions": [0.5]}},
    )
    del study.config["models"]["llama"]["finetune"]
    for name in ("method", "metric"):
        (folder / f"{name}.txt").write_text("2")
    (folder / "plugins.py").write_text(PLUGINS)
    run(study, "aggregate")
    return study


def test_killed_jobs_go_on_and_store_the_same_bytes(whole, tmp_path):
    study = whole.copied(tmp_path / "copy", "explain", "evaluate", "rank*")
    run(study, "aggregate", succeeds=False, ATTRIFLOW_DIES_IN="method", ATTRIFLOW_CHUNK_SECONDS="0")
    output = run(study, "aggregate", succeeds=False, ATTRIFLOW_DIES_IN="metric", ATTRIFLOW_CHUNK_SECONDS="0")
    assert f"{EXPLAIN}: resuming after 8 of 12 examples" in output
    assert "resuming after 9 of 12 examples" in run(study, "aggregate")
    assert outputs(study) == outputs(whole) and not list(study.results.glob("checkpoints/*"))
    pd.testing.assert_frame_equal(study.metrics(), whole.metrics(), check_exact=True)
    (study.folder / "method.txt").write_text("3")
    assert EXPLAIN in study.waiting()


def test_chunks_are_not_used_after_an_edit_to_a_file_that_the_plugin_read(whole, tmp_path):
    study = whole.copied(tmp_path / "copy")
    shutil.rmtree(study.results / EXPLAIN)
    run(study, EXPLAIN, succeeds=False, ATTRIFLOW_DIES_IN="method", ATTRIFLOW_CHUNK_SECONDS="0")
    (study.folder / "method.txt").write_text("3")
    assert "not resuming from its saved chunks, since ./method.txt, which it reads, has changed" in run(study, EXPLAIN)
