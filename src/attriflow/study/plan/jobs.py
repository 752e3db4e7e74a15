"""A study's jobs, and the record of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import FORMAT_VERSION, Coordinates, require_known_format
from attriflow.errors import AttriflowError
from attriflow.files import portable, read_json, write_json
from attriflow.study.config.study import Study
from attriflow.study.plan.stage_settings import Skipped, StageSettings

PLAN_FILE = "study.json"
OUT_OF_DATE = "OUT_OF_DATE.txt"
PARTIAL = "partial"
SPLITS_USED = "splits_used.json"
"""For a rerun, the splits that the whole study drew."""
ROUNDS = "rounds.json"
"""For each evaluate job of a rerun, the methods that were scored together."""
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
)
PAGES = ("report.html", "details.html", "tables", "figures")
Needs = Mapping[str, str | list[str]]
"""The keys of a job's inputs, under the names that its rule gives them."""
S = TypeVar("S", bound=StageSettings)


@dataclass
class Job:
    """One run of one rule."""

    key: str
    """Its output folder, below the study's."""
    settings: StageSettings
    needs: Needs = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The local files that it reads, by the config's keys that name them."""
    group: str | None = None
    """On a cluster, the jobs of one group take turns in one allocation."""

    @property
    def stage(self) -> str:
        return self.settings.stage

    @property
    def at(self) -> Coordinates:
        return self.settings.at

    @property
    def inputs(self) -> list[str]:
        return [key for name in self.needs for key in self.needed_as(name)]

    def needed_as(self, name: str) -> list[str]:
        keys = self.needs.get(name, [])
        return [keys] if isinstance(keys, str) else keys


@dataclass
class Plan:
    """All the jobs of a study, each after those that it needs."""

    root: Path
    study: Study
    hashes: FileHashes
    jobs: dict[str, Job] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """The data sets that wait for a manual download, each with what to do about it."""
    rehearses: "Plan | None" = None
    """In a rehearsal, the plan of the full study."""
    is_rerun: bool = False

    def select(self, stage: str | None = None, **at: object) -> list[Job]:
        return [job for job in self.jobs.values() if stage in (None, job.stage) and job.at.is_at(**at)]

    def settings(self, key: str, kind: type[S]) -> S:
        settings = self.jobs[key].settings
        assert isinstance(settings, kind)
        return settings

    def upstream(self, *keys: str) -> list[Job]:
        """These jobs and all that they need, in the plan's order."""
        found, waiting = set(), list(keys)
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                waiting += self.jobs[key].inputs
        return [job for key, job in self.jobs.items() if key in found]

    def first_run(self) -> tuple[str, str, int | None]:
        """The data set, model and seed that go first."""
        return next(job.at.run for job in self.jobs.values() if job.at.seed is not None)

    def gpu_allocations(self) -> int:
        """How many jobs with a GPU a cluster's scheduler gets for the whole study."""
        return len({job.group or job.key for job in self.upstream("report") if job.settings.model_device()})

    def save(self) -> None:
        """Write the plan down for people to read. No job reads it."""
        jobs = [
            {"stage": job.stage, "key": job.key, "spec": job.settings.spec(), "needs": job.needs}
            | {"at": job.at.model_dump(exclude_defaults=True)}
            for job in self.jobs.values()
        ]
        record = {"format_version": FORMAT_VERSION, "config": self.study.model_dump(context=portable)}
        record |= {"skipped": [row.model_dump() for row in self.skipped], "left_out": self.left_out, "jobs": jobs}
        write_json(self.root / PLAN_FILE, record)


def refuse_newer_study(root: Path) -> None:
    try:
        stored = read_json(root / PLAN_FILE)
    except AttriflowError:
        return  # A missing or damaged record is written again.
    require_known_format(stored.get("format_version", 0), str(root))
