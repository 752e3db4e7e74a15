"""CSV in which users' text stays text."""

from pathlib import Path

import pandas as pd

from attriflow.views.spreadsheet import guarded, unguarded

_TEXT_COLUMNS = (
    "dataset model method variant class metric method_a variant_a method_b variant_b reference against job "
    "control metric_a metric_b setting alternative depends_on weakened_by instead robustness judged_under "
    "seed_ranks example_id"
)


def _guarded(value: object) -> object:
    return guarded(value) if isinstance(value, str) else value


def _unguarded(value: object) -> object:
    return unguarded(value) if isinstance(value, str) else value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table.map(_guarded).to_csv(path, index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    text = dict.fromkeys(_TEXT_COLUMNS.split(), str)
    text |= {"value": str} if path.name == "sweeps.csv" else {}
    table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].map(_unguarded) for name in text if name in table and len(table)})
