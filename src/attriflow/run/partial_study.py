"""Tables and a report of the jobs that have finished, in the study's `partial/`."""

import shutil
import tempfile
import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from attriflow.cache.finished import FinishedJobs
from attriflow.cache.freshness import Freshness
from attriflow.errors import AttriflowError, first_line
from attriflow.report.page import write_report
from attriflow.stages.aggregate import write_tables
from attriflow.stages.report import gather
from attriflow.study.plan.jobs import PARTIAL, PLAN_FILE, Plan
from attriflow.study.plan.stage_settings import SummarySettings, TrackSettings
from attriflow.tracking.sync import sync


class PartialStudy:
    """An incomplete study. Only results that are current count."""

    def __init__(self, plan: Plan, state: Freshness) -> None:
        self.plan = plan
        keys = plan.jobs["aggregate"].inputs
        self.finished = FinishedJobs(
            state.current[job.key] for job in plan.upstream("report") if job.key in state.current
        )
        self.causes = {job.key: state.reasons[job.key] for job in plan.upstream("report") if job.key in state.reasons}
        """The jobs that lack a result though they have their inputs, each with the reason."""
        self.missing = self.causes | {key: f"needs {state.blocked[key]}" for key in keys if key in state.blocked}

    def write(self) -> Path:
        settings, destination = self.plan.settings("aggregate", SummarySettings), self.plan.root / PARTIAL
        (self.plan.root / ".scratch").mkdir(exist_ok=True)  # The next run clears what a killed writer leaves there.
        with tempfile.TemporaryDirectory(dir=self.plan.root / ".scratch") as scratch:
            folder = Path(scratch, PARTIAL)
            folder.mkdir()
            catalogue = write_tables(settings, self.finished, folder, self.missing)
            if self.finished.select("explain"):
                write_report(gather(settings, self.finished, folder, catalogue), folder)
            with suppress(FileNotFoundError):
                destination.rename(Path(scratch, "replaced"))
            return folder.rename(destination)


_CAUSES_SHOWN = 8


def salvage(plan: Plan, state: Freshness, say: Callable[[str], None]) -> None:
    partial = PartialStudy(plan, state)
    finished, causes = partial.finished, partial.causes
    say(f"\nThe study is incomplete. Jobs without a result: {len(partial.missing)}.")
    for key in list(causes)[:_CAUSES_SHOWN]:
        say(f"  {key}: {_last_words(plan.root, key) or causes[key]}")
    if finished.select("predict") or finished.select("finetune"):
        _track(plan, finished, say)
    try:
        partial.write()
    except Exception as error:  # It is often the fault that ended the run, and must not hide the lines above.
        say(f"The results so far cannot be collected ({first_line(error)}). Fix the errors and run again.")
    else:
        say(f"{plan.root / PARTIAL} has the results so far, and missing.csv. Fix the errors and run again.")


def _track(plan: Plan, finished: FinishedJobs, say: Callable[[str], None]) -> None:
    shutil.rmtree(plan.root / "tracking", ignore_errors=True)  # It speaks of the store as that was before.
    try:
        sync(plan.settings("tracking", TrackSettings), finished, plan.root)
    except AttriflowError as error:
        say(f"Warning: {error} The next run syncs the study.")


def _last_words(root: Path, key: str) -> str | None:
    """On a cluster a job's error never reaches this terminal, but it ends the job's log."""
    log = root / "logs" / f"{key}.log"
    if not log.exists() or log.stat().st_mtime < (root / PLAN_FILE).stat().st_mtime:
        return None  # The job did not start in this run.
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return f"{log} ends with: {textwrap.shorten(lines[-1], 1000)}" if lines else None
