"""Copying an MLflow run's files into the store."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import PROVENANCE_FILE
from attriflow.files import write_json
from attriflow.tracking.runs import TrackedRun
from attriflow.tracking.secret_options import withheld_in

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LARGEST_SPLIT_BYTES = 200 * 2**20
_LARGEST_COPY_BYTES = 128 * 2**10
_FILES_WITH_OPTIONS = (PROVENANCE_FILE, "notes.json")


def log_artifacts(client: "MlflowClient", run_id: str, local_folder: Path | None, tracked: TrackedRun) -> None:
    """Store the files of `tracked` in an MLflow run. `local_folder` holds its artifacts, unless a server does."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = local_folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for job in tracked.jobs:
            place = Path("jobs", job.key)
            for name in (*(() if is_too_large(job) else job.provenance.outputs), PROVENANCE_FILE):
                if name in _FILES_WITH_OPTIONS and (cleaned := withheld_in(job.read(name))) != job.read(name):
                    write_json(folder / place / name, cleaned)
                elif local_folder:
                    copy_file(job.folder / name, folder / place / name, may_link=job.provenance.stage == "explain")
                else:
                    client.log_artifact(run_id, str(job.folder / name), (place / name).parent.as_posix())
        for name, content in tracked.files.items():
            if isinstance(content, bytes):
                (folder / name).write_bytes(content)
            elif content.is_dir():
                shutil.copytree(content, folder / name, copy_function=shutil.copyfile, dirs_exist_ok=True)
            else:
                shutil.copyfile(content, folder / name)
        write_json(folder / "run.json", tracked.state)  # It comes last, since it shows that the files are there.
        if not local_folder:
            client.log_artifacts(run_id, scratch)


def copy_file(source: Path, target: Path, may_link: bool) -> None:
    """Put a file into a local store's artifacts. With `may_link`, a large one becomes a read-only hard link if it can.

    A link takes no room, and keeps its content when the file `source` is deleted or replaced.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)  # Writing into an earlier link would change both files.
    if may_link and source.stat().st_size > _LARGEST_COPY_BYTES:
        with suppress(OSError):  # The store may lie on another disk.
            target.hardlink_to(source)
            target.chmod(target.stat().st_mode & ~0o222)
    if not target.exists():
        shutil.copyfile(source, target)


def is_too_large(job: FinishedJob) -> bool:
    """Whether `job` holds a data split that is too large to copy into MLflow. Only its provenance is then stored.

    A rerun draws such a split again, and checks it against the hashes in that provenance.
    """
    size = sum((job.folder / name).stat().st_size for name in job.provenance.outputs)
    return job.provenance.stage == "prepare" and size > _LARGEST_SPLIT_BYTES
