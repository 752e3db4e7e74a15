"""Writing and reading a study's CSV tables, so that no user's text is taken for a formula, a number or a missing
value."""

from pathlib import Path

import pandas as pd

from attriflow.views.spreadsheet import guarded, unguarded

_TEXT_COLUMNS = (
    "dataset model method variant class metric method_a variant_a method_b variant_b reference against job "
    "control metric_a metric_b setting alternative depends_on weakened_by instead robustness judged_under "
    "seed_ranks example_id by slice"
)
"""The columns that are read as text even where they look like numbers, as a model named 1 does."""


def _guarded(value: object) -> object:
    return guarded(value) if isinstance(value, str) else value


def _unguarded(value: object) -> object:
    return unguarded(value) if isinstance(value, str) else value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table, with text guarded so that a spreadsheet does not run it as a formula."""
    table.map(_guarded).to_csv(path, index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table that `write_csv` wrote. Names stay text, and only an empty cell is a missing value."""
    dtypes = dict.fromkeys(_TEXT_COLUMNS.split(), str)
    if path.name == "sweeps.csv":
        dtypes["value"] = str
    table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].map(_unguarded) for name in dtypes if name in table and len(table)})
