import re
import subprocess

import pandas as pd
import pytest
from studies import Study

pytestmark = pytest.mark.cluster
# Without SLURM's accounting database, the plugin must ask squeue.
OPTIONS = "--slurm-status-command squeue --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"


def slurm_jobs():
    listing = subprocess.run(
        ["scontrol", "--oneliner", "show", "job"], capture_output=True, text=True, check=True
    ).stdout
    return [dict(re.findall(r"(?:^| )([\w:/]+)=(\S*)", line)) for line in listing.splitlines() if "JobId" in line]


def test_a_study_on_slurm_survives_a_cancelled_job_and_matches_a_local_run(tmp_path_factory, models):
    cluster, local = (Study.small(tmp_path_factory.mktemp(name), models) for name in ("cluster", "local"))
    command = cluster.command("run", "study.yaml", "--workflow-profile", "slurm", *OPTIONS.split())
    with subprocess.Popen(command, cwd=cluster.folder) as process:
        cancelled = None
        while cancelled is None:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            cancelled = next(
                (j for j in slurm_jobs() if "finetune" in j["Comment"] and j["JobState"] == "RUNNING"), None
            )
        subprocess.run(["scancel", cancelled["JobId"]], check=True)
        assert process.wait(1200) == 0

    jobs = [(re.match(r"rule_([a-z]+)", job["Comment"])[1], job) for job in slurm_jobs()]
    assert {rule for rule, _ in jobs} == {"prepare", "finetune", "explain", "evaluate", "aggregate", "report"}
    for rule, job in jobs:
        gpus = re.findall(r"gpu:(\d+)", " ".join(value for key, value in job.items() if key.startswith("TresPer")))
        assert gpus == ["1"] * (rule in ("finetune", "explain", "evaluate")), job
    trainings = [(job["JobState"], job["MinMemoryNode"]) for rule, job in jobs if rule == "finetune"]
    assert trainings == [("CANCELLED", "48000M"), ("COMPLETED", "96000M")]
    assert len(cluster.tracked()[1]) == 5
    local.run("--", "results/study/aggregate")
    pd.testing.assert_frame_equal(cluster.metrics(), local.metrics(), check_exact=True)
