"""Asking the test cluster what it has run."""

import re
import subprocess
import time

POLL_OFTEN = "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
ON_SLURM = ("--workflow-profile", "slurm", *POLL_OFTEN.split())


def slurm_jobs():
    listing = subprocess.run(
        ["scontrol", "--oneliner", "show", "job"], capture_output=True, text=True, check=True
    ).stdout
    jobs = [dict(re.findall(r"(?:^| )([\w:/]+)=(\S*)", line)) for line in listing.splitlines() if "JobId" in line]
    return sorted(jobs, key=lambda job: int(job["JobId"]))


def wait_until(condition, process=None):
    """Wait until `condition()` is true, and return its value. Fails if `process` ends first."""
    deadline = time.monotonic() + 600
    while not (value := condition()):
        assert time.monotonic() < deadline and (process is None or process.poll() is None)
        time.sleep(0.3)
    return value


def running(kind):
    """The id of a running job of this kind, or None."""
    return next((job["JobId"] for job in slurm_jobs() if (job["JobState"], kind_of(job)) == ("RUNNING", kind)), None)


ON_GPU = ("rank", "finetune", "settle", "explain", "evaluate")


def kind_of(job):
    """A rule's name, or the first part of a group's."""
    return re.match(r"rule_([a-z]+(?:_without_model)?)", job["Comment"])[1]


def gpus_of(job):
    return re.findall(
        r"gpu:(?:a100-80gb:)?(\d+)", " ".join(value for key, value in job.items() if key.startswith("TresPer"))
    )
