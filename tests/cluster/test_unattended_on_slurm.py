"""Losing the launcher, cancelling, and failing to submit, on a real SLURM."""

import os
import re
import shutil
import signal
import subprocess

import pandas as pd
import pytest
from slurm import POLL_OFTEN, kind_of, slurm_jobs, wait_until
from studies import Study

from attriflow.cache.provenance import read_provenance

pytestmark = pytest.mark.cluster
LAUNCH = ("launch", "study.yaml", *POLL_OFTEN.split())
SETTINGS = {"seeds": [0, 1, 2]}
"""Three trainings for two GPUs, so one has to queue."""


@pytest.fixture(scope="module")
def clean(tmp_path_factory, models):
    study = Study.small(tmp_path_factory.mktemp("clean"), models, **SETTINGS)
    study.run("--", "results/study/aggregate")
    return study


@pytest.fixture
def study(tmp_path, models):
    (folder := tmp_path / "run #2").mkdir()
    (folder / "cluster.yaml").write_text("gpu_partition: gpu")
    study = Study.small(folder, models, **SETTINGS)
    study.starts_python = True  # A forked command would start before a killed launch's Snakemake has ended.
    yield study
    study.attriflow("cancel")


@pytest.fixture
def hold(study):
    """The file that keeps the jobs with a GPU running until it is deleted."""
    (file := study.folder / "hold-gpu-jobs").touch()
    return file


def wait_for_two_trainings_and_one_queued(before):
    def states():
        return sorted(job["JobState"] for job in slurm_jobs()[before:] if kind_of(job) == "finetune")

    wait_until(lambda: states() == ["PENDING", "RUNNING", "RUNNING"])


@pytest.mark.parametrize(
    ("end", "number"), [(os.killpg, signal.SIGHUP), (os.kill, signal.SIGKILL)], ids=["hang-up", "killed"]
)
def test_the_next_launch_takes_over_and_runs_nothing_twice(study, hold, clean, end, number):
    before = len(slurm_jobs())
    with subprocess.Popen(study.command(*LAUNCH), cwd=study.folder, start_new_session=True) as launcher:
        wait_for_two_trainings_and_one_queued(before)
        end(launcher.pid, number)
    left = slurm_jobs()[before:]
    assert {"RUNNING", "PENDING"} <= {job["JobState"] for job in left}
    log = study.folder / "second-launch.log"
    with (
        log.open("w") as stream,
        subprocess.Popen(study.command(*LAUNCH), cwd=study.folder, stdout=stream, stderr=stream) as launcher,
    ):
        try:
            wait_until(lambda: "Waiting for the jobs of an earlier run" in log.read_text(), launcher)
        finally:
            hold.unlink()
    assert launcher.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
    jobs = slurm_jobs()[before:]
    ran = [job["Comment"] for job in jobs if job["JobState"] == "COMPLETED" and kind_of(job) == "finetune"]
    assert len(ran) == len(set(ran)) == 3
    # All that did not complete were withdrawn from the queue, so no work was thrown away.
    assert {job["RunTime"] for job in jobs if job["JobState"] != "COMPLETED"} <= {"00:00:00"}
    assert sum(job["JobState"] == "COMPLETED" for job in jobs) == 3 + 3 * 5 + 2
    pd.testing.assert_frame_equal(study.metrics(), clean.metrics(), check_exact=True)


def test_a_detached_study_shows_its_queue_and_cancel_empties_it(study, hold):
    before = len(slurm_jobs())
    assert "in the background" in study.attriflow(*LAUNCH, "--detach")
    wait_for_two_trainings_and_one_queued(before)
    running, queued = re.search(r"finetune +- +(\S) +(\d)", study.attriflow("status")).groups()
    assert int(running.replace("-", "0")) + int(queued) == 3
    assert "Stopped results/study" in study.attriflow("cancel")
    trainings = [job for job in slurm_jobs()[before:] if kind_of(job) == "finetune"]
    assert sorted(job["Nice"] for job in trainings) == ["0", "100", "100"]
    assert not {"RUNNING", "PENDING"} & {job["JobState"] for job in slurm_jobs()}
    assert "is not running" in study.attriflow("status")


def test_a_group_that_cannot_be_submitted_is_named_at_once(study, tmp_path):
    study.config["seeds"] = [0]
    study.run("--", "results/study/runs/d/llama/seed-0/model", "results/study/data/d/test")
    # The plug-in asks `sacctmgr` about the account, and this cluster has no such database.
    (study.folder / "cluster.yaml").write_text("gpu_partition: gpu\naccount: lab")
    (tmp_path / "bin").mkdir()
    for name in ("sacctmgr", "sshare"):
        (tmp_path / "bin" / name).symlink_to(shutil.which("false"))
    output = study.attriflow(*LAUNCH, succeeds=False, PATH=f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert re.search("Error in runs/d/llama/seed-0/predict: It could not be submitted.*sacctmgr", output)
    assert re.search("Failed: runs/d/llama/seed-0/predict: It could not be submitted", study.attriflow("status"))


def test_a_rehearsal_asks_for_minutes_and_its_measurements_size_the_study(study):
    study.config["seeds"] = [0]
    (study.folder / "cluster.yaml").write_text("gpu_partition: gpu\nrules: {evaluate: {runtime: 77}}")

    def asked(*options):
        before = len(slurm_jobs())
        study.attriflow(*LAUNCH, *options)
        return {kind_of(job): (job["TimeLimit"], job["MinMemoryNode"]) for job in slurm_jobs()[before:]}

    rehearsal, full = asked("--rehearse"), asked()
    assert (
        rehearsal["finetune"] == ("00:13:00", "48000M")
        and rehearsal["evaluate"][0] == full["evaluate"][0] == "01:17:00"
    )
    measured = read_provenance(study.folder / "results/study-rehearsal/runs/d/llama/seed-0/model")
    assert "00:14:00" <= full["finetune"][0] < "00:30:00"
    assert full["finetune"][1] == f"{measured.peak_memory_mb + 8000}M"
