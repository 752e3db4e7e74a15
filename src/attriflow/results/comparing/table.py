"""The small CSV table of a study's means that `attriflow export` writes, and whether two such tables agree.

The table holds no text of a data set.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from attriflow.analysis.wording import MINUS, listed, with_interval
from attriflow.data.readers.tables import Row, read_rows
from attriflow.errors import AttriflowError
from attriflow.files import sha256_json
from attriflow.results.comparing.matching import ComparedStudy
from attriflow.results.study import StoredStudy
from attriflow.views.spreadsheet import unguarded

PLACE = ["dataset", "model", "metric", "method"]
_NUMBERS = ["mean", "ci_low", "ci_high", "n_examples", "n_seeds"]
_ROBUSTNESS_COLUMNS = ["robustness", "depends_on", "weakened_by"]
COLUMNS = [*PLACE, *_NUMBERS, "verdict", *_ROBUSTNESS_COLUMNS, "examples_hash", "model_id"]
_DIGITS = 6
"""The decimal places in the table. With fewer, a page that rounds them again would often be off in its last digit."""
_TOLERANCE = 2e-4
"""Two means count as equal within this tolerance, times max(1, |mean|). It allows for rounding to four digits."""


def results_table(stored: StoredStudy) -> pd.DataFrame:
    """A study's table of results, with a row for each data set, model, method and metric that can rank methods.

    A row has the mean, its confidence interval, and the verdict: whether the method beats the controls, such as random
    scores.
    """
    study = ComparedStudy(stored, "")
    means = study.means.query("variant == 'main'").dropna(subset="mean")
    means = means.loc[[study.metric(row.dataset, row.metric).can_lead for row in means.itertuples()]]
    robustness = study.table("robustness", [*PLACE, "about", *_ROBUSTNESS_COLUMNS]).query("about == 'verdict'")
    for other in (study.verdicts, robustness):
        means = means.merge(other.astype(object), "left", PLACE)
    # A spreadsheet would take a bare hash such as 12345e67 for a number.
    hashes = {name: "x" + sha256_json(sorted(study.example_hashes(name)))[:8] for name in study.names("dataset")}
    # Without the owner or the folders, so that a local copy of a model counts as that model.
    ids = {name: Path(model["id"]).name for name, model in study.config["models"].items()}
    means = means.assign(examples_hash=means["dataset"].map(hashes), model_id=means["model"].map(ids))
    # `holds_for` is for the reader. It follows from the config, and the tables of earlier releases lack it.
    return means.reindex(columns=[*COLUMNS, "holds_for"]).round(_DIGITS)


def read_table(path: Path) -> pd.DataFrame:
    """Read and check a table of results that `attriflow export` wrote, also after a spreadsheet has saved it."""
    remedy = "Write the table with `attriflow export --output FILE.csv`."
    try:
        rows = [_checked_cells(row) for row in read_rows(path, COLUMNS)]
    except AttriflowError as error:
        raise AttriflowError(f"{error} {remedy}") from None
    table = pd.DataFrame(rows, columns=COLUMNS)
    if table.empty or table.duplicated(PLACE).any():
        raise AttriflowError(f"{path} must have one row for each mean. {remedy}")
    return table.astype(dict.fromkeys(_NUMBERS, float))


def _checked_cells(row: Row) -> dict[str, str | float | None]:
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
    """The outcome of comparing two tables of results."""

    differences: dict[str, list[str]]
    """The lines that describe the differences, under the title of each kind of difference."""
    outcome: str
    """The closing sentence, which says whether the two tables agree."""
    agrees: bool = False
    """Whether the two tables agree fully. False also if they agree only in part."""
    has_other_means: bool = False


def agreement(a: pd.DataFrame, b: pd.DataFrame) -> Agreement:
    """Compare two tables of results. They lack the per-example values, so means agree if their intervals overlap."""
    rows = a.merge(b, on=PLACE, suffixes=("_a", "_b"))
    if rows.empty:
        return Agreement({}, "No numbers can be compared, since the two have no mean in common.")
    are_controls = rows[["verdict_a", "verdict_b"]].isna().all(axis=None)
    if are_controls and pd.concat([a, b])["verdict"].notna().any():
        return Agreement({}, "No findings can be compared, since the two have only controls in common.")
    is_equal = (rows["mean_a"] - rows["mean_b"]).abs() <= _TOLERANCE * np.maximum(1, rows["mean_a"].abs())
    low_a, high_a = _interval(rows, "a")
    low_b, high_b = _interval(rows, "b")
    is_apart = ~is_equal & ((low_a > high_b) | (low_b > high_a))
    other_examples = _same_name_other_content(rows, "dataset", "examples_hash")
    other_models = _same_name_other_content(rows, "model", "model_id")
    verdict_a, verdict_b = (_verdict_texts(rows, side) for side in "ab")
    changed = rows[verdict_a != verdict_b]
    is_reversed = rows[["verdict_a", "verdict_b"]].apply(set, axis="columns") == {"beats", "worse"}
    sections = {
        "Other examples": other_examples,
        "Other models": other_models,
        "Only in A": _rows_only_in(a, b),
        "Only in B": _rows_only_in(b, a),
        "Intervals that do not overlap": list(_mean_lines(rows[is_apart])),
        "Verdicts against the controls": [
            f"{_place(row)}: {verdict_a[index]} -> {verdict_b[index]}" for index, row in changed.iterrows()
        ],
        "Changed, with intervals that overlap": list(_mean_lines(rows[~is_equal & ~is_apart])),
    }
    faults = {
        "they rest on other examples": other_examples,
        "they explain other models": other_models,
        "they have other numbers of seeds": rows["n_seeds_a"].max() != rows["n_seeds_b"].max(),
        f"{is_apart.sum():,} of the {len(rows):,} means are too far apart": is_apart.any(),
        f"{is_reversed.sum():,} of the verdicts are reversed": is_reversed.any(),
        "equal means have other verdicts": is_equal.all() and len(changed) > is_reversed.sum(),
    }
    if reasons := [reason for reason, applies in faults.items() if applies]:
        return Agreement(sections, f"The two do not agree: {listed(reasons)}.", has_other_means=not is_equal.all())
    unmatched = len(a) + len(b) - 2 * len(rows)
    agrees = not unmatched and changed.empty
    subject = "The two agree" if agrees else "The two agree only in part"
    differing = f"{(~is_equal).sum():,} of the {len(rows):,} means differ, within their intervals"
    facts = [
        f"all {len(rows):,} means are equal" if is_equal.all() else differing,
        f"{len(changed):,} of the verdicts differ" if len(changed) else "the verdicts are the same",
    ]
    if unmatched:
        facts.append(f"only one side has {unmatched:,} more")
    return Agreement(sections, f"{subject}: {'; '.join(facts)}.", agrees, has_other_means=not is_equal.all())


def _interval(rows: pd.DataFrame, side: str) -> tuple[pd.Series, pd.Series]:
    """The columns (low, high) of the confidence intervals of `side`, `a` or `b`. A missing end becomes the mean."""
    means = rows[f"mean_{side}"]
    return rows[f"ci_low_{side}"].fillna(means), rows[f"ci_high_{side}"].fillna(means)


def _same_name_other_content(rows: pd.DataFrame, column: str, identity: str) -> list[str]:
    """A line for each data set or model that has the same name in both tables, but other content.

    `column` is `dataset` or `model`. `identity` is the column that tells the content: `examples_hash` or `model_id`.
    """
    named = rows[[column, f"{identity}_a", f"{identity}_b"]].drop_duplicates().astype(object).fillna("")
    return [f"{name}: {old} -> {new}" for name, old, new in named.to_numpy() if old != new]


def _verdict_texts(rows: pd.DataFrame, side: str) -> pd.Series:
    """Each row's test outcome in table `a` or `b` as a text, such as `beats (weakens)`.

    The brackets say what becomes of the outcome when one evaluation setting is changed.
    """
    verdict, robustness = (rows[f"{name}_{side}"].astype(object).fillna("") for name in ("verdict", "robustness"))
    return verdict.replace("", "none") + robustness.map(lambda text: f" ({text})" if text else "")


def _place(row: pd.Series) -> str:
    return ", ".join(map(str, row[PLACE]))


def _rows_only_in(table: pd.DataFrame, other_table: pd.DataFrame) -> list[str]:
    """Name each row of `table` that `other_table` lacks."""
    rows = table.merge(other_table[PLACE], "left", PLACE, indicator=True)
    return [_place(row) for _, row in rows[rows["_merge"] == "left_only"].iterrows()]


def _mean_lines(rows: pd.DataFrame) -> Iterator[str]:
    """A line for each row with its two means and their intervals, the largest change first."""
    for _, row in rows.loc[(rows["mean_a"] - rows["mean_b"]).abs().sort_values(ascending=False).index].iterrows():
        old, new = (with_interval(*(row[f"{name}_{side}"] for name in _NUMBERS[:3])) for side in "ab")
        yield f"{_place(row)}: {old} -> {new}".replace(MINUS, "-")
