"""Reads the tables that we keep of a study in findings/<study>/, and formats them for the pages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.power import MOST_GROWTH
from attriflow.analysis.standing import HOLDS
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.report.csv_files import read_csv
from attriflow.results.comparing.table import PLACE, read_table

FOLDER = Path(__file__).parent
MODELS = {
    "distilgpt2": "DistilGPT-2",
    "gpt2": "GPT-2",
    "gpt_neo": "GPT-Neo-125M",
    "smollm2": "SmolLM2-135M",
    "smollm2_large": "SmolLM2-1.7B",
}
"""The names on the pages of the models that are shown side by side."""
_MARKS = {"beats": "*", "worse": "▽", NO_VERDICT: "†"}
_FEW_SEEDS = "◇"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a header and rows of cells as a Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def with_interval(mean: float, low: float, high: float, digits: int = 2) -> str:
    """Format a mean and its interval as "0.37 [0.26, 0.48]", leaving out whichever is missing."""
    if pd.isna(mean):
        return ""
    return f"{mean:z.{digits}f}" + ("" if pd.isna(low) else f" [{low:z.{digits}f}, {high:z.{digits}f}]")


def size_needed(claim: pd.Series) -> str:
    """Format the size of study that would settle a claim, given its kept row. A settled claim gets an empty string."""
    if claim["verdict"] != "inconclusive":
        return ""
    if pd.isna(claim["examples_needed"]):
        return f"Over {MOST_GROWTH} times our examples"
    seeds = claim["seeds_needed"]
    return f"{claim['examples_needed']:,.0f} examples, {seeds:.0f} seed{'s' if seeds > 1 else ''}"


def mark(row: pd.Series) -> str:
    """Return the symbol for a row's verdict against the controls, in parentheses if an alternative changes it."""
    sign = _FEW_SEEDS if row["verdict"] == "beats" and row["has_few_seeds"] else _MARKS.get(row["verdict"], "")
    return sign if _no_alternative_changes(row) or not sign else f"({sign})"


@dataclass(frozen=True)
class Panel:
    """One plot of a figure: the mean and interval of each method, by one metric."""

    title: str
    axis_label: str
    rows: pd.DataFrame
    """Kept means, one for each method. If there is a column `published`, its values are drawn as crosses."""
    lower_is_better: bool = False


class Kept:
    """The tables that we keep of one study, with the queries that the templates make of them.

    In the methods, `table` names a CSV file of the study's folder. Each further keyword argument is a filter: it names
    a column, and picks the rows that have the given value there, or any value of a given list.
    """

    def __init__(self, study: str) -> None:
        self._folder = FOLDER / study
        means = read_table(self._folder / "means.csv")
        trained = read_csv(self._folder / "models.csv").dropna(subset="accuracy_after")["model"]
        self._means = means.assign(has_few_seeds=means["model"].isin(trained) & (means["n_seeds"] < MIN_SEEDS))

    def rows(self, table: str = "means", **filters: str | list[str]) -> pd.DataFrame:
        """Return the rows of a table that pass the filters.

        Naming a data set, model, metric or method that the table lacks is an error, so that a misspelling cannot pass
        for an empty result.
        """
        all_rows = self._means if table == "means" else read_csv(self._folder / f"{table}.csv")
        rows = all_rows
        for column, values in filters.items():
            values = [values] if isinstance(values, str) else values
            absent = set(values) - set(all_rows[column])
            if absent and column in ("dataset", "model", "metric", "method"):
                raise KeyError(f"{self._folder.name} has no {column} {absent}")
            rows = rows[rows[column].isin(values)]
        return rows

    def count(self, table: str = "means", **filters: str | list[str]) -> int:
        """Count the rows that pass the filters."""
        return len(self.rows(table, **filters))

    def value(self, column: str, table: str = "means", **filters: str) -> object:
        """Return a column's value in the single row that passes the filters."""
        return self.rows(table, **filters)[column].item()

    def mean(self, digits: int = 2, table: str = "means", **filters: str) -> str:
        """Format the mean and interval of the single row that passes the filters."""
        return with_interval(*self.rows(table, **filters)[["mean", "ci_low", "ci_high"]].squeeze(), digits)

    def cell(self, digits: int = 2, **filters: str) -> str:
        """Format the mean, interval and verdict mark of the single row of means that passes the filters."""
        return _cell(self.rows(**filters).squeeze(), digits)

    def alternative_cell(self, digits: int = 2, **filters: str) -> str:
        """Format a method's mean, interval and verdict mark under another baseline, from the table `baselines`."""
        mark_alone = _MARKS.get(str(self.value("verdict", "baselines", **filters)), "")
        return f"{self.mean(digits, 'baselines', **filters)} {mark_alone}".strip()

    def span(self, column: str, table: str = "means", digits: int = 2, **filters: str | list[str]) -> str:
        """Format a column's range as "0.42 to 0.48", or as one number if both ends round to the same."""
        values = self.rows(table, **filters)[column]
        return " to ".join(dict.fromkeys(f"{end:z.{digits}f}" for end in (values.min(), values.max())))

    def percent(self, table: str = "means", **filters: str) -> str:
        """Format the range of the means as "12% to 17%", or as one number if both ends round to the same."""
        means = self.rows(table, **filters)["mean"]
        return " to ".join(dict.fromkeys(f"{end:.0%}" for end in (means.min(), means.max())))

    def panels(self, axis_label: str, **filters: str) -> list[Panel]:
        """Return a figure's panel for each model, with the means that pass the filters."""
        return [Panel(MODELS[str(model)], axis_label, rows) for model, rows in self.rows(**filters).groupby("model")]

    def verdicts(self, table: str = "means", **filters: str | list[str]) -> list[str]:
        """List the distinct verdicts of the rows that pass the filters, such as `["beats", "beats, weakens"]`.

        A verdict that some alternative changes is followed by "weakens" or "depends".
        """
        return sorted({_verdict_with_robustness(row) for _, row in self.rows(table, **filters).iterrows()})

    def claim(self, claim_id: str, **filters: str) -> str:
        """Return the verdict on a paper's claim, in parentheses if an alternative changes it."""
        row = self.rows("claims", claim_id=claim_id, **filters).squeeze()
        return row["verdict"] if _no_alternative_changes(row) else f"({row['verdict']})"

    def has(self, table: str) -> bool:
        """Say whether the study has this table. A table without rows is not kept."""
        return (self._folder / f"{table}.csv").exists()

    def table(self, title: str, by: str, columns: Mapping[str, str], digits: int = 2, **filters: str) -> str:
        """Format a Markdown table of means, with a row for each method and a column for each key of `columns`.

        `columns` maps values of the column `by`, such as metrics, to their headers. `title` heads the methods' column.
        The methods are sorted, highest first, by their mean over the columns whose header has no ↓.
        """
        rows = self.rows(**filters, **{by: list(columns)})
        cells = rows.assign(cell=[_cell(row, digits) for _, row in rows.iterrows()])
        wide = cells.pivot(index="method", columns=by, values="cell").fillna("")
        higher_is_better = rows[["↓" not in columns[value] for value in rows[by]]]
        order = higher_is_better.groupby("method")["mean"].mean().sort_values(ascending=False, kind="stable").index
        return markdown([title, *columns.values()], ([f"`{name}`", *wide.loc[name, list(columns)]] for name in order))

    def largest_gap(self) -> float:
        """Return the largest gap between a figure of ours and the published one, rounded up to three decimals."""
        rows = self.rows("published")
        return math.ceil(1000 * (rows["ours"] - rows["published"]).abs().max()) / 1000

    def beside_published(self, datasets: Mapping[str, str]) -> str:
        """Format a Markdown table of the published figures beside ours. `datasets` maps data sets to their titles."""
        rows = self.rows("published").merge(
            self._means[[*PLACE, "verdict", "robustness", "has_few_seeds"]], "left", PLACE
        )
        columns = {}
        for dataset, title in datasets.items():
            by_method = rows[rows["dataset"] == dataset].set_index("method")
            by_method = by_method.assign(mean=by_method["ours"])
            columns[f"{title}: published"] = by_method["published"].map("{:.3f}".format, "ignore")
            columns[f"{title}: ours"] = by_method.apply(_cell, axis="columns", digits=3)
        wide = pd.DataFrame(columns).fillna("")
        return markdown(["Method", *wide], ([f"`{name}`", *cells] for name, cells in wide.iterrows()))


def _cell(row: pd.Series, digits: int) -> str:
    return f"{with_interval(row['mean'], row['ci_low'], row['ci_high'], digits)} {mark(row)}".strip()


def _verdict_with_robustness(row: pd.Series) -> str:
    return row["verdict"] if _no_alternative_changes(row) else f"{row['verdict']}, {row['robustness']}"


def _no_alternative_changes(row: pd.Series) -> bool:
    return pd.isna(row["robustness"]) or row["robustness"] == HOLDS
