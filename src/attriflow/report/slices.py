"""The report's results within slices of a data set, such as short and long texts, by the data set's main metric."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.tables import MIN_EXAMPLES, ROUNDING
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.analysis.wording import with_interval
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid, Panel
from attriflow.report.content import Content
from attriflow.report.figures import GREY, Figures, file_name, shortened
from attriflow.report.symbols import AHEAD_OF_OURS, BEHIND_OURS, Symbol, legend, symbol_of
from attriflow.views.latex import breakable, escaped, with_needs

_EXPLORATORY = (
    "These results are exploratory. Tests are paired within a slice, with Holm's correction over all slices, apart "
    f"from the main verdicts. A verdict needs {MIN_EXAMPLES} independent examples. No test compares two slices. "
    "A method is clearly best if it is significantly better than every other that gets a verdict."
)
_SEEDS_DIFFER = " An example counts as right or wrong under each seed by itself, so it can be in both slices."
_TITLES = {"correct": "right and wrong predictions", "class": "true class"}
_SLICES_PER_TABLE = 4
_SLICES_PER_FIGURE = 8
_COLOURS = ["#1f5fa8", "#c8641b", "#2a8a57", "#b8323f", "#7b52ab", "#8c6239", "#d061a5", "#1b9aaa", "#8f9414"]
_MARKERS = "osD^v"


@dataclass
class _Column:
    """One slice's results on one model, as a table shows them."""

    name: str
    cells: dict[str, tuple[str, list[Symbol]]]
    """Each method's mean with its interval, and the symbols of its verdicts."""
    size: str
    winner: str
    """The display name of the method that is significantly better than every other, or a dash."""


def panels(content: Content, dataset: str, figures: Figures, tables: Path) -> list[Panel]:
    """A panel for each entry of `evaluation.slices` that applies to the data set, with a figure for each model.

    The panels' tables are also written into the folder `tables` as LaTeX, one file for each model.
    """
    metric = content.main_metric(dataset)
    if metric is None or not content.study.evaluation.slices:
        return []
    by_entry = content.rows("slices", dataset=dataset, metric=metric).groupby("by", sort=False)
    stems: list[str] = []
    for entry, _ in by_entry:
        # The stem is part of a file's name and of a LaTeX label, which must differ between columns.
        stem = "-".join(["slices", *re.findall("[a-z0-9]+", str(entry).lower())])[:60]
        stems.append(f"{stem}-{len(stems) + 1}" if stem in stems else stem)
    return [_panel(content, rows, stem, figures, tables) for stem, (_, rows) in zip(stems, by_entry, strict=True)]


def _panel(content: Content, rows: pd.DataFrame, stem: str, figures: Figures, tables: Path) -> Panel:
    """The panel for `rows`, which are those of `slices.csv` for one data set, metric and entry."""
    dataset, metric, entry = rows.iloc[0][["dataset", "metric", "by"]]
    subject = _TITLES.get(entry, entry.removeprefix("column:"))
    label = f"{content.metric_shown(dataset, metric)} ({content.metrics[dataset][metric].direction} is better)"
    slices = list(rows["slice"].unique())
    grid = Grid("", ["Model", "Method", *slices], [])
    pictures = []
    all_columns = []
    for model in (name for name in content.models(dataset) if name in set(rows["model"])):
        of_model = rows[rows["model"] == model]
        means = of_model[of_model["about"] == "mean"]
        methods = _methods_in_order(content, means)
        columns = [_column(content, str(name), part) for name, part in of_model.groupby("slice", sort=False)]
        all_columns += columns
        grid.rows += _page_rows(content.shown(model), methods, columns, slices)
        axes = _plot(f"{content.shown(model)} by {subject}", means, methods, label)
        note = f"Exploratory. {content.figure_note(dataset, model)}".strip()
        pictures.append(figures.save(axes, dataset, model, stem, note=note))
        title = f"{content.shown(model)} on {content.shown(dataset)}, by {subject}: {label}."
        caption = breakable(f"{title} {_sentences(of_model)}{content.caveats(dataset, model)}")
        latex = _latex(content, methods, columns, caption, tex.table_label(dataset, model, stem))
        (tables / f"{file_name(dataset, model, stem)}.tex").write_text(latex, "utf-8")
    marks = "".join(f" A method marked {symbol.page} {meaning}." for symbol, meaning in _meanings(content, all_columns))
    note = (
        f"{label}. {_sentences(rows)}{marks} Hollow points get no verdict. slices.csv has the other metrics, "
        f"and each pair of methods.{content.caveats(dataset)}"
    )
    return Panel(f"By {subject} (exploratory)", note, pictures, grid)


def _sentences(rows: pd.DataFrame) -> str:
    seeds = rows["n_seeds"].max()
    over = "seeds and examples" if seeds >= MIN_SEEDS else "examples"
    seeds_differ = _SEEDS_DIFFER if seeds > 1 and rows["by"].iloc[0] == "correct" else ""
    return f"Means with 95% intervals over {over}. {_EXPLORATORY}{seeds_differ}"


def _methods_in_order(content: Content, means: pd.DataFrame) -> dict[str, str]:
    """The display name of each method, in the config's order with the controls last."""
    labels = [choice.label for choice in content.study.methods if choice.label in set(means["method"])]
    return {method: content.shown(method) for method in sorted(labels, key=lambda method: method in CONTROLS)}


def _column(content: Content, name: str, rows: pd.DataFrame) -> _Column:
    """The column for `rows`, which are those of `slices.csv` for one model, metric and slice."""
    means, pairs = rows[rows["about"] == "mean"], rows[rows["about"] == "pair"]
    # The file has each pair once. Here it is looked up from either side.
    outcomes = {(row.method, row.against): (row.verdict, row.holds_for) for row in pairs.itertuples()}
    opposite = {"better": "worse", "worse": "better"}
    outcomes |= {(b, a): (opposite.get(verdict, verdict), reach) for (a, b), (verdict, reach) in outcomes.items()}
    cells = {}
    for row in means.itertuples():
        symbols = [symbol_of(row.verdict, row.holds_for)]
        verdict, reach = outcomes.get((row.method, content.study.our_method), ("", ""))
        if row.method not in CONTROLS:
            symbols.append(symbol_of({"better": AHEAD_OF_OURS, "worse": BEHIND_OURS}.get(verdict, ""), reach))
        ends = [0 if abs(end) <= ROUNDING else end for end in (row.mean, row.ci_low, row.ci_high)]
        cells[row.method] = with_interval(*ends), list(filter(None, symbols))
    winner = "\u2013"
    for method in cells:
        verdicts = {verdict for (first, _), (verdict, _) in outcomes.items() if first == method}
        if verdicts - {NO_VERDICT} == {"better"}:
            winner = content.shown(method)
    examples, clusters = means["n_examples"].max(), means["n_clusters"].max()
    return _Column(name, cells, f"{examples:,}" + (f" in {clusters:,} clusters" if clusters < examples else ""), winner)


def _meanings(content: Content, columns: list[_Column]) -> Iterator[tuple[Symbol, str]]:
    """Each symbol that these columns use, with what it says of a method."""
    for symbol in legend(symbol for column in columns for _, symbols in column.cells.values() for symbol in symbols):
        if symbol == symbol_of(NO_VERDICT, ""):
            yield symbol, "gets no verdict, since the slice has too few examples or the study's checks flag it"
        else:
            yield symbol, symbol.meaning.format(ours=content.shown(content.study.our_method or ""))


def _page_rows(model: str, methods: dict[str, str], columns: list[_Column], slices: list[str]) -> list[list[str]]:
    """One model's rows of the HTML table, whose columns are `slices`."""
    by_name = {column.name: column for column in columns}
    shown = [by_name.get(name, _Column(name, {}, "0", "\u2013")) for name in slices]
    rows = []
    for method, name in methods.items():
        cells = (column.cells.get(method, ("\u2013", [])) for column in shown)
        rows.append([name, *(" ".join([text, *(symbol.page for symbol in symbols)]) for text, symbols in cells)])
    rows.append(["Examples", *(column.size for column in shown)])
    rows.append(["Clearly best", *(column.winner for column in shown)])
    return [["" if position else model, *row] for position, row in enumerate(rows)]


def _latex(content: Content, methods: dict[str, str], columns: list[_Column], caption: str, label: str) -> str:
    """One model's LaTeX table. Slices that do not fit beside the others go on in a further float."""
    floats = []
    for number, start in enumerate(range(0, len(columns), _SLICES_PER_TABLE), 1):
        part = columns[start : start + _SLICES_PER_TABLE]
        marks = "".join(
            f" A method marked ${symbol.latex}$~{breakable(meaning)}." for symbol, meaning in _meanings(content, part)
        )
        body = tex.tabular("l" * (len(part) + 1), list(_latex_rows(methods, part)))
        floats.append(tex.table_float([body], caption + marks, f"{label}:{number}" if start else label, len(part) > 2))
    return with_needs("".join(floats), "booktabs", "graphicx")


def _latex_rows(methods: dict[str, str], columns: list[_Column]) -> Iterator[list[str] | None]:
    """The cells of each LaTeX row. A row of `None` is drawn as a horizontal line."""

    def wrapped(text: str) -> str:
        return tex.stacked(shortened(text, 60), 20, "l")

    yield ["Method", *(wrapped(column.name) for column in columns)]
    yield None
    for method, name in methods.items():
        cells = [
            f"{{{escaped(text)}}}$^{{{' '.join(symbol.latex for symbol in symbols)}}}$"
            for text, symbols in (column.cells[method] for column in columns)
        ]
        yield [tex.stacked(name, tex.NAME_CHARACTERS, "l"), *cells]
    yield None
    yield ["Examples", *(column.size for column in columns)]
    yield ["Clearly best", *(wrapped(column.winner) for column in columns)]


def _plot(title: str, means: pd.DataFrame, methods: dict[str, str], label: str) -> Axes:
    """Plot a band for each slice, which holds each method's mean and interval. Controls are grey."""
    sizes = means.groupby("slice", sort=False)["n_examples"].max()
    shown = sizes[sizes.index.isin(sizes.nlargest(_SLICES_PER_FIGURE).index)]
    band_inches = max(0.075 * len(methods) + 0.1, 0.4)
    legend_inches = 0.1 + 0.17 * math.ceil(len(methods) / 2)
    height = 0.85 + legend_inches + band_inches * len(shown)
    above_legend = (0, legend_inches / height, 1, 1 - legend_inches / height)
    figure = Figure((4.2, height), layout=ConstrainedLayoutEngine(rect=above_legend))
    axes = figure.add_subplot()
    offsets = ((np.arange(len(methods)) + 0.5) / len(methods) - 0.5) * 0.85
    for position, (method, name) in enumerate(methods.items()):
        rows = means[means["method"] == method].set_index("slice").reindex(shown.index)
        colour = GREY if method in CONTROLS else _COLOURS[position % len(_COLOURS)]
        y, marker = np.arange(len(shown)) + offsets[position], _MARKERS[position % len(_MARKERS)]
        axes.hlines(y, rows["ci_low"], rows["ci_high"], color=colour, linewidth=1.1)
        faces = np.where(rows["flag"].isna(), colour, "white")
        axes.scatter(rows["mean"], y, c=faces, edgecolors=colour, marker=marker, s=13, linewidths=0.8, zorder=3)
        axes.plot([], [], marker, color=colour, markersize=4, label=shortened(name, 28))
    for band in range(1, len(shown), 2):
        axes.axhspan(band - 0.5, band + 0.5, color="#f3f4f6", linewidth=0, zorder=0)
    axes.set_yticks(range(len(shown)), [f"{shortened(str(name), 20)}\nn = {size:,}" for name, size in shown.items()])
    axes.set(ylim=(len(shown) - 0.5, -0.5), xlabel=shortened(label, 48))
    if len(shown) < len(sizes):
        axes.set_ylabel(f"the {len(shown)} largest of {len(sizes)} slices")
    axes.grid(axis="y", visible=False)
    axes.locator_params(axis="x", nbins=5)
    figure.suptitle(shortened(title, 54), x=0.02, horizontalalignment="left", size=10)
    # Without its own anchor, the legend would move down onto the note that is added on saving.
    figure.legend(loc="lower center", ncols=2, bbox_to_anchor=(0, 0, 1, 1))
    return axes
