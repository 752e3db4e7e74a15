"""A paper's main table: the methods against all data sets and models, with a mean rank."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.content import Content, listed
from attriflow.report.overview import Column, column_of, symbols_in
from attriflow.report.symbols import AHEAD_OF_OURS, BEHIND_OURS, Symbol
from attriflow.views.latex import breakable, escaped, with_needs

_TITLE_CHARACTERS_A_COLUMN = 14
_UNSTEADY = "u"


@dataclass
class MainTable:
    groups: dict[str, list[Column]]
    """For each data set and its metric, a column for each model."""
    methods: dict[str, str]
    """Each one's display name: by mean rank, with the controls last."""
    mean_ranks: dict[str, str]
    symbols: list[Symbol]
    """Those that occur."""
    note: str

    @property
    def columns(self) -> list[Column]:
        return [column for columns in self.groups.values() for column in columns]


def section(content: Content, tables: Path) -> MainTable | None:
    """Write its LaTeX. The page shows it only where it says more than the one model's overview."""
    rows = content.tables["main_table"].dropna(subset="mean")
    if rows.empty:
        return None
    table = _gather(content, rows)
    (tables / "main.tex").write_text(_latex(table), "utf-8")
    return table if len(table.columns) > 1 or content.study.ours else None


def _gather(content: Content, rows: pd.DataFrame) -> MainTable:
    groups: dict[str, list[Column]] = {}
    for dataset in content.datasets():
        for model in content.models(dataset):
            if len(own := rows[(rows["dataset"] == dataset) & (rows["model"] == model)]):
                title = f"{content.shown(dataset)}: {content.metric_shown(dataset, own['metric'].iloc[0])}"
                groups.setdefault(title, []).append(_column(content, own))
    # A method whose values are all undefined keeps its row, or it would seem not to have run.
    ranks = content.tables["main_table"].groupby("method")["mean_rank"].first().sort_values(kind="stable")
    methods = {name: content.shown(name) for name in sorted(ranks.index, key=CONTROLS.__contains__)}
    mean_ranks = {str(name): "\u2013" if pd.isna(rank) else f"{rank:.1f}" for name, rank in ranks.items()}
    columns = [column for of_dataset in groups.values() for column in of_dataset]
    ours = content.shown(content.study.own_method or "")
    symbols = [replace(symbol, meaning=symbol.meaning.format(ours=ours)) for symbol in symbols_in(columns)]
    has_marks = any(cell.mark for column in columns for cell in column.cells.values())
    unsteady = f"A verdict with {_UNSTEADY} does not hold under every alternative evaluation. " * has_marks
    return MainTable(groups, methods, mean_ranks, symbols, unsteady + _note(content, rows))


def _column(content: Content, rows: pd.DataFrame) -> Column:
    at = rows[["dataset", "model", "metric"]].iloc[0].to_dict()
    means = content.means(**at)
    column = column_of(content, means[means["method"].isin(rows["method"])])
    column.label = content.shown(at["model"])
    of_ours = content.rows("ours", **at).set_index("against")["verdict"]
    for method, cell in column.cells.items():
        # Each data set has its own letters, and with `ours` the marks are not about the controls.
        is_unsteady = cell.mark and cell.mark.letters and cell.verdict in ("beats", "worse") and not content.study.ours
        cell.mark = replace(cell.mark, letters=_UNSTEADY) if cell.mark and is_unsteady else None
        if content.study.ours and cell.verdict != NO_VERDICT:
            cell.verdict = {"better": BEHIND_OURS, "worse": AHEAD_OF_OURS}.get(of_ours.get(method), "")
    return column


def _note(content: Content, rows: pd.DataFrame) -> str:
    seeds = sorted(set(rows["n_seeds"]))
    over = "seeds and examples" if seeds[0] >= MIN_SEEDS else "examples"
    over += f", and over seeds too where there are {MIN_SEEDS}" if seeds[0] < MIN_SEEDS <= seeds[-1] else ""
    measured = rows[["dataset", "metric"]].to_numpy()
    note = "".join(dict.fromkeys(_defined(content, dataset, metric) for dataset, metric in measured))
    note += f"Intervals are over {over} ({' or '.join(map(str, seeds))} seed{'s' * (seeds != [1])}), "
    note += "and are widened where most values are equal or skewed. "
    if ours := content.study.own_method:
        note += f"{content.shown(ours)} is tested against each other row, and an unmarked one is not shown to differ. "
    note += "Tests are paired, with Holm's correction at 5% over the whole table. "
    note += "Ranks follow the means, among the methods and controls that have an unflagged value in every column."
    columns = rows.groupby(["dataset", "model"], sort=False)["rank"].count()
    if columns.any() and (
        left_out := [f"{content.shown(m)} on {content.shown(d)}" for d, m in columns[columns == 0].index]
    ):
        note += f" They leave out {listed(left_out)}, as flagged or an illustration."
    return note + content.caveats()


def _defined(content: Content, dataset: str, metric: str) -> str:
    """The table will stand alone, and a metric may give its control a meaning of its own."""
    description = content.metrics[dataset][metric].description.rstrip(".")
    return f"{content.metric_shown(dataset, metric)}: {description}. " if description else ""


def _latex(table: MainTable) -> str:
    parts, is_wide = tex.in_parts([f"{name} 10.0" for name in table.methods.values()], table.columns)
    tabulars = [tex.tabular("l" + "r" * (len(part) + 1), list(_rows(table, part))) for part in parts]
    marks = "".join(f" ${symbol.latex}$~{breakable(symbol.meaning)}." for symbol in table.symbols)
    if any(cell.as_random for column in table.columns for cell in column.cells.values()):
        marks += r" $\ddagger$~lacks some values, and takes the random control's there."
    caption = rf"Means with 95\% intervals, from $n$ examples, and the best in bold.{marks} "
    return with_needs(
        tex.floating(tabulars, caption + breakable(table.note), "tab:main", is_wide), "booktabs", "graphicx"
    )


def _rows(table: MainTable, columns: list[Column]) -> Iterator[list[str] | None]:
    """None is a rule."""
    titles = {id(column): title for title, own in table.groups.items() for column in own}
    heads, rules, start = [""], "", 2
    for title, group in groupby(columns, lambda column: titles[id(column)]):
        own = list(group)
        head = tex.stacked(title, _TITLE_CHARACTERS_A_COLUMN * len(own), "c", tex.ARROWS[own[0].direction])
        heads.append(rf"\multicolumn{{{len(own)}}}{{c}}{{{head}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + len(own) - 1}}}"
        start += len(own)
    yield from ([*heads, ""], [rules])
    names = (tex.stacked(column.label, tex.HEADER_CHARACTERS, "r") for column in columns)
    yield ["Method", *names, tex.stacked("Mean rank", 4, "r")]
    for _, methods in groupby(table.methods, CONTROLS.__contains__):
        yield None
        for method in methods:
            name = tex.stacked(table.methods[method], tex.NAME_CHARACTERS, "l")
            cells = (tex.cell_text(column, column.cells.get(method)) for column in columns)
            yield [name, *cells, escaped(table.mean_ranks[method])]
    yield from (None, ["$n$", *(escaped(column.examples) for column in columns), ""])
