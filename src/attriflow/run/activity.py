"""Small JSON files ("notes") that say what a running study is doing, for any shell on any of the cluster's machines.

They lie in the study's `.run/`, and describe only the latest time that it was started. They say nothing of results:
only a job's own folder shows that it is done.
"""

import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import psutil
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_json, write_json, write_text
from attriflow.registry import Options

RESULTS = Path("results")
LOCK = ".lock"
_FOLDER = ".run"
_FORCED_JOBS = "forced.json"
M = TypeVar("M", bound=BaseModel)


class Process(BaseModel):
    """A process on one of the cluster's machines."""

    host: str
    pid: int
    created: float
    """The time at which the process started, which tells it from a later process with the same id."""

    @classmethod
    def current(cls) -> Self:
        return cls(host=socket.gethostname(), pid=os.getpid(), created=psutil.Process().create_time())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def find(self) -> psutil.Process | None:
        """The live process, or None if it has ended or runs on another machine."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            # A creation time moves a little when the system's clock is set.
            if (
                self.is_here
                and abs(process.create_time() - self.created) < 2
                and process.status() != psutil.STATUS_ZOMBIE
            ):
                return process
        return None


class Launch(BaseModel):
    """What is saved when a study is started: its config, its Snakemake process, and the name of its SLURM jobs."""

    inode: int
    """The inode of the study's folder. A copy of the study has another inode, and so ignores the original's jobs."""
    config_files: list[Path]
    overrides: Options
    process: Process = Field(default_factory=Process.current)
    started: float = Field(default_factory=time.time)
    slurm_name: str | None = None
    """The job name that all the run's SLURM jobs share. It is None once SLURM is known to hold none of them."""

    def is_of(self, config: Path) -> bool:
        return any(file.resolve() == config.resolve() for file in self.config_files)


class Submission(BaseModel):
    """One submitted SLURM job, and the keys of the study's jobs that run in it one after another."""

    slurm_id: str
    keys: list[str]


class Attempt(BaseModel):
    """The note that a job leaves when it starts.

    It is removed if the job succeeds, and gains an `error` if it fails.
    """

    key: str
    process: Process = Field(default_factory=Process.current)
    started: float = Field(default_factory=time.time)
    slurm_id: str | None = Field(default_factory=lambda: os.environ.get("SLURM_JOB_ID"))
    error: str | None = None


class Activity:
    """Reads and writes the notes in one study's `.run/`: the launch, the SLURM submissions, and the jobs' attempts."""

    def __init__(self, root: Path) -> None:
        self.root, self._folder = root, root / _FOLDER

    def launch(self) -> Launch | None:
        """What was saved when the study was last started. None if it never was, or if the folder was copied since."""
        launch = _read(self._folder / "launch.json", Launch)
        return launch if launch and launch.inode == self.root.stat().st_ino else None

    def is_running(self) -> bool:
        """Whether the study is running, as its lock file shows.

        The lock is released when the process that holds it dies.
        """
        try:
            if self.launch():
                with FileLock(self.root / LOCK, timeout=0):
                    pass
        except Timeout:
            return True
        except OSError:  # Someone else's study: we may not touch its lock.
            return bool((launch := self.launch()) and launch.process.find())
        return False

    def attempts(self) -> list[Attempt]:
        return self._all("attempts", Attempt)

    def submissions(self) -> list[Submission]:
        return self._all("submissions", Submission)

    def begin(self, config_files: list[Path], overrides: Options, forced_jobs: set[str]) -> None:
        """Note that a run has begun, in which the jobs with the keys `forced_jobs` may reuse no result."""
        self.forget_jobs()
        write_json(self._folder / _FORCED_JOBS, sorted(forced_jobs))
        self._save(Launch(inode=self.root.stat().st_ino, config_files=config_files, overrides=overrides))

    def forced_jobs(self) -> set[str]:
        """The keys of the jobs that must compute in the latest run, because the user has forced them."""
        file = self._folder / _FORCED_JOBS
        return set(read_json(file)) if file.exists() else set()

    def name_slurm_jobs(self, name: str | None) -> None:
        if (launch := self.launch()) and launch.slurm_name != name:
            self._save(launch.model_copy(update={"slurm_name": name}))

    def note_submission(self, submission: Submission) -> None:
        write_text(self._folder / "submissions" / f"{submission.slurm_id}.json", submission.model_dump_json())

    def note_attempt(self, attempt: Attempt) -> None:
        with suppress(AttriflowError):  # On a full disk, the job has a better message of its own.
            write_text(self._attempt_file(attempt.key), attempt.model_dump_json())

    def note_success(self, key: str) -> None:
        self._attempt_file(key).unlink(missing_ok=True)

    def forget_jobs(self) -> None:
        for name in ("attempts", "submissions"):
            shutil.rmtree(self._folder / name, ignore_errors=True)

    def _save(self, launch: Launch) -> None:
        write_text(self._folder / "launch.json", launch.model_dump_json())

    def _attempt_file(self, key: str) -> Path:
        return self._folder / "attempts" / f"{sha256_json(key)[:16]}.json"

    def _all(self, name: str, note_class: type[M]) -> list[M]:
        files = (self._folder / name).glob("[!.]*.json") if self.launch() else ()
        return [note for file in files if (note := _read(file, note_class))]


def _read(file: Path, note_class: type[M]) -> M | None:
    """Read a note, or return None if it is gone or damaged. A job removes its note when it succeeds."""
    try:
        return note_class.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return None


def launches(config: Path | None = None) -> Iterator[tuple[Activity, Launch]]:
    """Yield the `Activity` and the last `Launch` of each study in `results/`, or of those started from `config`."""
    for folder in sorted(RESULTS.glob(f"*/{_FOLDER}")):
        activity = Activity(folder.parent)
        if (launch := activity.launch()) and (config is None or launch.is_of(config)):
            yield activity, launch
