"""Which jobs of a study are running, queued or failed, and how long the unfinished jobs will take."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from attriflow.cache.freshness import Freshness
from attriflow.cache.job import Job
from attriflow.errors import AttriflowError
from attriflow.run.activity import Activity, Attempt
from attriflow.run.slurm import slurm_cli
from attriflow.study.plan.study_plan import Plan

_VANISHED = "It ended without a word: it was killed, or ran out of time or memory."


@dataclass
class JobStates:
    """Which unfinished jobs are running, queued on the cluster, or failed.

    Any other unfinished job has not started yet.
    """

    running: dict[str, float] = field(default_factory=dict)
    """For each running job, the seconds since it started."""
    queued: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    problem: str | None = None
    """If SLURM could not be asked about the jobs, the reason."""


def job_states(activity: Activity, unfinished: set[str], is_running: bool) -> JobStates:
    """Find out which `unfinished` jobs are running, queued or failed, from the study's `.run/` and from SLURM."""
    states, launch = JobStates(), activity.launch()
    submitted = {submission.slurm_id: submission.keys for submission in activity.submissions()}
    try:
        in_queue = slurm_cli.queue(launch.slurm_name) if launch and launch.slurm_name else set()
    except AttriflowError as error:
        return JobStates(problem=str(error))
    states.queued = unfinished & {key for slurm_id in in_queue for key in submitted.get(slurm_id, [])}

    def is_alive(attempt: Attempt) -> bool:
        if attempt.slurm_id in submitted:
            return attempt.slurm_id in in_queue
        return bool(attempt.process.find()) if attempt.process.is_here else is_running

    for attempt in activity.attempts():
        if attempt.key not in unfinished:
            continue
        if not attempt.error and is_alive(attempt):
            states.running[attempt.key] = time.time() - attempt.started
        elif attempt.slurm_id in in_queue or attempt.key not in states.queued:  # Else it is being retried.
            states.failed[attempt.key] = attempt.error or _VANISHED
    states.queued -= {*states.running, *states.failed}
    return states


def expected_seconds(plan: Plan, state: Freshness, jobs: list[Job]) -> dict[str, float]:
    """Estimate each job's seconds, by its key, from the finished jobs most like it or from a small trial run.

    A job for which there is neither is left out.
    """
    from attriflow.study.plan.projection import measured_costs  # It loads pandas, which a finished study is spared.

    seconds_by_kind = defaultdict(list)
    for key, result in state.current.items():
        for kind in _kinds(plan.jobs[key]):
            seconds_by_kind[kind].append(result.provenance.seconds)
    means = {kind: fmean(seconds) for kind, seconds in seconds_by_kind.items()}
    rehearsed = measured_costs(plan) if any(_kinds(job)[0] not in means for job in jobs) else {}
    expected = {}
    for job in jobs:
        same_kind, similar_kind = _kinds(job)
        if same_kind in means:
            expected[job.key] = means[same_kind]
        elif job.key in rehearsed:
            expected[job.key] = rehearsed[job.key].seconds
        elif similar_kind in means:
            expected[job.key] = means[similar_kind]
    return expected


def _kinds(job: Job) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Two keys that group similar jobs: (stage, method, metric, data set, model), and (stage, method, metric)."""
    work = (job.stage, job.at.method, job.at.metric)
    return (*work, job.at.dataset, job.at.model), work
