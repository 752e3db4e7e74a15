"""When a run writes its first report."""

import time
from types import SimpleNamespace

import pytest

from attriflow.cache.provenance import PROVENANCE_FILE, Coordinates
from attriflow.run import first_report


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Three seeds of two jobs each. In place of the report, its command leaves a file."""
    (python := tmp_path / "python").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    python.chmod(0o755)
    monkeypatch.setattr(first_report.sys, "executable", str(python))
    monkeypatch.setattr(first_report, "_SHORTEST_WAIT", 0)
    monkeypatch.setattr(first_report, "_POLL", 0.01)
    jobs = [SimpleNamespace(key=f"{seed}{step}", at=Coordinates(seed=seed)) for seed in range(3) for step in "ab"]
    plan = SimpleNamespace(root=tmp_path, rehearses=None, is_rerun=False, first_run=lambda: jobs[0].at.run)
    watcher = first_report.FirstReport(plan, ["study.yaml"])

    def finish(*keys):
        for key in keys:
            (tmp_path / key).mkdir(exist_ok=True)
            (tmp_path / key / PROVENANCE_FILE).write_text("")
        time.sleep(0.5)
        return (tmp_path / "calls").read_text().splitlines() if (tmp_path / "calls").exists() else []

    yield lambda: watcher.start(jobs), finish
    watcher.stop()


def test_it_waits_for_the_whole_first_seed_and_an_earlier_runs_result_does_not_count(run):
    start, finish = run
    finish("0b")
    start()
    assert finish("0a", "1a") == []
    finish("0b")
    assert finish("1b") == ["-P -m attriflow report study.yaml"]


def test_there_is_none_when_the_study_is_nearly_done(run):
    start, finish = run
    start()
    assert finish("1a", "1b", "2a", "0a", "0b") == []
