"""One model's methods against the headline metrics: the table that opens the report, and goes into a paper."""

from dataclasses import dataclass
from statistics import median

import pandas as pd

from attriflow.analysis.standing import DEPENDS
from attriflow.analysis.tables import ROUNDING, SIGNS
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.methods.registry import CONTROLS
from attriflow.report.content import MINUS, Content
from attriflow.report.robustness import Mark, letters, marks
from attriflow.report.symbols import Symbol, legend, symbol_of


@dataclass
class Cell:
    mean: float
    low: float
    high: float
    verdict: str
    """`beats`, `worse`, `unclear` or `no verdict`; empty for a control."""
    examples: int
    as_random: int
    """How many of its values are the random control's, since it had none."""
    mark: Mark | None
    """How its verdict stands under the alternatives."""
    holds_for: str
    is_best: bool = False

    @property
    def symbol(self) -> Symbol | None:
        return symbol_of(self.verdict, self.holds_for)


@dataclass
class Column:
    label: str
    direction: str
    cells: dict[str, Cell]
    """By method."""
    best_mark: Mark | None
    """How the best mean stands under the alternatives."""

    @property
    def examples(self) -> str:
        least, most = (end(cell.examples for cell in self.cells.values()) for end in (min, max))
        return str(most) if least == most else f"{least}\u2013{most}"

    def shown(self, value: float) -> str:
        """With the same digits throughout the column: two decimals near one, or more for narrow intervals."""
        largest = max(abs(cell.mean) for cell in self.cells.values())
        if largest >= 1e4 or 1e3 * ROUNDING > largest > ROUNDING:
            return f"{value:.1e}".replace("-", MINUS)
        decimals = 0 if largest >= 100 else 1 if largest >= 10 else 3 if largest < 0.1 else 2
        margins = [margin for cell in self.cells.values() if (margin := (cell.high - cell.low) / 2) > ROUNDING]
        decimals += sum(median(margins) < 10 ** -(decimals + more) for more in (0, 1)) if margins else 0
        return f"{value:z.{decimals}f}".replace("-", MINUS)


def symbols_in(columns: list[Column]) -> list[Symbol]:
    return legend(cell.symbol for column in columns for cell in column.cells.values())


@dataclass
class Overview:
    dataset: str
    model: str
    methods: dict[str, str]
    """Each one's display name: the best by the first metric first, and the controls last."""
    columns: list[Column]
    seeds: int
    letters: dict[str, str]
    """Each alternative's."""

    @property
    def has_marks(self) -> bool:
        return any(column.best_mark for column in self.columns)


def overview(content: Content, dataset: str, model: str) -> Overview | None:
    means = content.means(dataset=dataset, model=model)
    metrics = [name for name in content.headline_metrics(dataset) if name in set(means["metric"])]
    if not metrics:
        return None
    columns = [column_of(content, means[means["metric"] == name]) for name in metrics]
    scored = content.summary(dataset, model)
    # A method whose values are all undefined keeps its row, or it would seem not to have run.
    names = [*(name for column in columns for name in column.cells), *scored[scored["metric"].isin(metrics)]["method"]]
    methods = sorted(dict.fromkeys(names), key=CONTROLS.__contains__)
    shown = {name: content.shown(name) for name in methods}
    return Overview(dataset, model, shown, columns, int(means["n_seeds"].max()), letters(content, dataset))


def column_of(content: Content, means: pd.DataFrame) -> Column:
    """For the summary's rows of one data set, model and metric."""
    dataset, model, metric = means[["dataset", "model", "metric"]].iloc[0]
    direction = content.metrics[dataset][metric].direction
    verdicts = content.rows("verdicts", dataset=dataset, model=model, metric=metric).set_index("method")["verdict"]
    of_verdicts, of_winners = (marks(content, dataset, model, metric, about) for about in ("verdict", "winner"))
    cells = {
        row.method: Cell(
            *(row.mean, row.ci_low, row.ci_high),
            verdict=verdicts.get(row.method, ""),
            examples=row.n_examples,
            as_random=row.n_as_random,
            mark=of_verdicts.get(row.method),
            holds_for=row.holds_for,
        )
        for row in means.sort_values("mean", ascending=SIGNS.get(direction, 1) < 0, kind="stable").itertuples()
    }
    # Where no method gets a verdict, none is the best, and neither is a control.
    sound = [cell for cell in cells.values() if cell.verdict != NO_VERDICT]
    for cell in sound if any(cell.verdict for cell in sound) else ():
        cell.is_best = abs(cell.mean - sound[0].mean) <= ROUNDING
    # Of winners that tie, the least steady one speaks for the bold number.
    best_mark = max(of_winners.values(), key=lambda mark: (mark.robustness == DEPENDS, len(mark.letters)), default=None)
    return Column(content.metric_shown(dataset, metric), direction, cells, best_mark)
