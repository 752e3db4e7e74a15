"""Checking an archive: its hashes, and whether its tables follow from its per-example values."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from attriflow.errors import AttriflowError, first_line
from attriflow.report.exports import read_csv, write_csv
from attriflow.results.archive.rejudging import under_todays_rules
from attriflow.results.archive.values import statistics_of
from attriflow.results.origins import Origins, damaged
from attriflow.results.unpacking import CRATE, RECORDED, check_hashes, unpack
from attriflow.study.plan.grid import statistics_code

_TOLERANCE = 1e-8
"""Another machine may add in another order."""
_MEANS = ["dataset", "model", "method", "variant", "class", "metric", "mean", "n_examples", "n_seeds"]
"""The columns of `summary.csv` that every release computes alike."""


@dataclass
class Outcome:
    files: int
    tables: int
    faults: dict[str, str]
    """By table, the first thing in it that does not follow."""
    other_release: str | None = None
    """The release that made it, if its statistics differ from today's. Only its means are then checked."""
    today: list[str] = field(default_factory=list)
    """In that case, lines on what today's rules would change."""


def verify(archive: Path) -> Outcome:
    place = str(archive)
    with tempfile.TemporaryDirectory(prefix="attriflow-") as scratch:
        folder = Path(scratch, "unpacked") if archive.is_file() else archive
        if archive.is_file():
            unpack(archive, folder)
        elif not (archive / CRATE).is_file():
            raise AttriflowError(
                f"{place} is no archive. Name a file that `attriflow export` wrote, or its unpacked folder."
            )
        files = check_hashes(folder, place)
        origins = Origins.read(folder / RECORDED, place)
        try:
            return _check_tables(folder / RECORDED, origins, len(files), Path(scratch))
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
            raise damaged(place, f"its values do not fit together ({first_line(error)})") from None


def _check_tables(folder: Path, origins: Origins, n_files: int, scratch: Path) -> Outcome:
    tables = {f"{name}.csv": table for name, table in statistics_of(folder).frames().items()}
    for name, table in tables.items():
        write_csv(table, scratch / name)
    faults = {name: fault for name in tables if (fault := _difference(folder / name, scratch / name))}
    made = origins.jobs["aggregate"]
    if not faults or made.spec.get("code") == statistics_code():
        return Outcome(n_files, len(tables), faults)
    release = " ".join(filter(None, (made.attriflow, made.commit and made.commit[:7])))
    if fault := _difference(folder / "summary.csv", scratch / "summary.csv", _MEANS):
        return Outcome(n_files, 1, {"summary.csv": fault}, release)
    return Outcome(n_files, 1, {}, release, under_todays_rules(folder, origins))


def _difference(stored: Path, computed: Path, columns: list[str] | None = None) -> str | None:
    """The first cell of the stored table that differs, in these columns or else in any."""
    if not stored.is_file():
        return "it is missing"
    theirs, ours = (read_csv(path)[columns] if columns else read_csv(path) for path in (stored, computed))
    if list(theirs) != list(ours) or len(theirs) != len(ours):
        return "it has other columns or rows"
    for name in ours:
        is_same = (theirs[name] == ours[name]) | (theirs[name].isna() & ours[name].isna())
        if pd.api.types.is_numeric_dtype(ours[name]) and pd.api.types.is_numeric_dtype(theirs[name]):
            is_same |= np.isclose(theirs[name], ours[name], _TOLERANCE, _TOLERANCE)
        for row in np.flatnonzero(~is_same):
            found, expected = (table[name].tolist()[row] for table in (theirs, ours))
            return f"line {row + 2} has {found!r} for '{name}', and the values give {expected!r}"
    return None
