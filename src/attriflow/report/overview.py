"""A model's overview: a table of all methods by the principal metrics, for the report and for a paper.

`main_table.py` builds its table from the same `Cell` and `Column`.
"""

from dataclasses import dataclass
from statistics import median

import pandas as pd

from attriflow.analysis.conclusions import Conclusion
from attriflow.analysis.tables import ROUNDING
from attriflow.analysis.wording import MINUS
from attriflow.methods.registry import CONTROLS
from attriflow.report.content import Content
from attriflow.report.robustness import Mark, alternative_letters, first_place_mark, verdict_marks
from attriflow.report.symbols import Symbol, legend, symbol_of

BOLD = "Bold marks the best mean, and any method within noise of it that beats the controls."
"""The sentence that explains the bold numbers, for the notes under the tables."""


@dataclass
class Cell:
    """One entry of a results table: a method's mean by one metric, with its 95% interval and its test's outcome."""

    mean: float
    low: float
    high: float
    verdict: str
    """The outcome of the test against the controls, such as random scores: `beats`, `worse`, `unclear` or `no verdict`.
    It is empty for a control. `main_table.py` may put the outcome against the user's own method in its place."""
    examples: int
    as_random: int
    """How many of the method's values were undefined, and were replaced by the random control's."""
    mark: Mark | None
    """Whether the verdict survives changing one evaluation setting at a time, or None if that was not tested."""
    holds_for: str
    """How widely the verdict holds: for "this model", "these trained models only" or "any training seed"."""
    is_best: bool = False
    """Whether the mean is printed in bold, as `BOLD` explains."""

    @property
    def symbol(self) -> Symbol | None:
        return symbol_of(self.verdict, self.holds_for)


@dataclass
class Column:
    """A table's column: all methods' means by one metric, for one model on one data set."""

    label: str
    direction: str
    cells: dict[str, Cell]
    """Each method's cell, by the method's name in the results."""
    best_mark: Mark | None
    """Whether the method with the best mean stays the best when one evaluation setting changes, or None if that was not
    tested."""
    result: str = ""
    """How the comparison of the methods ends, such as "Too close to call"."""

    @property
    def examples(self) -> str:
        """The number of examples behind the column's means, as text. It is a range if the methods differ in it."""
        counts = [cell.examples for cell in self.cells.values()]
        least, most = min(counts), max(counts)
        return str(most) if least == most else f"{least}\u2013{most}"

    def shown(self, value: float) -> str:
        """A number as text, with the same number of decimals throughout the column.

        Means near 1 get two decimals. Smaller means and narrow intervals get more, and larger means fewer. Very large
        and very small means get an exponent.
        """
        largest = max(abs(cell.mean) for cell in self.cells.values())
        if largest >= 1e4 or 1e3 * ROUNDING > largest > ROUNDING:
            return f"{value:.1e}".replace("-", MINUS)
        if largest >= 100:
            decimals = 0
        elif largest >= 10:
            decimals = 1
        elif largest < 0.1:
            decimals = 3
        else:
            decimals = 2
        half_widths = [(cell.high - cell.low) / 2 for cell in self.cells.values()]
        half_widths = [half_width for half_width in half_widths if half_width > ROUNDING]
        if half_widths and median(half_widths) < 10**-decimals:
            decimals += 2 if median(half_widths) < 10 ** -(decimals + 1) else 1
        return f"{value:z.{decimals}f}".replace("-", MINUS)


def symbols_in(columns: list[Column]) -> list[Symbol]:
    """The verdicts' symbols that occur in these columns, in the order of a legend."""
    return legend(cell.symbol for column in columns for cell in column.cells.values())


@dataclass
class Overview:
    """The table of one model on one data set, with a row for each method and a column for each principal metric."""

    dataset: str
    model: str
    methods: dict[str, str]
    """Each method's display name, by its name in the results and in the order of the rows. That runs from best to worst
    in the first column, with the controls, such as random scores, last."""
    columns: list[Column]
    seeds: int
    letters: dict[str, str]
    """The letter by which the table refers to each changed evaluation setting, by its name, such as
    `rank_by: magnitude`."""

    @property
    def has_marks(self) -> bool:
        """Whether any column says if its best method stays the best when an evaluation setting changes."""
        return any(column.best_mark for column in self.columns)


def build_overview(content: Content, dataset: str, model: str) -> Overview | None:
    """One model's table of all methods by the metrics that get a figure, or None if none of those has a value."""
    means = content.means(dataset=dataset, model=model)
    metrics = [name for name in content.headline_metrics(dataset) if name in set(means["metric"])]
    if not metrics:
        return None
    columns = [build_column(content, means[means["metric"] == name]) for name in metrics]
    scored = content.summary(dataset, model)
    # A method whose values are all undefined keeps its row, or it would seem not to have run.
    names = [*(name for column in columns for name in column.cells), *scored[scored["metric"].isin(metrics)]["method"]]
    methods = sorted(dict.fromkeys(names), key=lambda name: name in CONTROLS)
    shown = {name: content.shown(name) for name in methods}
    return Overview(dataset, model, shown, columns, int(means["n_seeds"].max()), alternative_letters(content, dataset))


def build_column(content: Content, means: pd.DataFrame) -> Column:
    """A results table's column, from the rows of `summary.csv` for one data set, model and metric."""
    dataset, model, metric = means[["dataset", "model", "metric"]].iloc[0]
    direction = content.metrics[dataset][metric].direction
    verdicts = content.rows("verdicts", dataset=dataset, model=model, metric=metric).set_index("method")["verdict"]
    marks = verdict_marks(content, dataset, model, metric)
    conclusion = content.conclusion(dataset, model, metric)
    bold = _at_the_top(conclusion)
    means = content.best_first(means, direction)
    cells = {
        row.method: Cell(
            mean=row.mean,
            low=row.ci_low,
            high=row.ci_high,
            verdict=verdicts.get(row.method, ""),
            examples=row.n_examples,
            as_random=row.n_as_random,
            mark=marks.get(row.method),
            holds_for=row.holds_for,
            is_best=row.method in bold and not row.has_fewer_seeds,
        )
        for row in means.itertuples()
    }
    best_mark = first_place_mark(conclusion, alternative_letters(content, dataset))
    return Column(content.metric_shown(dataset, metric), direction, cells, best_mark, conclusion.result)


def _at_the_top(conclusion: Conclusion) -> list[str]:
    """The method or control with the best mean, and the methods within noise of it that beat the controls."""
    if conclusion.control_on_top:
        return [conclusion.control_on_top]
    return [*conclusion.best, *(name for name in conclusion.within_noise if conclusion.verdicts.get(name) == "beats")]
