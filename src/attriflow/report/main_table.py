"""The report's main table: every method's mean on every data set and model, and its mean rank over them.

Each data set is shown by one metric, its main metric, which `evaluation.lead` can choose.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import listed, plural
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.content import Content
from attriflow.report.overview import BOLD, Column, build_column, symbols_in
from attriflow.report.symbols import AHEAD_OF_OURS, BEHIND_OURS, Symbol
from attriflow.views.latex import breakable, escaped, with_needs

_TITLE_CHARACTERS_PER_COLUMN = 14
_UNSTEADY = "u"
"""The letter that marks a win or a loss which does not survive every change of one evaluation setting."""


@dataclass
class MainTable:
    """The table of every method's mean on every data set and model, from which both HTML and LaTeX are made."""

    groups: dict[str, list[Column]]
    """The columns, one for each model, under a title that names their data set and its metric."""
    methods: dict[str, str]
    """Each method's display name, in the order of the rows: by mean rank, with the controls last."""
    mean_ranks: dict[str, str]
    symbols: list[Symbol]
    """The verdicts' symbols that occur in the table, for its legend."""
    letter_note: str
    """The sentence that explains the letter beside some verdicts, or "" if none has it."""
    note: str

    @property
    def columns(self) -> list[Column]:
        return [column for columns in self.groups.values() for column in columns]


def section(content: Content, tables: Path) -> MainTable | None:
    """Write the table of all methods, data sets and models as `main.tex` in the folder `tables`, and return it.

    If no method has a mean, it writes nothing and returns None.
    """
    rows = content.tables["main_table"].dropna(subset="mean")
    if rows.empty:
        return None
    table = _build_table(content, rows)
    (tables / "main.tex").write_text(_latex(table), "utf-8")
    return table


def _build_table(content: Content, rows: pd.DataFrame) -> MainTable:
    groups: dict[str, list[Column]] = {}
    for dataset in content.datasets():
        for model in content.models(dataset):
            model_rows = rows[(rows["dataset"] == dataset) & (rows["model"] == model)]
            if len(model_rows):
                title = f"{content.shown(dataset)}: {content.metric_shown(dataset, model_rows['metric'].iloc[0])}"
                groups.setdefault(title, []).append(_model_column(content, model_rows))
    # A method whose values are all undefined keeps its row, or it would seem not to have run.
    ranks = content.tables["main_table"].groupby("method")["mean_rank"].first().sort_values(kind="stable")
    methods = {name: content.shown(name) for name in sorted(ranks.index, key=lambda name: name in CONTROLS)}
    mean_ranks = {str(name): "\u2013" if pd.isna(rank) else f"{rank:.1f}" for name, rank in ranks.items()}
    columns = [column for group in groups.values() for column in group]
    ours = content.shown(content.study.our_method or "")
    symbols = [replace(symbol, meaning=symbol.meaning.format(ours=ours)) for symbol in symbols_in(columns)]
    letter_note = ""
    if any(cell.mark for column in columns for cell in column.cells.values()):
        letter_note = f"A mark with {_UNSTEADY} does not hold under every other evaluation choice that was tried."
    return MainTable(groups, methods, mean_ranks, symbols, letter_note, _caption_note(content, rows))


def _model_column(content: Content, rows: pd.DataFrame) -> Column:
    """The column of one model on one data set, from its rows of `main_table.csv`."""
    filters = rows[["dataset", "model", "metric"]].iloc[0].to_dict()
    means = content.means(**filters)
    column = build_column(content, means[means["method"].isin(rows["method"])])
    column.label = content.shown(filters["model"])
    tests_of_ours = content.rows("ours", **filters).set_index("against")
    for method, cell in column.cells.items():
        # The alternatives' letters differ between data sets, so one letter stands for all. With `ours` there is none,
        # since the symbols are then about that method, and the marks about the controls.
        is_unsteady = cell.mark and cell.mark.letters and cell.verdict in ("beats", "worse") and not content.study.ours
        cell.mark = replace(cell.mark, letters=_UNSTEADY) if cell.mark and is_unsteady else None
        if content.study.ours and cell.verdict != NO_VERDICT:
            cell.verdict = {"better": BEHIND_OURS, "worse": AHEAD_OF_OURS}.get(tests_of_ours["verdict"].get(method), "")
            cell.holds_for = tests_of_ours["holds_for"].get(method, cell.holds_for)
    return column


def _caption_note(content: Content, rows: pd.DataFrame) -> str:
    """The sentences under the table, which define its metrics, intervals, tests and ranks."""
    seeds = sorted(set(rows["n_seeds"]))
    if seeds[0] >= MIN_SEEDS:
        over = "seeds and examples"
    elif seeds[-1] >= MIN_SEEDS:
        over = f"examples, and also over seeds for a mean of at least {MIN_SEEDS} seeds"
    else:
        over = "examples"
    measured = rows[["dataset", "metric"]].to_numpy()
    note = "".join(dict.fromkeys(_metric_definition(content, dataset, metric) for dataset, metric in measured))
    counts = f"{' or '.join(map(str, seeds))} {plural('seed', seeds[-1])}"
    note += f"Intervals are over {over} ({'here ' * (seeds[0] < MIN_SEEDS <= seeds[-1])}{counts}), "
    note += "and are widened where most values are equal or skewed. "
    if ours := content.study.our_method:
        note += f"{content.shown(ours)} is tested against each other row, and an unmarked one is not shown to differ. "
    note += "Tests are paired, with Holm's correction at 5% over the whole table. "
    note += "Ranks follow the means, among the methods and controls that have an unflagged value in every column."
    ranks_per_column = rows.groupby(["dataset", "model"], sort=False)["rank"].count()
    unranked = ranks_per_column[ranks_per_column == 0].index
    if ranks_per_column.any() and len(unranked):
        left_out = [f"{content.shown(model)} on {content.shown(dataset)}" for dataset, model in unranked]
        note += f" They leave out {listed(left_out)}, as flagged or an illustration."
    return note + content.caveats()


def _metric_definition(content: Content, dataset: str, metric: str) -> str:
    """A sentence that defines a metric, for the table's caption, or "" if the metric has no description.

    A paper shows the table without the report, and the description may say what the row of random scores means.
    """
    description = content.metrics[dataset][metric].description.rstrip(".")
    return f"{content.metric_shown(dataset, metric)}: {description}. " if description else ""


def _latex(table: MainTable) -> str:
    parts, is_wide = tex.split_columns([f"{name} 10.0" for name in table.methods.values()], table.columns)
    tabulars = [tex.tabular("l" + "r" * (len(part) + 1), list(_latex_rows(table, part))) for part in parts]
    marks = "".join(f" ${symbol.latex}$~{breakable(symbol.meaning)}." for symbol in table.symbols)
    if any(cell.as_random for column in table.columns for cell in column.cells.values()):
        marks += r" $\ddagger$~lacks some values, and takes the random control's there."
    caption = rf"Means with 95\% intervals, from $n$ examples. {BOLD}{marks} {table.letter_note} "
    return with_needs(
        tex.table_float(tabulars, caption + breakable(table.note), "tab:main", is_wide), "booktabs", "graphicx"
    )


def _latex_rows(table: MainTable, columns: list[Column]) -> Iterator[list[str] | None]:
    """The cells of each LaTeX row, for these of the table's columns. A row of `None` is drawn as a horizontal line."""
    titles = {id(column): title for title, group in table.groups.items() for column in group}
    heads = [""]
    rules = ""
    start = 2  # LaTeX counts columns from 1, and the first holds the methods' names.
    for title, neighbours in groupby(columns, lambda column: titles[id(column)]):
        group = list(neighbours)
        head = tex.stacked(title, _TITLE_CHARACTERS_PER_COLUMN * len(group), "c", tex.ARROWS[group[0].direction])
        heads.append(rf"\multicolumn{{{len(group)}}}{{c}}{{{head}}}")
        rules += rf"\cmidrule(lr){{{start}-{start + len(group) - 1}}}"
        start += len(group)
    yield [*heads, ""]
    yield [rules]
    names = (tex.stacked(column.label, tex.HEADER_CHARACTERS, "r") for column in columns)
    yield ["Method", *names, tex.stacked("Mean rank", 4, "r")]
    for _, methods in groupby(table.methods, lambda name: name in CONTROLS):
        yield None
        for method in methods:
            name = tex.stacked(table.methods[method], tex.NAME_CHARACTERS, "l")
            cells = (tex.cell_text(column, column.cells.get(method)) for column in columns)
            yield [name, *cells, escaped(table.mean_ranks[method])]
    yield None
    yield ["$n$", *(escaped(column.examples) for column in columns), ""]
    yield [*tex.result_row(columns), ""]
