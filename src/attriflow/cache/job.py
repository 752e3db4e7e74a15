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
"""The keys of the jobs that one job reads from, by the input's name in its rule, as in `{"test": "data/sst2/test"}`."""


class StageSettings(Settings):
    """The settings that one job is given. Each kind of job has a subclass, in `study/plan/`.

    The subclass's fields make up `spec()`, which decides whether the job runs again. This base class's fields do not.
    """

    stage: str
    at: Coordinates = Coordinates()
    """The data set, model, seed and so on that the job belongs to."""
    reads: dict[str, str] = {}
    """The hash of each of the user's files and folders that the job opens, as it was when the job was planned."""
    planned_code: CodeHash | None = None
    """The hash of attriflow's code for this job, as it was when the job was planned. None for a job that does not run
    again when its code changes, such as training."""
    NOT_IN_SPEC: ClassVar[set[str]] = set()
    """The names of a subclass's fields that `spec()` leaves out, such as paths and devices, which cannot change the
    result."""
    IS_REUSABLE: ClassVar[bool] = True
    """Whether the job may be skipped if a stored result matches its settings and inputs. If False, the job runs
    whenever one of its input jobs was out of date."""

    def spec(self) -> Spec:
        """The settings that decide the job's result, as JSON.

        The job runs again when this "spec" or an input job changes.
        """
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
        """For a costly job such as training, the modules that do its work. Empty for other jobs.

        An edit to these modules is reported by `drift.py`, and does not make the job run again.
        """
        return ()

    def example_rows(self) -> tuple[int, int | None] | None:
        """The rows `(start, stop)` of the data splits that the job works on, where a `stop` of None means all the rest.

        None for a job that depends on all the files of its inputs, and not only on certain examples.
        """
        return None

    def plugin_files(self) -> list[str]:
        """The plug-in files that the job loads."""
        return []

    def local_data(self) -> str | None:
        """The path of the user's local data set, if the job draws a split from it. None otherwise."""
        return None

    def reads_pictures(self) -> bool:
        """Whether the job reads a local data set of pictures, whose files may lie outside the data set's `path`."""
        return False

    def names_methods_only_in_values(self) -> bool:
        """Whether the methods' names appear in no file of the result but its `values*.parquet` tables.

        If so, the result can be reused after a method is renamed, by rewriting those tables.
        """
        return True


@dataclass
class Job:
    """One step of a study, such as training one model under one seed.

    One Snakemake rule runs it, and it fills one folder.
    """

    key: str
    """The job's output folder below the study's folder, such as `runs/sst2/gpt2/seed-0/predict`."""
    settings: StageSettings
    needs: InputKeys = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The user's files that must exist for the job, each under the config key that names it."""
    group: str | None = None
    """On a cluster, the jobs that have the same group run one after another inside one SLURM job."""
    shared_model: str | None = None
    """Jobs that have the same name here may run in one process, which loads their model once. None for a job that needs
    a process of its own: one that trains the model, or runs code that is not attriflow's."""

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
        """The keys of the jobs that this job reads from under the input name `name`, such as `test`.

        Empty if there are none.
        """
        keys = self.needs.get(name, [])
        return [keys] if isinstance(keys, str) else keys


@dataclass(kw_only=True)
class JobGraph:
    """The jobs of one study by their keys, which are their output folders.

    Each job is listed after those that it needs.
    """

    root: Path
    """The study's folder, `results/<study>`."""
    hashes: FileHashes
    jobs: dict[str, Job] = field(default_factory=dict)

    def select(self, stage: str | None = None, **coordinates: object) -> list[Job]:
        """The jobs of this stage, or of any for None, whose fields match, as in `select("explain", method="omenn")`."""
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
