"""A study's folder during a run: locking it, converting older results, and marking tables that are out of date."""

import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from attriflow.cache.freshness import Freshness
from attriflow.cache.page_notice import set_notice
from attriflow.cache.scratch import SCRATCH
from attriflow.errors import AttriflowError
from attriflow.files import write_text
from attriflow.run import leftovers
from attriflow.run.activity import LOCK, Activity
from attriflow.study.plan.study_plan import OUT_OF_DATE, PAGES, PARTIAL, Plan
from attriflow.tracking import database

_OUT_OF_DATE_TEXT = (
    "The tables and the report in this folder are from an earlier run. Run the study to its end to renew them."
)


class StudyFolder:
    """Locks and prepares a study's folder for one run.

    The lock ends with its process, so a killed run needs no unlocking.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.root = plan, plan.root
        self._lock = FileLock(plan.root / LOCK)
        self.activity = Activity(plan.root)

    def take_over(self) -> None:
        """Lock the study's folder, and wait for any jobs that an earlier run has left running."""
        if self._lock.is_locked:
            return
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=2)  # `attriflow status` may be trying the lock just now.
        except Timeout:
            raise AttriflowError(f"Another run is writing to {self.root}. `attriflow cancel` stops it.") from None
        leftovers.wait_for(self.activity)

    def close(self) -> None:
        self._lock.release()

    def keep_tables(self) -> Path | None:
        """Copy the result tables before this run replaces them, and return the copy's folder.

        None if there are no tables.
        """
        if not (self.root / "aggregate").exists():
            return None
        from attriflow.results.comparing.earlier import keep_earlier_results

        return keep_earlier_results(self.root)

    def open(self, state: Freshness, tracking_uri: str) -> None:
        """Prepare the folder for a run.

        This saves the plan and the provenance converted from earlier releases, corrects MLflow's paths if the folder
        has moved, and removes an earlier run's temporary files and partial report.
        """
        for job in state.upgraded:
            job.provenance.save(job.folder)
        if file := database.sqlite_path(tracking_uri):
            database.follow_move(file)
        self.plan.save()
        self.plan.hashes.save()
        for leftover in (self.root / PARTIAL, self.root / SCRATCH):
            shutil.rmtree(leftover, ignore_errors=True)
        self.mark(state)

    def mark(self, state: Freshness) -> None:
        """Say in OUT_OF_DATE.txt and on the report's pages if the tables or the report are out of date, or unsay it."""
        is_out_of_date = any(key not in state.current and (self.root / key).exists() for key in ("aggregate", "report"))
        set_notice((self.root / name for name in PAGES), is_out_of_date)
        if is_out_of_date:
            write_text(self.root / OUT_OF_DATE, "\n".join([_OUT_OF_DATE_TEXT, *state.changes(), ""]))
        else:
            (self.root / OUT_OF_DATE).unlink(missing_ok=True)
