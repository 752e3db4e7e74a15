"""CSV in which users' text stays text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
_TEXT_COLUMNS = (
    "dataset model method variant class metric method_a variant_a method_b variant_b reference against job "
    "control metric_a metric_b setting"
)


def _guarded(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value


def _unguarded(value: Any) -> Any:
    return value[1:] if isinstance(value, str) and value.startswith("'") and _FORMULA.match(value) else value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table.map(_guarded).to_csv(path, index=False, lineterminator="\n")


def read_csv(path: Path) -> pd.DataFrame:
    text = dict.fromkeys(_TEXT_COLUMNS.split(), str)
    text |= {"value": str} if path.name == "sweeps.csv" else {}
    table = pd.read_csv(path, dtype=text, keep_default_na=False, na_values=[""])
    return table.assign(**{name: table[name].map(_unguarded) for name in text if name in table and len(table)})
