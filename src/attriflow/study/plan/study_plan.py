"""The plan of a study, which holds all its jobs, and the names of the files at the top of the study's folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from attriflow.cache.job import JobGraph, StageSettings
from attriflow.cache.provenance import FORMAT_VERSION, require_known_format
from attriflow.errors import AttriflowError
from attriflow.files import portable, read_json, write_json
from attriflow.study.config.study import Study
from attriflow.study.plan.stage_settings import Skipped

PLAN_FILE = "study.json"
OUT_OF_DATE = "OUT_OF_DATE.txt"
"""The file that warns a reader that the tables and the report beside it are from an earlier run."""
PARTIAL = "partial"
"""The folder for the tables and the report of a study that has not finished."""
SPLITS_USED = "splits_used.json"
"""The file that tells a repeat of one MLflow run which splits the whole study drew, so that it draws the same
examples."""
TABLES = (
    "metrics.parquet",
    "summary.csv",
    "comparisons.csv",
    "claims.csv",
    "seed_variance.csv",
    "models.csv",
    "references.csv",
    "skipped.csv",
    "missing.csv",
    "published.csv",
    "verdicts.csv",
    "flags.csv",
    "method_ranks.csv",
    "metric_agreement.csv",
    "sweeps.csv",
    "robustness.csv",
    "alternatives.csv",
    "stability.csv",
    "rank_stability.csv",
    "main_table.csv",
    "ours.csv",
    "clusters.csv",
    "slices.csv",
    "tuning.csv",
)
"""The files that the `aggregate` job puts at the top of the study's folder."""
PAGES = ("report.html", "details.html", "examples.html", "tables", "figures")
"""The files and folders that the `report` job puts at the top of the study's folder."""
S = TypeVar("S", bound=StageSettings)


@dataclass(kw_only=True)
class Plan(JobGraph):
    """All the jobs that a study's config asks for, with the methods and data sets that cannot run and the reasons."""

    study: Study
    skipped: list[Skipped] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The data sets that wait for a manual download, each with the sentence that tells the user what to do."""
    rehearses: "Plan | None" = None
    """If this plan is a rehearsal, which is a small trial run: the plan of the full study. None otherwise."""
    is_rerun: bool = False

    def settings(self, key: str, settings_class: type[S]) -> S:
        """The settings of the job with this key, which must be of this class."""
        settings = self.jobs[key].settings
        assert isinstance(settings, settings_class)
        return settings

    def runs(self) -> list[tuple[str, str, int | None]]:
        """Each combination of data set, model and seed that the study has, in the config's order."""
        return list(dict.fromkeys(job.at.run for job in self.jobs.values() if job.at.seed is not None))

    def first_run(self) -> tuple[str, str, int | None]:
        """The data set, model and seed whose jobs run first, so that the methods can be compared on them early."""
        return self.runs()[0]

    def gpu_allocations(self) -> int:
        """How many SLURM jobs with a GPU the whole study would submit."""
        return len({job.group or job.key for job in self.upstream("report") if job.settings.model_device()})

    def save(self) -> None:
        """Write the plan to `study.json`, for people to read. No job reads that file."""
        jobs = [
            {"stage": job.stage, "key": job.key, "spec": job.settings.spec(), "needs": job.needs}
            | {"at": job.at.model_dump(exclude_defaults=True)}
            for job in self.jobs.values()
        ]
        content = {"format_version": FORMAT_VERSION, "config": self.study.model_dump(context=portable)}
        content |= {"skipped": [row.model_dump() for row in self.skipped], "left_out": self.left_out, "jobs": jobs}
        write_json(self.root / PLAN_FILE, content)


def refuse_newer_study(root: Path) -> None:
    """Raise if a newer attriflow wrote the study at `root`, so that this release does not overwrite it."""
    try:
        stored = read_json(root / PLAN_FILE)
    except AttriflowError:
        return  # A missing or damaged plan is written again.
    require_known_format(stored.get("format_version", 0), str(root))
