"""Building a job's folder in a temporary place and then renaming it, so that it appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH = ".scratch"
"""The folder in a study that holds unfinished output. Each run clears what a killed process has left there."""


@contextmanager
def scratch_folder(root: Path) -> Iterator[Path]:
    """Yield a temporary folder inside the study at `root`, from which a rename can move output into place."""
    (root / SCRATCH).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / SCRATCH, ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def replace_output(source: Path, destination: Path) -> None:
    """Move `source`, which lies in a temporary folder, to `destination`, and replace what was there.

    A replaced folder moves into the temporary folder, and is deleted with it.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination.is_dir():
        destination.rename(source.with_name(f"{source.name}.old"))
    source.replace(destination)
