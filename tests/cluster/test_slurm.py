import os
import subprocess

import forks
import pandas as pd
import pytest
import tiny
from slurm import ON_GPU, ON_SLURM, gpus_of, kind_of, running, slurm_jobs, wait_until
from studies import Study

from attriflow.cache.provenance import read_provenance
from attriflow.files import read_json
from attriflow.run import fork_server

pytestmark = pytest.mark.cluster
COLD_NODE = {forks.ADDRESS: "", fork_server.ADDRESS: ""}
"""With these variables, each Snakemake and each job starts as it does on a real node, from no server of the tests."""


def test_a_study_on_slurm_survives_a_cancelled_job_and_matches_a_local_run(tmp_path_factory, models):
    settings = {"methods": ["omenn", "occlusion"], "metrics": ["faithfulness", "agreement"]}
    cluster, local = (Study.small(tmp_path_factory.mktemp(name), models, **settings) for name in ("cluster", "local"))
    (cluster.folder / "cluster.yaml").write_text("gpu_partition: gpu\ngpu_model: a100-80gb")
    before = len(slurm_jobs())
    command = cluster.command("run", "study.yaml", *ON_SLURM)
    with subprocess.Popen(command, cwd=cluster.folder, env=os.environ | COLD_NODE) as process:
        subprocess.run(["scancel", wait_until(lambda: running("finetune"), process)], check=True)
        assert process.wait(1200) == 0

    jobs = [(kind_of(job), job) for job in slurm_jobs()[before:]]
    # Two methods share one allocation, and so do the two controls.
    once = ["settle", "explain", "explain_without_model", "evaluate", "evaluate_without_model", "aggregate", "report"]
    assert sorted(kind for kind, _ in jobs) == sorted([*["prepare"] * 3, *["finetune"] * 2, *once])
    for kind, job in jobs:
        assert gpus_of(job) == ["1"] * (kind in ON_GPU), job
    (shared,) = (job for kind, job in jobs if kind == "explain")
    assert (shared["MinMemoryNode"], shared["TimeLimit"], shared["NumCPUs"]) == ("48000M", "02:00:00", "1")
    first, second = sorted(
        (read_provenance(cluster.results / f"runs/d/llama/seed-0/explain/{name}/0") for name in settings["methods"]),
        key=lambda record: record.started,
    )
    assert first.started + first.seconds < second.started
    trainings = [(job["JobState"], job["MinMemoryNode"]) for rule, job in jobs if rule == "finetune"]
    assert trainings == [("CANCELLED", "48000M"), ("COMPLETED", "96000M")]
    assert len(cluster.tracked()[1]) == 6
    local.run("--", "results/study/aggregate")
    pd.testing.assert_frame_equal(cluster.metrics(), local.metrics(), check_exact=True)


def test_a_renamed_model_and_a_corrected_rationale_ask_for_no_gpu(tmp_path, models):
    study = Study.small(tmp_path, models, methods=["omenn", "occlusion"])
    study.run("--", "results/study/aggregate")
    values = study.metrics()["value"].tolist()
    (study.folder / "cluster.yaml").write_text("gpu_partition: gpu")

    def kinds_submitted():
        before = len(slurm_jobs())
        study.attriflow("run", "study.yaml", *ON_SLURM, "--", "results/study/aggregate")
        assert study.metrics()["value"].tolist() == values
        return sorted(map(kind_of, slurm_jobs()[before:]))

    study.config["models"] = {"renamed": study.config["models"]["llama"]}
    assert kinds_submitted() == ["aggregate"]
    rows = pd.read_csv(study.folder / "data.csv")
    rows.assign(why=rows["text"].str.split().str[-1]).to_csv(study.folder / "data.csv", index=False)
    assert kinds_submitted() == ["aggregate", *["prepare"] * 3]


STALLING_METHOD = """
import itertools
import os
import time

import attriflow

calls = itertools.count(1)


@attriflow.register_method("stalling", inputs="text")
def stalling(clf, example, *, rng):
    if next(calls) > 8 and "SLURM_JOB_ID" in os.environ:
        time.sleep(600)  # Each SLURM job explains eight examples, and then waits to be killed.
    return example.output * rng.random(len(example.words))
"""


def test_an_explain_job_that_is_killed_and_then_meets_its_time_limit_resumes_twice(tmp_path_factory, models):
    settings = {"plugins": ["stalling.py"], "methods": ["stalling"], "datasets": {"d": {"test": 24}}}
    local = Study.small(tmp_path_factory.mktemp("local"), models, **settings)
    pd.DataFrame(tiny.reviews(150)).to_csv(local.folder / "data.csv", index=False)
    (local.folder / "stalling.py").write_text(STALLING_METHOD)
    local.run("--", "results/study/runs/d/llama/seed-0/predict")
    cluster = local.copied(tmp_path_factory.mktemp("cluster") / "project")
    (cluster.folder / "cluster.yaml").write_text("gpu_partition: gpu")
    local.run("--", "results/study/aggregate")

    def has_saved(count):
        chunks = map(read_json, cluster.results.glob("checkpoints/chunks-*/*/chunk.json"))
        return any((chunk["provenance"].get("method"), chunk["stop"]) == ("stalling", count) for chunk in chunks)

    before, key = len(slurm_jobs()), "runs/d/llama/seed-0/explain/stalling/0"
    # The kill uses up the only retry, so the time limit must cost none.
    command = cluster.command("run", "study.yaml", *ON_SLURM, "--retries", "1", "--", f"results/study/{key}")
    environment = os.environ | COLD_NODE | {"ATTRIFLOW_CHUNK_SECONDS": "0"}
    with subprocess.Popen(command, cwd=cluster.folder, env=environment) as process:
        wait_until(lambda: has_saved(8), process)
        subprocess.run(["scancel", running("explain")], check=True)
        wait_until(lambda: has_saved(16), process)
        subprocess.run(["scontrol", "update", f"JobId={running('explain')}", "TimeLimit=0:01"], check=True)
        assert process.wait(600) == 0

    states = [job["JobState"] for job in slurm_jobs()[before:] if kind_of(job) == "explain"]
    assert states == ["CANCELLED", "TIMEOUT", "COMPLETED"]
    assert "resuming after 16 of 24 examples" in (cluster.results / f"logs/{key}.log").read_text()
    resumed, whole = ((study.results / key / "attributions.parquet").read_bytes() for study in (cluster, local))
    assert resumed == whole
    assert key not in cluster.run("--", "results/study/aggregate")[0]
    pd.testing.assert_frame_equal(cluster.metrics(), local.metrics(), check_exact=True)
