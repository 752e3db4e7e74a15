"""Stopping a job if a file that it depends on has been edited since the job was planned.

The job's provenance holds the files' hashes from the time of planning. A file that was edited while the study ran, and
later put back, would otherwise leave a wrong result that counts as current.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.job import StageSettings
from attriflow.errors import AttriflowError


def edited_during_run(edited: str) -> AttriflowError:
    """The error for a job that finds a file edited in the middle of a run."""
    return AttriflowError(f"{edited} has changed since this run began. Run the study again.")


@contextmanager
def refusing_edits(settings: StageSettings, root: Path) -> Iterator[Callable[[], None]]:
    """Guard the job that runs in the block against edits, by raising an `AttriflowError`.

    It raises before the block if the job's code or the user's files have changed since the job was planned, and after
    the block if those files were written to meanwhile. It yields that second check, for a job that saves results early.
    """
    hashes = FileHashes(root)
    states_before = {path: hashes.state_of(path) for path in settings.reads}
    for path, planned_hash in settings.reads.items():
        if hashes.of_content(path) != planned_hash:
            raise edited_during_run(path)
    if settings.planned_code and not settings.planned_code.still_holds():
        raise edited_during_run("attriflow's code for this job")

    def refuse_edits() -> None:
        for path, state in states_before.items():
            if hashes.state_of(path) != state:
                raise edited_during_run(path)

    yield refuse_edits
    refuse_edits()
