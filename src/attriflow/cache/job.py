"""A job as the cache sees it: a folder, the settings that decide its result, and the jobs that it reads from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from attriflow.cache.code_hashes import CodeHash
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import Coordinates, Spec
from attriflow.settings import Settings

InputKeys = Mapping[str, str | list[str]]
"""The keys of a job's input jobs, under the names that its Snakemake rule gives them, such as `test`."""


class StageSettings(Settings):
    """All that one job is told. Each stage has a subclass, in `study/plan/stage_settings.py`.

    The fields of this base class describe the job, and are no part of its `spec`.
    """

    stage: str
    at: Coordinates = Coordinates()
    """The data set, model, seed and so on that the job belongs to."""
    reads: dict[str, str] = {}
    """The hash of each of the user's files and folders that the job opens, as it was when the job was planned."""
    planned_code: CodeHash | None = None
    """The hash of attriflow's code for this job, as it was when the job was planned. None if its spec has no hash."""
    NOT_IN_SPEC: ClassVar[set[str]] = set()
    """A subclass's fields that cannot change the result, such as paths and devices."""
    IS_REUSABLE: ClassVar[bool] = True
    """Whether an earlier result may stand in for the job once a job before it has run again."""

    def spec(self) -> Spec:
        """All that decides the job's result besides its input jobs. When the spec changes, the job runs again."""
        return self.model_dump(mode="json", exclude={*StageSettings.model_fields, *self.NOT_IN_SPEC})

    def stage_module(self) -> str:
        """The name of the module in `stages/` that does the job's work."""
        return self.stage

    def model_device(self) -> str | None:
        """The device on which the job runs a model, or None if it runs no model."""
        return None

    def uses_torch(self) -> bool:
        return self.model_device() is not None

    def costly_code(self) -> tuple[str, ...]:
        """For a stage whose spec has a `version` and no hash of its code: the modules that do its work.

        An edit to these modules is reported by `drift.py`, and does not make the job run again.
        """
        return ()

    def example_rows(self) -> tuple[int, int | None] | None:
        """The start and the stop of the rows that the job takes from its splits. None if it takes its inputs whole."""
        return None

    def plugin_files(self) -> list[str]:
        """The plug-in files that the job loads."""
        return []

    def local_data(self) -> str | None:
        """The path of the user's data set, if the job draws a split from it."""
        return None

    def reads_pictures(self) -> bool:
        """Whether the job's `local_data` names pictures, which may lie anywhere on the machine."""
        return False

    def names_methods_only_in_values(self) -> bool:
        """Whether the job's result can be reused for renamed methods by rewriting the names in its values."""
        return True


@dataclass
class Job:
    """One run of one Snakemake rule."""

    key: str
    """The job's output folder below the study's folder, such as `runs/sst2/gpt2/seed-0/predict`."""
    settings: StageSettings
    needs: InputKeys = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The user's files that must exist for the job, each under the config key that names it."""
    group: str | None = None
    """On a cluster, the jobs that have the same group take turns in one SLURM allocation."""

    @property
    def stage(self) -> str:
        return self.settings.stage

    @property
    def at(self) -> Coordinates:
        return self.settings.at

    @property
    def inputs(self) -> list[str]:
        """The keys of all the job's input jobs."""
        return [key for name in self.needs for key in self.needed_as(name)]

    def needed_as(self, name: str) -> list[str]:
        """The keys of the input jobs that the rule passes under this name."""
        keys = self.needs.get(name, [])
        return [keys] if isinstance(keys, str) else keys


@dataclass(kw_only=True)
class JobGraph:
    """The jobs of one study by their keys, each after the jobs that it needs."""

    root: Path
    """The study's folder, `results/<study>`."""
    hashes: FileHashes
    jobs: dict[str, Job] = field(default_factory=dict)

    def select(self, stage: str | None = None, **coordinates: object) -> list[Job]:
        """The jobs of this stage at these coordinates, as in `select("explain", method="omenn")`."""
        return [job for job in self.jobs.values() if stage in (None, job.stage) and job.at.is_at(**coordinates)]

    def upstream(self, *keys: str) -> list[Job]:
        """The jobs with these keys and all the jobs that they need, directly or not, in the graph's order."""
        needed: set[str] = set()
        to_visit = list(keys)
        while to_visit:
            key = to_visit.pop()
            if key not in needed:
                needed.add(key)
                to_visit += self.jobs[key].inputs
        return [job for key, job in self.jobs.items() if key in needed]
