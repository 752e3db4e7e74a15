"""The tables, the report and the MLflow logging of a study that has not finished. Only up-to-date results are used."""

import shutil
import textwrap
from contextlib import suppress
from pathlib import Path

from attriflow.cache.finished import FinishedJobs
from attriflow.cache.freshness import Freshness
from attriflow.cache.scratch import scratch_folder
from attriflow.errors import AttriflowError, first_line
from attriflow.report.pages import write_report
from attriflow.run.stopping import say
from attriflow.stages.aggregate import write_tables
from attriflow.stages.report import gather_content, write_examples
from attriflow.study.plan.stage_settings import SummarySettings, TrackSettings
from attriflow.study.plan.study_plan import PARTIAL, PLAN_FILE, Plan
from attriflow.tracking.sync import sync

_CAUSES_SHOWN = 8
_NOT_TAKEN_OVER = "the next run takes over an existing result for it"


class PartialStudy:
    """The finished and the missing jobs of an incomplete study."""

    def __init__(self, plan: Plan, state: Freshness) -> None:
        self.plan = plan
        keys = [job.key for job in plan.upstream("report")]
        self.finished = FinishedJobs(state.current[key] for key in keys if key in state.current)
        reasons = state.reasons | dict.fromkeys(state.reusable, _NOT_TAKEN_OVER)
        self.causes = {key: reasons[key] for key in keys if key in reasons}
        """The jobs that lack a result although their inputs are ready, such as those that failed, each with the
        reason."""
        blocked = [key for key in plan.jobs["aggregate"].inputs if key in state.blocked]
        self.missing = self.causes | {key: f"needs {state.blocked[key]}" for key in blocked}
        """All the jobs whose results the tables lack, each with the reason."""

    def write(self) -> Path:
        """Write the tables and the report of the finished jobs into the study's `partial/`, and return that folder."""
        settings, destination = self.plan.settings("aggregate", SummarySettings), self.plan.root / PARTIAL
        with scratch_folder(self.plan.root) as scratch:
            folder = scratch / PARTIAL
            folder.mkdir()
            catalogue = write_tables(settings, self.finished, folder, self.missing)
            if self.finished.select("explain"):
                content = gather_content(settings, self.finished, folder, catalogue)
                write_report(content, folder)
                write_examples(content, folder, folder)
            with suppress(FileNotFoundError):
                destination.rename(scratch / "replaced")
            return folder.rename(destination)


def salvage(plan: Plan, state: Freshness) -> None:
    """After a failed run: name the failed jobs, track the finished jobs in MLflow, and report on them in `partial/`."""
    partial = PartialStudy(plan, state)
    say(f"\nThe study is incomplete. Jobs without a result: {len(partial.missing)}.")
    for key in list(partial.causes)[:_CAUSES_SHOWN]:
        say(f"  {key}: {_end_of_log(plan.root, key) or partial.causes[key]}")
    if partial.finished.select("predict") or partial.finished.select("finetune"):
        _track(plan, partial.finished)
    try:
        partial.write()
    except Exception as error:  # It is often the fault that ended the run, and must not hide the lines above.
        say(f"The results so far cannot be collected ({first_line(error)}). Fix the errors and run again.")
    else:
        say(f"{plan.root / PARTIAL} has the results so far, and missing.csv. Fix the errors and run again.")


def _track(plan: Plan, finished: FinishedJobs) -> None:
    # Remove the tracking job's result, so that the next run syncs MLflow again.
    shutil.rmtree(plan.root / "tracking", ignore_errors=True)
    try:
        sync(plan.settings("tracking", TrackSettings), finished, plan.root)
    except AttriflowError as error:
        say(f"Warning: {error} The next run syncs the study.")


def _end_of_log(root: Path, key: str) -> str | None:
    """Quote the last line of a job's log. None if the log is empty or from an earlier run.

    On a cluster, a job's error reaches only its log.
    """
    log = root / "logs" / f"{key}.log"
    if not log.exists() or log.stat().st_mtime < (root / PLAN_FILE).stat().st_mtime:
        return None  # The job did not start in this run.
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return f"{log} ends with: {textwrap.shorten(lines[-1], 1000)}" if lines else None
