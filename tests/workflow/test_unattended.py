"""A study without its terminal: detached, watched, killed, taken over and cancelled."""

import os
import re
import signal
import subprocess
import time

import pandas as pd
import pytest
from studies import Study

from attriflow.cli import main
from attriflow.run.activity import Activity

# It works until the test lets it go, and notes each time that its job starts.
GATED = """
import os, time, attriflow

noted = []

@attriflow.register_method("gated")
def gated(clf, example, *, rng):
    if not noted:
        with open("starts.log", "a") as log:
            noted.append(print(os.getpid(), file=log))
    while not os.path.exists("go"):
        time.sleep(0.05)
    assert not os.environ.get("BREAK"), "broken on purpose"
    return rng.random(len(example.words))
"""
GATED_JOB = "runs/d/llama/seed-0/explain/gated/0"
LOCAL = ("--executor", "local", "--cores", "2")


def until(happened, seconds=240):
    deadline = time.monotonic() + seconds
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def starts(study):
    log = study.folder / "starts.log"
    return len(log.read_text().split()) if log.exists() else 0


@pytest.fixture
def study(tmp_path, models, monkeypatch):
    """In a folder whose name YAML and URLs would both cut short, and with a plug-in named like Python's module."""
    folder = tmp_path / "Thesis: ch 3 #2 100%25?"
    folder.mkdir()
    (folder / "random.py").write_text(GATED)
    study = Study.small(folder, models, plugins=["random.py"], methods=["gradient_x_input", "gated"])
    del study.config["models"]["llama"]["finetune"]
    monkeypatch.chdir(folder)
    yield study
    main(["cancel"])


def test_a_detached_study_is_watched_cancelled_and_taken_over_after_a_kill(study):
    assert "Running the jobs" in (output := study.attriflow("launch", "study.yaml", "--detach", *LOCAL))
    assert "in the background" in output
    until(lambda: (study.results / "runs/d/llama/seed-0/evaluate/faithfulness/built-in/0").exists() and starts(study))
    status = study.attriflow("status")
    assert "has been running on" in status and f"Running: {GATED_JOB}" in status and "Time left" in status
    assert re.search(r"explain +3 +1 +- +- +-", status)
    assert "running already" in study.attriflow("launch", "study.yaml", *LOCAL, succeeds=False)
    assert "Report so far" in study.attriflow("report", "study.yaml")
    assert "This study is incomplete" in (study.results / "partial/report.html").read_text()
    assert 'class="run"' in (study.results / "partial/examples.html").read_text()
    so_far = pd.read_parquet(study.results / "partial/metrics.parquet").query("metric != 'seconds'")
    assert set(so_far["method"]) == {"gradient_x_input", "random", "word_length"}

    # A copy is not the running study, so cancelling there ends nothing.
    assert "No study is running" in study.copied(study.folder.with_name("copy")).attriflow("cancel")
    assert "Stopped results/study" in study.attriflow("cancel", "study.yaml")
    status = study.attriflow("status")
    assert "is not running" in status and "Running:" not in status and "Failed:" not in status

    with subprocess.Popen(study.command("launch", "study.yaml", *LOCAL), stderr=subprocess.PIPE) as launcher:
        until(lambda: starts(study) == 2)
        launcher.send_signal(signal.SIGKILL)
    until(lambda: not Activity(study.results).is_running())
    assert "has lost its run" in study.attriflow("status")
    with subprocess.Popen(study.command("launch", "study.yaml", *LOCAL), stderr=subprocess.PIPE, text=True) as launcher:
        assert any("Waiting for the jobs of an earlier run" in line for line in launcher.stderr)
        (study.folder / "go").touch()
        output = launcher.stderr.read()
    assert launcher.returncode == 0 and starts(study) == 2 and GATED_JOB not in output, output
    assert "has finished" in study.attriflow("status") and not (study.results / "partial").exists()
    assert len(so_far.merge(study.metrics())) == len(so_far)
    assert {run.info.run_name.split()[0] for run in study.tracked()[1]} >= {"gated", "study"}
    assert [path.name for path in study.folder.parent.iterdir() if path.name.startswith("Thesis")] == [
        study.folder.name
    ]


def test_cancel_reaches_a_study_that_waits_for_its_turn_and_status_names_a_failure(study):
    command = study.command("launch", "study.yaml", "second.yaml", *LOCAL)
    (study.folder / "second.yaml").write_text((study.folder / "study.yaml").read_text())
    with subprocess.Popen(command, env=os.environ | {"BREAK": "1"}) as launcher:
        until(lambda: starts(study))
        assert "will skip it" in study.attriflow("cancel", "second.yaml")
        (study.folder / "go").touch()
    assert launcher.returncode == 1 and not (study.folder / "results/second").exists()
    assert re.search(f"Failed: {GATED_JOB}: .*broken on purpose", study.attriflow("status", "study.yaml"))
