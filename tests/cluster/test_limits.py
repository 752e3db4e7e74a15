"""The limits of a QOS. They need an accounting database, so scripts in front of SLURM's commands apply them here."""

import os
import shutil

import pytest
from slurm import ON_SLURM, kind_of, slurm_jobs
from studies import Study

pytestmark = pytest.mark.cluster
SBATCH = """#!/bin/bash
for option; do case $option in --test-only) exec {sbatch} "$@";; --time=*) minutes=${{option#*=}};; esac; done
exec 9>"$0.lock"; flock 9
if [ "$({squeue} --noheader | wc -l)" -ge "$MAX_SUBMIT" ]; then
    echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
    echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" \\
        "(job submit limit, user's size and/or time limits)" >&2
    exit 1
fi
{sbatch} $([ "$minutes" -gt "$MAX_WALL" ] && echo --hold) "$@"
"""
SQUEUE = """#!/bin/bash
{squeue} "$@" | sed s/JobHeldUser/QOSMaxWallDurationPerJobLimit/
"""
SPLITS = [f"results/study/data/d/{split}" for split in ("train", "validation", "test")]


@pytest.fixture
def study(tmp_path, models):
    return Study.small(tmp_path, models, methods=["omenn", "occlusion"])


@pytest.fixture
def run_with(study, tmp_path):
    """Run the study with this `cluster.yaml`, under these limits. Returns the output and the jobs that SLURM took."""
    (folder := tmp_path / "bin").mkdir()
    real = {name: shutil.which(name) for name in ("sbatch", "squeue")}
    for name, script in (("sbatch", SBATCH), ("squeue", SQUEUE)):
        (folder / name).write_text(script.format(**real))
        (folder / name).chmod(0o755)

    def run(cluster, *options, max_submit=100, max_wall=600, succeeds=True):
        (tmp_path / "cluster.yaml").write_text(f"gpu_partition: gpu\n{cluster}")
        limits = {"MAX_SUBMIT": str(max_submit), "MAX_WALL": str(max_wall), "PATH": f"{folder}:{os.environ['PATH']}"}
        before = len(slurm_jobs())
        output = study.attriflow("run", "study.yaml", *ON_SLURM, *options, succeeds=succeeds, **limits)
        return output, slurm_jobs()[before:]

    return run


def test_a_full_queue_costs_no_retry_and_jobs_avoids_it(study, run_with):
    output, jobs = run_with("", "--retries", "0", "--", *SPLITS, max_submit=1)
    assert [job["JobState"] for job in jobs] == ["COMPLETED"] * 3 and "Error" not in output
    assert output.count("QOSMaxSubmitJobPerUserLimit") == output.count("Set 'jobs' in") == 1
    shutil.rmtree(study.results)
    output, jobs = run_with("jobs: 1", "--", *SPLITS, max_submit=1)
    assert len(jobs) == 3 and "QOS" not in output


def test_a_queue_that_stops_taking_jobs_after_the_check_stops_the_run(run_with):
    output, _ = run_with("", "--", SPLITS[0], max_submit=0, succeeds=False)
    (error,) = (line for line in output.splitlines() if line.startswith("Error in data/d/train"))
    assert "QOSMaxSubmitJobPerUserLimit" in error and "check 'account'" in error


def test_a_job_that_would_wait_for_ever_stops_the_run_and_max_runtime_lets_it_finish(study, run_with):
    output, jobs = run_with("", "--", "results/study/aggregate", max_wall=100, succeeds=False)
    assert [job["JobState"] for job in jobs if kind_of(job) == "finetune"] == ["CANCELLED"]
    for text in (output, study.attriflow("status")):
        assert "for ever (QOSMaxWallDurationPerJobLimit)" in text and "Set 'max_runtime' in" in text
    _, jobs = run_with("max_runtime: 100\nconstraint: ampere", "--", "results/study/aggregate", max_wall=100)
    asked = {kind_of(job): (job["TimeLimit"], job["Features"]) for job in jobs}
    # The two methods' hours would add up to 120 minutes.
    assert asked["finetune"] == asked["explain"] == ("01:40:00", "ampere")
    assert asked["aggregate"] == ("00:30:00", "(null)")


def test_a_retry_that_outgrows_the_limit_goes_back_to_its_first_time(study, run_with):
    (study.folder / "data.csv").write_text("id,text,label,why\n1,fine,no such label,\n")
    _, jobs = run_with("", "--retries", "1", "--", SPLITS[0], max_wall=45, succeeds=False)
    assert [(job["JobState"], job["TimeLimit"], job["MinMemoryNode"]) for job in jobs] == [
        ("FAILED", "00:30:00", "16000M"),
        ("CANCELLED", "01:00:00", "32000M"),
        ("FAILED", "00:30:00", "32000M"),
    ]
