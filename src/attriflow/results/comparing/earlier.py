"""Keeping the numbers that a run replaces, and saying how the new ones differ from them."""

import shutil
import tempfile
from pathlib import Path

from attriflow.cache.provenance import find_provenance
from attriflow.errors import AttriflowError
from attriflow.results.comparing.summary import Comparison
from attriflow.results.origins import Origins
from attriflow.results.study import earlier_folder, load_study

_LINES_A_PART = 8


def keep(root: Path) -> Path | None:
    """This comes before any job, whose folder would no longer say what the tables were made from."""
    tables = find_provenance(root / "aggregate")
    if tables is None or (not (folder := earlier_folder(root, tables)).exists() and tables.damage(root / "aggregate")):
        return None
    if not folder.exists():
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            (copy := Path(scratch, "copy")).mkdir()
            for name in tables.published:
                shutil.copyfile(root / name, copy / name)
            Origins.of_study(root, tables).save(copy)
            copy.rename(folder)
    return folder


def since(earlier: Path, root: Path) -> str:
    """A copy that differs in nothing is deleted."""
    try:
        comparison = Comparison(load_study(earlier), load_study(root), ("the earlier run", "this run"))
    except AttriflowError as error:
        return f"Warning: the earlier results cannot be compared. {error}"
    if comparison.is_same:
        shutil.rmtree(earlier)
        return "The numbers are equal to those that this run has replaced."
    where = f"The earlier numbers are kept. For all changes: attriflow compare {earlier} {root}"
    return "\n".join(["This run has replaced earlier results.", *comparison.lines(_LINES_A_PART), where])
