"""A study's results as one small table, and whether a run agrees with it. The table holds no text of a data set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from attriflow.comparing.sides import Side
from attriflow.data.readers.tables import Row, read_rows
from attriflow.errors import AttriflowError
from attriflow.files import sha256_json
from attriflow.report.content import MINUS, listed, with_interval
from attriflow.stored.study import StoredStudy
from attriflow.views.spreadsheet import unguarded

PLACE = ["dataset", "model", "metric", "method"]
_NUMBERS = ["mean", "ci_low", "ci_high", "n_examples", "n_seeds"]
_STANDING = ["robustness", "depends_on", "weakened_by"]
COLUMNS = [*PLACE, *_NUMBERS, "verdict", *_STANDING, "examples_hash"]
_DIGITS = 4
_EQUAL = 2 * 10**-_DIGITS
"""Relative to max(1, the mean's size). It allows for the table's rounding."""


def results_table(stored: StoredStudy) -> pd.DataFrame:
    """The means of the metrics that judge the methods, each with its verdict against the controls."""
    side = Side(stored, "")
    means = side.means.query("variant == 'main'").dropna(subset="mean")
    declared = [side.origins.metrics.get(row.dataset, {}).get(row.metric) for row in means.itertuples()]
    means = means.loc[[bool(metric and metric.can_lead) for metric in declared]]
    standing = side.table("robustness", [*PLACE, "about", *_STANDING]).query("about == 'verdict'")
    for other in (side.verdicts, standing):
        means = means.merge(other.astype(object), "left", PLACE)
    hashes = {name: sha256_json(sorted(side.contents(name)))[:8] for name in side.names("dataset")}
    return means.assign(examples_hash=means["dataset"].map(hashes))[COLUMNS].round(_DIGITS)


def read_table(path: Path) -> pd.DataFrame:
    rows = [[_cell(row, name) for name in COLUMNS] for row in read_rows(path, COLUMNS)]
    table = pd.DataFrame(rows, columns=COLUMNS)
    if table.empty or table.duplicated(PLACE).any():
        raise AttriflowError(f"{path} must have one row for each mean. Write it with `attriflow export`.")
    return table


def _cell(row: Row, column: str) -> str | float | None:
    text = row.text(column).strip()
    if column not in _NUMBERS:
        return unguarded(text) or None
    try:
        return float(text.replace(",", ".") or "nan")  # A spreadsheet may have saved it with decimal commas.
    except ValueError:
        raise AttriflowError(f"{row.place}: '{column}' holds {text[:40]!r}. Correct it to a number.") from None


def agreement(a: pd.DataFrame, b: pd.DataFrame) -> tuple[dict[str, list[str]], str]:
    """The differences by kind, and the outcome. Without the examples' values, only the intervals can be compared."""
    rows = a.merge(b, on=PLACE, suffixes=("_a", "_b"))
    if rows.empty:
        return {}, "No numbers can be compared, since the two have no data set, model, method and metric in common."
    is_equal = (rows["mean_a"] - rows["mean_b"]).abs() <= _EQUAL * np.maximum(1, rows["mean_a"].abs())
    overlaps = (rows["ci_low_a"] <= rows["ci_high_b"]) & (rows["ci_low_b"] <= rows["ci_high_a"])
    others = rows[rows["examples_hash_a"] != rows["examples_hash_b"]]["dataset"].unique()
    verdicts = rows[rows["verdict_a"].fillna("") != rows["verdict_b"].fillna("")]
    parts = {
        "Other examples": list(others),
        "Only in A": _places(a, without=b),
        "Only in B": _places(b, without=a),
        "Intervals that do not overlap": list(_changes(rows[~is_equal & ~overlaps])),
        "Verdicts against the controls": [
            f"{_place(row)}: {row['verdict_a']} -> {row['verdict_b']}" for _, row in verdicts.iterrows()
        ],
        "Changed, with intervals that overlap": list(_changes(rows[~is_equal & overlaps])),
    }
    faults = {
        "they rest on other examples": len(others),
        f"{(~is_equal & ~overlaps).sum():,} of the {len(rows):,} means are too far apart": (
            ~is_equal & ~overlaps
        ).any(),
    }
    if reasons := [reason for reason, is_so in faults.items() if is_so]:
        return parts, f"The two do not agree: {listed(reasons)}."
    subject = "The two agree" + " where both have a mean" * (not len(a) == len(b) == len(rows))
    if is_equal.all() and verdicts.empty:
        return parts, f"{subject}: all {len(rows):,} means are equal, and so are the verdicts."
    changed = f"{(~is_equal).sum():,} of the {len(rows):,} means differ, and {len(verdicts):,} of the verdicts"
    return parts, f"{subject} within their intervals: {changed}."


def _place(row: pd.Series) -> str:
    return ", ".join(map(str, row[PLACE]))


def _places(table: pd.DataFrame, without: pd.DataFrame) -> list[str]:
    rows = table.merge(without[PLACE], "left", PLACE, indicator=True)
    return [_place(row) for _, row in rows[rows["_merge"] == "left_only"].iterrows()]


def _changes(rows: pd.DataFrame) -> Iterator[str]:
    """The largest first."""
    for _, row in rows.loc[(rows["mean_a"] - rows["mean_b"]).abs().sort_values(ascending=False).index].iterrows():
        old, new = (with_interval(*(row[f"{name}_{side}"] for name in _NUMBERS[:3])) for side in "ab")
        yield f"{_place(row)}: {old} -> {new}".replace(MINUS, "-")
