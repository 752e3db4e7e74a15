"""Reading SLURM's reasons, and sparing a job its retries. Real submissions are in tests/cluster."""

import os
import subprocess
from types import SimpleNamespace

import pytest
import snakemake.api  # noqa: F401  Its other modules cannot be imported first.
from studies import Study, write_record

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import read_provenance
from attriflow.cache.training_checkpoint import checkpoint_path
from attriflow.commands import launch
from attriflow.commands.run import snakemake_command
from attriflow.run.slurm import reasons, slurm_cli
from attriflow.run.slurm.limit_policy import LimitPolicy
from attriflow.run.slurm.sizing import Sizing
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

NEVER_CLEAR = """QOSMaxWallDurationPerJobLimit AssocMaxWallDurationPerJobLimit QOSMaxCpuPerJobLimit QOSMaxGRESPerJob
QOSMaxMemoryPerNode AssocMaxGRESMinutesPerJob QOSMinGRES QOSMinCpuNotSatisfied PartitionTimeLimit QOSNotAllowed"""
MAY_CLEAR = """None Priority Resources QOSMaxJobsPerUserLimit QOSMaxNodePerUserLimit QOSMaxGRESPerUser QOSGrpGRES
AssocMaxJobsLimit AssocGrpWallLimit MaxGRESPerAccount PartitionDown PartitionNodeLimit InvalidAccount JobHeldAdmin"""
FULL_QUEUE = """QOSMaxSubmitJobPerUserLimit AssocMaxSubmitJobLimit QOSGrpSubmitJobsLimit AssocGrpSubmitJobsLimit
MaxSubmitJobsPerAccount"""


class FakeJob(SimpleNamespace):
    __hash__ = object.__hash__


@pytest.fixture(autouse=True)
def slurm(tmp_path, monkeypatch):
    """A SLURM that demands a time limit. `queue` is what `squeue` prints, and `cancelled` what `scancel` was given.

    `refusal` is what `sbatch` says of any job that has a time limit.
    """
    state = SimpleNamespace(queue="", refusal="", cancelled=[])

    def call(program, *options):
        if program == "sbatch" and not any(option.startswith("--time=") for option in options):
            return subprocess.CompletedProcess(program, 1, "", "allocation failure: Time limit specification required")
        if program == "sbatch" and state.refusal:
            return subprocess.CompletedProcess(program, 1, "", state.refusal)
        state.cancelled += options if program == "scancel" else ()
        return subprocess.CompletedProcess(program, 0, state.queue if program == "squeue" else "", "")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slurm_cli, "_call", call)
    slurm_cli.ceiling.cache_clear()
    yield state
    slurm_cli.ceiling.cache_clear()


@pytest.fixture
def plan(tmp_path, models):
    Study.small(tmp_path, models).command()
    return build_plan(load_config(tmp_path / "study.yaml"), tmp_path)


def training(plan, attempt=1, **resources):
    output = [plan.root / plan.select("finetune")[0].key]
    return FakeJob(resources=resources, output=output, threads=1, attempt=attempt, name="x", is_group=lambda: False)


def test_only_limits_on_one_job_never_clear():
    names = f"{NEVER_CLEAR} {MAY_CLEAR} {FULL_QUEUE}".split()
    assert list(filter(reasons.never_clears, names)) == NEVER_CLEAR.split()
    assert list(filter(reasons.is_full_queue, names)) == FULL_QUEUE.split()


def test_the_partitions_are_tested_with_a_time_limit(tmp_path):
    (tmp_path / "cluster.yaml").write_text("max_runtime: 5")
    assert launch._check_partitions() == 0


def test_a_queue_that_the_users_other_jobs_have_filled_does_not_keep_a_study_from_starting(slurm, capsys):
    slurm.refusal = "sbatch: error: QOSMaxSubmitJobPerUserLimit\nallocation failure: Job violates accounting/QOS policy"
    assert launch._check_partitions() == 2 and "(QOSMaxSubmitJobPerUserLimit; allocation" in capsys.readouterr().out
    slurm.queue = "17\n"
    assert launch._check_partitions() == 0


def test_max_runtime_cuts_guesses_and_retries_and_refuses_a_users_time(tmp_path, plan):
    (tmp_path / "cluster.yaml").write_text("max_runtime: 100")
    request = Sizing(plan).request
    assert request(training(plan, runtime=480, fit_runtime=1)).runtime == 100
    assert request(training(plan, attempt=2, runtime=480)).runtime == 100
    assert "480 minutes, but 'max_runtime'" in slurm_cli.refusal(request(training(plan, runtime=480)))


def test_jobs_reaches_snakemake_only_on_slurm_and_before_the_users_option(tmp_path):
    (tmp_path / "cluster.yaml").write_text("jobs: 7")
    command = snakemake_command(tmp_path / "study.yaml", ["--workflow-profile", "slurm", "--jobs", "3"])
    assert [command[index + 1] for index, word in enumerate(command) if word == "--jobs"] == ["7", "3"]
    assert "--jobs" not in snakemake_command(tmp_path / "study.yaml", ["--workflow-profile", "default"])


def test_a_job_that_may_still_start_is_left_in_the_queue(plan, slurm, capsys):
    slurm.queue = "1|a|Priority\n2|a|QOSGrpGRES\n3|a|QOSGrpGRES\n4|a,b|PartitionTimeLimit\n5|a|QOSMinGRES\n"
    assert list(LimitPolicy(Sizing(plan), None).withdraw_hopeless("run", set("12345"))) == slurm.cancelled == ["5"]
    said = capsys.readouterr().err
    assert said.count("QOSGrpGRES") == said.count("PartitionTimeLimit") == 1 and "Priority" not in said


def test_a_time_limit_costs_a_training_no_retry_only_while_it_saves_checkpoints(plan):
    (planned,) = plan.select("finetune")
    inputs = {}
    for name in planned.needs:
        (key,) = planned.needed_as(name)
        write_record(plan.root / key)
        inputs[name] = FinishedJob(key, plan.root / key, read_provenance(plan.root / key))
    checkpoint = checkpoint_path(plan.root, planned.settings, **inputs)
    checkpoint.parent.mkdir()
    policy, job = LimitPolicy(Sizing(plan), None), training(plan, runtime=480)

    def is_free(saved_at):
        policy.request(job)
        job.attempt = 1
        if saved_at:
            checkpoint.touch()
            os.utime(checkpoint, (saved_at, saved_at))
        policy.after_time_limit(job)
        policy.set_attempt(job)
        return job.attempt == 0  # Snakemake adds 1.

    assert [is_free(saved_at) for saved_at in (None, 1, None, 2)] == [False, True, False, True]
    assert sum(map(is_free, range(3, 50))) == 18
