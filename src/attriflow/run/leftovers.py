"""Jobs that are still running or queued after their study's main process was killed.

The next run waits for them, and `attriflow cancel` ends them.
"""

import time
from contextlib import suppress

import psutil

from attriflow.errors import AttriflowError
from attriflow.run.activity import Activity
from attriflow.run.slurm import slurm_cli
from attriflow.run.stopping import say

WAITING = "Waiting for the jobs of an earlier run"
_LONGEST_PAUSE = 30
_PATIENCE_SECONDS = 60


def wait_for(activity: Activity) -> None:
    """Cancel an earlier run's queued jobs, and wait until its running jobs end, so that none runs twice or is lost."""
    if count := _withdraw_and_count(activity):
        say(f"{WAITING} that are still at work: {count}. `attriflow cancel` ends them.")
    pause = 1.0
    while count:
        time.sleep(pause)
        pause = min(1.2 * pause, _LONGEST_PAUSE)
        with suppress(AttriflowError):  # SLURM has answered before, and is only busy.
            count = _withdraw_and_count(activity)


def end(activity: Activity) -> int:
    """End all the study's jobs, and return how many there were."""
    count = remaining = _count(activity)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while remaining:
        if time.monotonic() > deadline:
            raise AttriflowError(
                f"{remaining} jobs of {activity.root} did not end. Try again, or end them with scancel."
            )
        if name := _slurm_name(activity):
            slurm_cli.cancel(name)
        for process in _local_jobs(activity):
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.5)
        remaining = _count(activity)
    activity.name_slurm_jobs(None)
    return count


def note_if_none(activity: Activity) -> None:
    """If no job is left, forget the name of the SLURM jobs, so that the study can later run where there is no SLURM."""
    with suppress(AttriflowError):
        if not _count(activity):
            activity.name_slurm_jobs(None)


def _withdraw_and_count(activity: Activity) -> int:
    if name := _slurm_name(activity):
        slurm_cli.cancel(name, only_waiting=True)
    return _count(activity)


def _count(activity: Activity) -> int:
    try:
        return len(_local_jobs(activity)) + (len(slurm_cli.queue(name)) if (name := _slurm_name(activity)) else 0)
    except AttriflowError as error:
        raise AttriflowError(
            f"{error} An earlier run has left some there. Run this where `squeue` works. "
            f"If you know that they have ended, delete {activity.root / '.run'}."
        ) from None


def _slurm_name(activity: Activity) -> str | None:
    launch = activity.launch()
    return launch.slurm_name if launch else None


def _local_jobs(activity: Activity) -> list[psutil.Process]:
    submitted = {submission.slurm_id for submission in activity.submissions()}
    attempts = [attempt for attempt in activity.attempts() if not attempt.error and attempt.slurm_id not in submitted]
    return [process for attempt in attempts if (process := attempt.process.find())]
