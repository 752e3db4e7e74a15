"""What we ask of SLURM, and the guard on our patches. Real submissions are in tests/cluster."""

import subprocess
from types import SimpleNamespace

import pytest
import snakemake.api  # noqa: F401  Its other modules cannot be imported first.
from studies import ROOT

from attriflow import AttriflowError
from attriflow.run import snakemake_patches
from attriflow.run.slurm import slurm_cli, submitting
from attriflow.run.slurm.sizing import Sizing
from attriflow.study.config.loading import load_config
from attriflow.study.plan.grid import build_plan

PARTITIONS = """\
PartitionName=short Default=YES MaxTime=02:30:00 MaxMemPerNode=UNLIMITED
PartitionName=long Default=NO MaxTime=1-12:00:00 MaxMemPerNode=90000
PartitionName=free Default=NO MaxTime=UNLIMITED MaxMemPerCPU=4000
"""


@pytest.fixture(autouse=True)
def three_partitions(monkeypatch):
    def call(*command):
        return subprocess.CompletedProcess(
            command, 0, PARTITIONS if command[0] == "scontrol" else "64000\n128000\n", ""
        )

    monkeypatch.setattr(slurm_cli, "_call", call)
    slurm_cli.ceiling.cache_clear()
    yield
    slurm_cli.ceiling.cache_clear()


@pytest.mark.parametrize(
    ("partition", "minutes", "megabytes"),
    [(None, 150, 128000), ("long", 2160, 90000), ("free", None, 128000), ("long,short", 150, 90000), ("x", None, None)],
)
def test_a_partitions_limits_are_read(partition, minutes, megabytes):
    assert slurm_cli.ceiling(partition) == slurm_cli.Ceiling(minutes, megabytes)


@pytest.mark.parametrize(("is_guess", "attempt", "minutes"), [(1, 1, 150), (0, 1, 480), (0, 2, 150)])
def test_guesses_and_retries_stay_within_the_partition_and_a_users_size_stands(tmp_path, is_guess, attempt, minutes):
    plan = build_plan(load_config(ROOT / "config/config.yaml"), tmp_path)
    resources = {"gpu": 1, "gpu_model": "a100-80gb", "runtime": 480, "mem_mb": 48000, "fit_runtime": is_guess}
    output = [plan.root / plan.select("finetune")[0].key]
    job = SimpleNamespace(resources=resources, output=output, threads=1, attempt=attempt, is_group=lambda: False)
    assert Sizing(plan).request(job).size_options() == ["--gpus=a100-80gb:1", "--mem=48000", f"--time={minutes}"]


@pytest.mark.parametrize("name", ["run_job", "_report_job_submission_threadsafe", "_report_job_error_threadsafe"])
def test_a_plugin_without_a_private_name_is_refused(monkeypatch, name):
    own = {key: value for key, value in vars(submitting.plugin.Executor).items() if key != name and callable(value)}
    monkeypatch.setattr(submitting.plugin, "Executor", type("Executor", (), own))
    with pytest.raises(AttriflowError, match=f"lacks Executor.{name}"):
        submitting.take_over_submission(None, None, set())


def test_a_snakemake_without_a_private_name_is_refused(monkeypatch, capsys):
    workflow = SimpleNamespace(_build_dag=lambda: pytest.fail("it went on"))
    monkeypatch.delattr(snakemake_patches.Job, "output_mintime")
    snakemake_patches.take_over_freshness(workflow, (), (), list, list)
    with pytest.raises(SystemExit):
        workflow._build_dag()
    assert "lacks Job.output_mintime" in capsys.readouterr().err
