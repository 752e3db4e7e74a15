"""One study's kept results, and the tables that the pages show of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.standing import HOLDS
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.report.exports import read_csv
from attriflow.results.comparing.table import PLACE, read_table

FOLDER = Path(__file__).parent
_MARKS = {"beats": "*", "worse": "▽", NO_VERDICT: "†"}
_FEW_SEEDS = "◇"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def with_interval(mean: float, low: float, high: float, digits: int = 2) -> str:
    if pd.isna(mean):
        return ""
    return f"{mean:z.{digits}f}" + ("" if pd.isna(low) else f" [{low:z.{digits}f}, {high:z.{digits}f}]")


def mark(row: pd.Series) -> str:
    """The verdict against the controls, in brackets unless it holds under every alternative."""
    sign = _FEW_SEEDS if row["verdict"] == "beats" and row["has_few_seeds"] else _MARKS.get(row["verdict"], "")
    return sign if _is_steady(row) or not sign else f"({sign})"


class Kept:
    """A keyword argument of its methods picks the rows with that value, or with one of a list."""

    def __init__(self, study: str) -> None:
        self._folder = FOLDER / study
        means = read_table(self._folder / "means.csv")
        trained = read_csv(self._folder / "models.csv").dropna(subset="accuracy_after")["model"]
        self._means = means.assign(has_few_seeds=means["model"].isin(trained) & (means["n_seeds"] < MIN_SEEDS))

    def rows(self, table: str = "means", **wanted: str | list[str]) -> pd.DataFrame:
        """A name that the table lacks is an error, so that a misspelling cannot count as no rows."""
        rows = whole = self._means if table == "means" else read_csv(self._folder / f"{table}.csv")
        for column, values in wanted.items():
            values = [values] if isinstance(values, str) else values
            if column in ("dataset", "model", "metric", "method") and (absent := set(values) - set(whole[column])):
                raise KeyError(f"{self._folder.name} has no {column} {absent}")
            rows = rows[rows[column].isin(values)]
        return rows

    def count(self, table: str = "means", **wanted: str | list[str]) -> int:
        return len(self.rows(table, **wanted))

    def value(self, column: str, table: str = "means", **wanted: str) -> object:
        return self.rows(table, **wanted)[column].item()

    def mean(self, digits: int = 2, table: str = "means", **wanted: str) -> str:
        """One figure, with its interval."""
        return with_interval(*self.rows(table, **wanted)[["mean", "ci_low", "ci_high"]].squeeze(), digits)

    def span(self, column: str, table: str = "means", digits: int = 2, **wanted: str | list[str]) -> str:
        values = self.rows(table, **wanted)[column]
        return " to ".join(dict.fromkeys(f"{end:z.{digits}f}" for end in (values.min(), values.max())))

    def verdicts(self, table: str = "means", **wanted: str | list[str]) -> list[str]:
        """Those that occur, each with how it stands unless it holds: `["beats", "beats, weakens"]`."""
        return sorted({_standing(row) for _, row in self.rows(table, **wanted).iterrows()})

    def claim(self, claim_id: str, **wanted: str) -> str:
        """Its verdict, in brackets unless that holds under every alternative."""
        row = self.rows("claims", claim_id=claim_id, **wanted).squeeze()
        return row["verdict"] if _is_steady(row) else f"({row['verdict']})"

    def has(self, table: str) -> bool:
        return (self._folder / f"{table}.csv").exists()

    def table(self, title: str, by: str, columns: Mapping[str, str], digits: int = 2, **wanted: str) -> str:
        """`columns` gives values of `by` their headers. Methods are in the order of their mean over those without ↓."""
        rows = self.rows(**wanted, **{by: list(columns)})
        cells = rows.assign(cell=[_cell(row, digits) for _, row in rows.iterrows()])
        wide = cells.pivot(index="method", columns=by, values="cell").fillna("")
        rising = rows[["↓" not in columns[value] for value in rows[by]]]
        order = rising.groupby("method")["mean"].mean().sort_values(ascending=False, kind="stable").index
        return markdown([title, *columns.values()], ([f"`{name}`", *wide.loc[name, list(columns)]] for name in order))

    def largest_gap(self) -> float:
        """Between our figure and the published one, rounded up to three digits."""
        rows = self.rows("published")
        return math.ceil(1000 * (rows["ours"] - rows["published"]).abs().max()) / 1000

    def beside_published(self, datasets: Mapping[str, str]) -> str:
        """For each data set, the published figure and ours."""
        rows = self.rows("published").merge(
            self._means[[*PLACE, "verdict", "robustness", "has_few_seeds"]], "left", PLACE
        )
        columns = {}
        for dataset, title in datasets.items():
            own = rows[rows["dataset"] == dataset].set_index("method").assign(mean=lambda own: own["ours"])
            columns[f"{title}: published"] = own["published"].map("{:.3f}".format, "ignore")
            columns[f"{title}: ours"] = own.apply(_cell, axis="columns", digits=3)
        wide = pd.DataFrame(columns).fillna("")
        return markdown(["Method", *wide], ([f"`{name}`", *cells] for name, cells in wide.iterrows()))


def _cell(row: pd.Series, digits: int) -> str:
    return f"{with_interval(row['mean'], row['ci_low'], row['ci_high'], digits)} {mark(row)}".strip()


def _standing(row: pd.Series) -> str:
    return row["verdict"] if _is_steady(row) else f"{row['verdict']}, {row['robustness']}"


def _is_steady(row: pd.Series) -> bool:
    return pd.isna(row["robustness"]) or row["robustness"] == HOLDS
