"""What becomes of each SLURM job ("allocation") that meets one of the cluster's limits.

| SLURM | The job | It uses up a retry |
| --- | --- | --- |
| Has too many of the user's jobs | Is held back, and submitted once there is room | No |
| Will never run a retry's larger request | Is submitted again with its first time, or its whole first request | No |
| Will never run its first request | Fails, with SLURM's reason | It gets none |
| Ends it at its time limit, after it has saved work | Is submitted again, and resumes | No |
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from attriflow.run.activity import Activity, Attempt
from attriflow.run.slurm import reasons, slurm_cli
from attriflow.run.slurm.sizing import Allocation, Sizing
from attriflow.run.slurm.stored_work import saved_work
from attriflow.run.stopping import say

_MOST_EXTENSIONS = 20
"""How often one allocation may meet its time limit without using up a retry. The bound ends a job that saves the same
work each time, as a forced one does."""


@dataclass
class _History:
    """What has happened to one allocation in this run."""

    first_request: slurm_cli.Request
    request: slurm_cli.Request
    """Its latest request."""
    saved: set[tuple[str, float]]
    """The work that its jobs had saved when it was last submitted."""
    time_may_grow: bool = True
    """False once SLURM has turned down a retry for its longer time. Its memory may then still grow."""
    may_grow: bool = True
    """False once SLURM has turned down a retry's larger request for another reason."""
    extensions: int = 0


class LimitPolicy:
    """Chooses each allocation's request, and decides what follows when SLURM refuses, holds or ends it.

    Snakemake retries a failed job while its `attempt` is within its retries, so `set_attempt` carries out the
    decisions by changing that number.
    """

    def __init__(self, sizing: Sizing, activity: Activity) -> None:
        self._sizing, self._activity = sizing, activity
        self._histories: dict[Allocation, _History] = {}
        self._attempts_used: dict[Allocation, int] = {}
        """For each failed allocation that is an exception, how many attempts it is to count as having used."""
        self._held: list[Allocation] = []
        self._said: set[str] = set()
        self._alone: Allocation | None = None
        """The held allocation that is being submitted again, if the user had no job in the queue just before."""

    def request(self, job: Allocation) -> slurm_cli.Request:
        """What to ask SLURM for in the submission that is about to be made."""
        request, saved = self._sizing.request(job), saved_work(self._sizing.plan, self._sizing.keys(job))
        history = self._histories.setdefault(job, _History(request, request, saved))
        if not history.time_may_grow or (request != history.first_request and slurm_cli.refusal(request)):
            request = replace(request, runtime=history.first_request.runtime)
        if request != history.first_request and (not history.may_grow or slurm_cli.refusal(request)):
            request = history.first_request
        history.request, history.saved = request, saved
        return request

    def hold_back(self, job: Allocation, cause: str) -> bool:
        """Keep an allocation for later if SLURM has refused it for a full queue, and return whether it was kept."""
        # With none of the user's jobs in the queue, no job will end and make room. An account's limit can be 0.
        if not reasons.is_full_queue(cause) or (job is self._alone and slurm_cli.user_has_no_jobs()):
            return False
        self._held.append(job)
        self._say_once("full", f"Jobs are held back until SLURM takes more. {cause} {reasons.remedy(cause)}")
        return True

    def submit_held(self, submit: Callable[[Allocation], None]) -> None:
        """Submit the allocations that were held back, up to the first refusal in each partition."""
        full_partitions = set()
        for job in list(self._held):
            partition = self._histories[job].request.slurm_partition
            if partition in full_partitions:
                continue
            self._held.remove(job)
            self._alone = job if slurm_cli.user_has_no_jobs() else None
            submit(job)
            self._alone = None
            if job in self._held:
                full_partitions.add(partition)

    def withdraw_hopeless(self, run_name: str, slurm_ids: Container[str]) -> dict[str, str]:
        """Cancel those of these SLURM jobs that would wait for ever, and return the cause of each by its id."""
        causes = {}
        for pending in slurm_cli.pending(run_name):
            # With several partitions, the reason is that of only one of them.
            if reasons.never_clears(pending.reason) and "," not in pending.partitions:
                if pending.slurm_id in slurm_ids and slurm_cli.withdraw(pending.slurm_id):
                    causes[pending.slurm_id] = f"SLURM would keep it waiting for ever ({pending.reason})."
            elif reasons.is_limit(pending.reason):
                self._say_once(pending.reason, f"Jobs wait in SLURM's queue for a limit to clear ({pending.reason}).")
        return causes

    def after_refusal(self, job: Allocation, cause: str) -> str:
        """Settle whether an allocation that SLURM did not start is retried, and return the message for its failure."""
        history, keys = self._histories.get(job), self._sizing.keys(job)
        if history and reasons.never_clears(cause) and history.request != history.first_request:
            if reasons.is_about_time(cause) and history.request.runtime != history.first_request.runtime:
                history.time_may_grow = False
            else:
                history.may_grow = False
            self._attempts_used[job] = job.attempt - 1
            say(f"{self._name(job)}: its retry asked for too much, and is submitted again with less. {cause}")
            return cause
        if history and (reasons.never_clears(cause) or reasons.is_full_queue(cause)):
            self._attempts_used[job] = job.restart_times + 1
            cause += f" It asked for {' '.join(history.request.options())}."
        message = " ".join(filter(None, [cause, reasons.remedy(cause)]))
        for key in keys:
            self._activity.note_attempt(Attempt(key=key, slurm_id=None, error=message))
        say(f"Error in {self._name(job)}: {message}")
        return message

    def after_time_limit(self, job: Allocation) -> None:
        """Spare an allocation that has met its time limit a retry, if it has saved work since it was submitted."""
        history = self._histories.get(job)
        if not history or history.extensions == _MOST_EXTENSIONS:
            return
        if saved_work(self._sizing.plan, self._sizing.keys(job)) - history.saved:
            history.extensions += 1
            self._attempts_used[job] = job.attempt - 1
            say(f"{self._name(job)}: it met its time limit after making progress, and goes on in a new SLURM job.")

    def set_attempt(self, job: Allocation) -> None:
        """Call this in Snakemake's main thread, just before it decides whether to retry a failed allocation."""
        if job in self._attempts_used:
            job.attempt = self._attempts_used.pop(job)

    def _name(self, job: Allocation) -> str:
        return next(iter(self._sizing.keys(job)), job.name)

    def _say_once(self, topic: str, note: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            say(f"Note: {note}")
