"""A study in which a method and a metric give NaN or infinity on a few examples."""

import numpy as np
import pandas as pd
import pytest
from studies import Study

import attriflow

PLUGINS = """
import os, numpy as np, attriflow

seen = {}

def position(example):
    return seen.setdefault(example.id, len(seen))

@attriflow.register_method("shaky")
def shaky(clf, example, *, rng):
    scores = rng.random(len(example.words))
    if position(example) in (0, 9) or os.environ.get("WORSE") and position(example) < 6:
        scores[-1] = np.nan
    return scores

@attriflow.register_metric("top", inputs="text")
def top(clf, example, explanation, *, rng):
    return np.inf if position(example) == 4 and explanation.method == "omenn" else explanation.scores.max()
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory, models):
    study = Study.small(
        tmp_path_factory.mktemp("failing"),
        models,
        datasets={"d": {"test": 12}},
        methods=["omenn", "shaky"],
        metrics=["faithfulness", "top"],
        plugins=["plugins.py"],
        evaluation={"alternatives": {"fractions": [0.5]}},
    )
    (study.folder / "plugins.py").write_text(PLUGINS)
    return study, study.run(ATTRIFLOW_CHUNK_SECONDS="0")[1]


def test_failures_are_counted_and_all_methods_keep_the_same_examples(finished):
    study, _ = finished
    summary = pd.read_csv(study.results / "summary.csv").query("`class` == 'all'").set_index(["metric", "method"])
    for metric, failures in {"comprehensiveness": {"shaky": 2}, "top": {"shaky": 2, "omenn": 1}}.items():
        rows = summary.loc[metric]
        assert rows["n_as_random"][rows["n_as_random"] > 0].to_dict() == failures and set(rows["n_examples"]) == {12}
    stored = attriflow.load_study(study.results).explanations(method="shaky")
    assert [row for row, scores in enumerate(stored["scores"]) if np.isnan(scores).all()] == [0, 9]


def test_the_terminal_and_the_report_tell_of_them(finished):
    study, output = finished
    for told in ("gave scores that are not finite for 2 of 12 examples", "is not finite for 1 of 12 examples"):
        assert told in output.split("Report:")[0].split("Warning for", 1)[1] and told in study.pages()
    assert "shaky lacks 2 of its values" in output


def test_a_method_that_fails_on_most_examples_is_an_error(finished, tmp_path):
    study = finished[0].copied(tmp_path / "copy")
    _, output = study.run("--", "results/study/runs/d/llama/seed-0/explain/shaky/0", succeeds=False, WORSE="1")
    assert "The method 'shaky' gave scores that are not finite for 7 of 12 examples" in output
