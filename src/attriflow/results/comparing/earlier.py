"""Keeping a copy of a study's tables before the study runs again, and saying how the new numbers differ from it."""

import shutil
import tempfile
import warnings
from pathlib import Path

from attriflow.cache.provenance import find_provenance
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.results.comparing.comparison import Comparison
from attriflow.results.origins import Origins
from attriflow.results.study import earlier_folder, load_study

_LINES_PER_SECTION = 8


def keep_earlier_results(root: Path) -> Path | None:
    """Copy a study's tables into a folder below `earlier/`, with an `origins.json` that says what they were made from.

    Returns that folder, or None if the tables are missing or damaged. Call this before any job runs again and
    overwrites its provenance.
    """
    tables = find_provenance(root / "aggregate")
    if tables is None:
        return None
    folder = earlier_folder(root, tables)
    if folder.exists():
        return folder
    if tables.damage(root / "aggregate"):
        return None
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        copy = Path(scratch, "copy")
        copy.mkdir()
        for name in tables.published:
            shutil.copyfile(root / name, copy / name)
        Origins.of_study(root, tables).save(copy)
        copy.rename(folder)
    return folder


def compare_with_earlier(earlier: Path, root: Path) -> str:
    """Say how the results in `root` differ from their copy in `earlier`, and delete that copy if nothing differs."""
    try:
        # A run that was asked only for the tables leaves the study marked as unfinished, though these are new.
        with warnings.catch_warnings(action="ignore", category=AttriflowWarning):
            comparison = Comparison(load_study(earlier), load_study(root), ("the earlier run", "this run"))
    except AttriflowError as error:
        return f"Warning: the earlier results cannot be compared. {error}"
    if comparison.is_same:
        shutil.rmtree(earlier)
        return "The numbers are equal to those that this run has replaced."
    hint = f"The earlier numbers are kept. For all changes: attriflow compare {earlier} {root}"
    return "\n".join(["This run has replaced earlier results.", *comparison.lines(_LINES_PER_SECTION), hint])
