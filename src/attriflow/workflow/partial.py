"""Tables and a report of the jobs that have finished, in the study's `partial/`."""

import tempfile
from contextlib import suppress
from pathlib import Path

from attriflow.report.page import write_report
from attriflow.stages.aggregate import write_tables
from attriflow.stages.report import gather
from attriflow.study.plan.freshness import Freshness
from attriflow.study.plan.jobs import PARTIAL, Plan
from attriflow.study.plan.stage_settings import SummarySettings
from attriflow.study.records.finished import Finished


class Partial:
    """An incomplete study. Only results that are current count."""

    def __init__(self, plan: Plan, state: Freshness) -> None:
        self.plan = plan
        keys = plan.jobs["aggregate"].inputs
        self.finished = Finished(state.current[job.key] for job in plan.upstream("report") if job.key in state.current)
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
