"""`attriflow compare`: two studies' folders, archives or tables of results, side by side."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from attriflow.comparing import table
from attriflow.comparing.summary import Comparison, titled
from attriflow.data.readers.tables import TABLE_SUFFIXES
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.report.exports import write_csv
from attriflow.stored.study import load_study

_LINES_A_PART = 40


def main(arguments: Namespace) -> int:
    names = f"A: {arguments.a}", f"B: {arguments.b}"
    if _is_table(arguments.a) or _is_table(arguments.b):
        if arguments.csv:
            raise AttriflowError("--csv needs two studies, and a table of results lacks their values. Leave it out.")
        parts, outcome = table.agreement(_as_table(arguments.a), _as_table(arguments.b))
        print(*names, *titled(parts, _LINES_A_PART), outcome, sep="\n")
        return 0
    comparison = Comparison(load_study(arguments.a), load_study(arguments.b))
    print(*names, *comparison.lines(_LINES_A_PART), sep="\n")
    if arguments.csv:
        with atomic_path(arguments.csv) as scratch:
            write_csv(comparison.means, scratch)
    return 0


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (*TABLE_SUFFIXES, ".txt") and not path.is_dir()


def _as_table(path: Path) -> pd.DataFrame:
    return table.read_table(path) if _is_table(path) else table.results_table(load_study(path))
