"""Checking an archive: its hashes, and whether its tables follow from its per-example values."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from attriflow.archive.values import statistics_of
from attriflow.errors import AttriflowError, first_line
from attriflow.report.exports import read_csv, write_csv
from attriflow.stored.origins import Origins, damaged
from attriflow.stored.unpacking import CRATE, RECORDED, check_hashes, unpack
from attriflow.study.plan.grid import statistics_code

_TOLERANCE = 1e-8
"""Another machine may add in another order."""


@dataclass
class Outcome:
    files: int
    tables: int
    faults: dict[str, str]
    """By table, the first thing in it that does not follow."""
    other_release: str | None
    """The release that made it, if that computes its statistics with other code."""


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
        made = Origins.read(folder / RECORDED, place).jobs["aggregate"]
        try:
            faults = {}
            for name, table in (tables := statistics_of(folder / RECORDED).frames()).items():
                write_csv(table, again := Path(scratch, f"{name}.csv"))
                if fault := _difference(folder / RECORDED / again.name, again):
                    faults[again.name] = fault
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
            raise damaged(place, f"its values do not fit together ({first_line(error)})") from None
    release = " ".join(filter(None, (made.attriflow, made.commit)))
    return Outcome(len(files), len(tables), faults, None if made.spec.get("code") == statistics_code() else release)


def _difference(stored: Path, computed: Path) -> str | None:
    if not stored.is_file():
        return "it is missing"
    theirs, ours = read_csv(stored), read_csv(computed)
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
