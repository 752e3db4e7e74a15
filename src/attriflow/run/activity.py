"""What a study's latest run is doing, in files that any shell on any of the cluster's machines can read.

They lie in the study's `.run/`, and say nothing of results. Only a job's own folder shows that it is done.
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
from attriflow.files import sha256_json, write_text
from attriflow.registry import Options

RESULTS = Path("results")
LOCK = ".lock"
_FOLDER = ".run"
M = TypeVar("M", bound=BaseModel)


class Process(BaseModel):
    host: str
    pid: int
    created: float
    """It tells the process from a later one with the same id."""

    @classmethod
    def own(cls) -> Self:
        return cls(host=socket.gethostname(), pid=os.getpid(), created=psutil.Process().create_time())

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def find(self) -> psutil.Process | None:
        """The process, if it still runs on this machine."""
        with suppress(psutil.Error):
            found = psutil.Process(self.pid)
            # A creation time moves a little when the system's clock is set.
            if self.is_here and abs(found.create_time() - self.created) < 2 and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None


class Launch(BaseModel):
    """One run of Snakemake."""

    inode: int
    """Of the study's folder. A copy has another, and must not take the original's jobs for its own."""
    config_files: list[Path]
    overrides: Options
    process: Process = Field(default_factory=Process.own)
    started: float = Field(default_factory=time.time)
    slurm_name: str | None = None
    """The name of all its jobs, for as long as SLURM may hold any."""

    def is_of(self, config: Path) -> bool:
        return any(file.resolve() == config.resolve() for file in self.config_files)


class Submission(BaseModel):
    slurm_id: str
    keys: list[str]


class Attempt(BaseModel):
    """A job that has started, and has not succeeded."""

    key: str
    process: Process = Field(default_factory=Process.own)
    started: float = Field(default_factory=time.time)
    slurm_id: str | None = Field(default_factory=lambda: os.environ.get("SLURM_JOB_ID"))
    error: str | None = None


class Activity:
    """The records of one study."""

    def __init__(self, root: Path) -> None:
        self.root, self._folder = root, root / _FOLDER

    def launch(self) -> Launch | None:
        found = _read(self._folder / "launch.json", Launch)
        return found if found and found.inode == self.root.stat().st_ino else None

    def is_running(self) -> bool:
        """Whether a run holds the study's lock, which dies with its process."""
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

    def begin(self, config_files: list[Path], overrides: Options) -> None:
        self.forget_jobs()
        self._save(Launch(inode=self.root.stat().st_ino, config_files=config_files, overrides=overrides))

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

    def _all(self, name: str, kind: type[M]) -> list[M]:
        files = (self._folder / name).glob("[!.]*.json") if self.launch() else ()
        return [found for file in files if (found := _read(file, kind))]


def _read(file: Path, kind: type[M]) -> M | None:
    """A job removes its file when it succeeds, which may be just now."""
    try:
        return kind.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return None


def launches(config: Path | None = None) -> Iterator[tuple[Activity, Launch]]:
    """The studies that have been run in this working directory: all of them, or those of one config."""
    for folder in sorted(RESULTS.glob(f"*/{_FOLDER}")):
        activity = Activity(folder.parent)
        if (launch := activity.launch()) and (config is None or launch.is_of(config)):
            yield activity, launch
