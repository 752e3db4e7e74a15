"""A study's results as one small table, and whether a run agrees with it. The table holds no text of a data set."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from attriflow.data.readers.tables import Row, read_rows
from attriflow.errors import AttriflowError
from attriflow.files import sha256_json
from attriflow.report.content import MINUS, listed, with_interval
from attriflow.results.comparing.sides import ComparedStudy
from attriflow.results.study import StoredStudy
from attriflow.views.spreadsheet import unguarded

PLACE = ["dataset", "model", "metric", "method"]
_NUMBERS = ["mean", "ci_low", "ci_high", "n_examples", "n_seeds"]
_STANDING = ["robustness", "depends_on", "weakened_by"]
COLUMNS = [*PLACE, *_NUMBERS, "verdict", *_STANDING, "examples_hash", "model_id"]
_DIGITS = 6
"""With fewer, a page that rounds these figures again would often be off in its last digit."""
_EQUAL = 2e-4
"""Relative to max(1, the mean's size). It allows for a table that was rounded to four digits."""


def results_table(stored: StoredStudy) -> pd.DataFrame:
    """The means of the metrics that judge the methods, each with its verdict against the controls."""
    side = ComparedStudy(stored, "")
    means = side.means.query("variant == 'main'").dropna(subset="mean")
    means = means.loc[[side.metric(row.dataset, row.metric).can_lead for row in means.itertuples()]]
    standing = side.table("robustness", [*PLACE, "about", *_STANDING]).query("about == 'verdict'")
    for other in (side.verdicts, standing):
        means = means.merge(other.astype(object), "left", PLACE)
    # A spreadsheet would take a bare hash such as 12345e67 for a number.
    hashes = {name: "x" + sha256_json(sorted(side.contents(name)))[:8] for name in side.names("dataset")}
    # Without the owner or the folders, so that a local copy of a model counts as that model.
    ids = {name: Path(model["id"]).name for name, model in side.config["models"].items()}
    means = means.assign(examples_hash=means["dataset"].map(hashes), model_id=means["model"].map(ids))
    # `holds_for` is for the reader. It follows from the config, and the tables of earlier releases lack it.
    return means.reindex(columns=[*COLUMNS, "holds_for"]).round(_DIGITS)


def read_table(path: Path) -> pd.DataFrame:
    remedy = "Write the table with `attriflow export --output FILE.csv`."
    try:
        rows = [_checked(row) for row in read_rows(path, COLUMNS)]
    except AttriflowError as error:
        raise AttriflowError(f"{error} {remedy}") from None
    table = pd.DataFrame(rows, columns=COLUMNS)
    if table.empty or table.duplicated(PLACE).any():
        raise AttriflowError(f"{path} must have one row for each mean. {remedy}")
    return table.astype(dict.fromkeys(_NUMBERS, float))


def _checked(row: Row) -> dict[str, str | float | None]:
    cells = {name: _cell(row, name) for name in COLUMNS}
    mean, low, high = np.array([cells[name] for name in _NUMBERS[:3]], float)
    if not np.isfinite(mean) or mean < low or mean > high:
        raise AttriflowError(f"{row.place}: the mean is missing, or lies outside its own interval.")
    return cells


def _cell(row: Row, column: str) -> str | float | None:
    text = row.text(column).strip()
    if column not in _NUMBERS:
        return unguarded(text) or None
    try:
        return float(text.replace(",", ".") or "nan")  # A spreadsheet may have saved it with decimal commas.
    except ValueError:
        raise AttriflowError(f"{row.place}: '{column}' holds {text[:40]!r}, which is no number.") from None


class Agreement(NamedTuple):
    differences: dict[str, list[str]]
    """Lines, by the kind of difference."""
    outcome: str
    agrees: bool = False
    """False also where the two agree only in part."""
    has_other_means: bool = False


def agreement(a: pd.DataFrame, b: pd.DataFrame) -> Agreement:
    """Without the examples' values, only the intervals can be compared."""
    rows = a.merge(b, on=PLACE, suffixes=("_a", "_b"))
    if rows.empty:
        return Agreement({}, "No numbers can be compared, since the two have no mean in common.")
    are_controls = rows[["verdict_a", "verdict_b"]].isna().all(axis=None)
    if are_controls and pd.concat([a, b])["verdict"].notna().any():
        return Agreement({}, "No findings can be compared, since the two have only controls in common.")
    is_equal = (rows["mean_a"] - rows["mean_b"]).abs() <= _EQUAL * np.maximum(1, rows["mean_a"].abs())
    (low_a, high_a), (low_b, high_b) = (
        [rows[f"{end}_{side}"].fillna(rows[f"mean_{side}"]) for end in ("ci_low", "ci_high")] for side in "ab"
    )
    is_apart = ~is_equal & ((low_a > high_b) | (low_b > high_a))
    other_examples, other_models = _others(rows, "dataset", "examples_hash"), _others(rows, "model", "model_id")
    verdict_a, verdict_b = (_verdicts(rows, side) for side in "ab")
    changed = rows[verdict_a != verdict_b]
    is_reversed = rows[["verdict_a", "verdict_b"]].apply(set, axis="columns") == {"beats", "worse"}
    parts = {
        "Other examples": other_examples,
        "Other models": other_models,
        "Only in A": _places(a, without=b),
        "Only in B": _places(b, without=a),
        "Intervals that do not overlap": list(_changes(rows[is_apart])),
        "Verdicts against the controls": [
            f"{_place(row)}: {verdict_a[at]} -> {verdict_b[at]}" for at, row in changed.iterrows()
        ],
        "Changed, with intervals that overlap": list(_changes(rows[~is_equal & ~is_apart])),
    }
    faults = {
        "they rest on other examples": other_examples,
        "they explain other models": other_models,
        "they have other numbers of seeds": rows["n_seeds_a"].max() != rows["n_seeds_b"].max(),
        f"{is_apart.sum():,} of the {len(rows):,} means are too far apart": is_apart.any(),
        f"{is_reversed.sum():,} of the verdicts are reversed": is_reversed.any(),
        "equal means have other verdicts": is_equal.all() and len(changed) > is_reversed.sum(),
    }
    if reasons := [reason for reason, is_so in faults.items() if is_so]:
        return Agreement(parts, f"The two do not agree: {listed(reasons)}.", has_other_means=not is_equal.all())
    unmatched = len(a) + len(b) - 2 * len(rows)
    agrees = not unmatched and changed.empty
    subject = "The two agree" if agrees else "The two agree only in part"
    differing = f"{(~is_equal).sum():,} of the {len(rows):,} means differ, within their intervals"
    facts = [
        f"all {len(rows):,} means are equal" if is_equal.all() else differing,
        f"{len(changed):,} of the verdicts differ" if len(changed) else "the verdicts are the same",
        *[f"only one side has {unmatched:,} more"] * bool(unmatched),
    ]
    return Agreement(parts, f"{subject}: {'; '.join(facts)}.", agrees, has_other_means=not is_equal.all())


def _others(rows: pd.DataFrame, name: str, identity: str) -> list[str]:
    """The data sets or models that have one name on both sides, but are not the same."""
    named = rows[[name, f"{identity}_a", f"{identity}_b"]].drop_duplicates().astype(object).fillna("")
    return [f"{own}: {old} -> {new}" for own, old, new in named.to_numpy() if old != new]


def _verdicts(rows: pd.DataFrame, side: str) -> pd.Series:
    """Each with how it stands under the alternatives."""
    verdict, standing = (rows[f"{name}_{side}"].astype(object).fillna("") for name in ("verdict", "robustness"))
    return verdict.replace("", "none") + standing.map(lambda own: own and f" ({own})")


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
