"""A data set's LaTeX files for a paper: a table for each model and for each metric, and texts coloured by score."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.wording import choice_in_words, plural
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid
from attriflow.report.content import CORRECTIONS, Content, Sample
from attriflow.report.figures import file_name
from attriflow.report.overview import BOLD, Column, Overview, symbols_in
from attriflow.report.typesetting import ARROWS, HEADER_CHARACTERS, NAME_CHARACTERS
from attriflow.views.latex import breakable, coloured_text, escaped, paragraph, with_needs


def latex_path(*name: str) -> str:
    """The path, from the report's page, of the LaTeX table whose file name is made of the parts in `name`."""
    return f"tables/{file_name(*name)}.tex"


def write_latex(
    content: Content, dataset: str, overviews: list[Overview], grids: dict[str, Grid], folder: Path
) -> None:
    """Write a data set's LaTeX files into `folder`. `grids` holds each metric's table, by the metric's name."""
    files = {}
    for metric, grid in grids.items():
        caption = f"{content.shown(dataset)}: {grid.caption}. Means with 95% intervals.{content.caveats(dataset)}"
        files[file_name(dataset, metric)] = tex.plain_table(grid, breakable(caption), tex.table_label(dataset, metric))
    for overview in overviews:
        flag = _flag_sentence(content, dataset, overview.model)
        title = breakable(f"{content.shown(overview.model)} on {content.shown(dataset)}.{flag}")
        files[file_name(dataset, overview.model, "overview")] = _overview_table(
            overview, title, content.caveats(dataset, overview.model)
        )
    for model in content.models(dataset):
        samples = content.model_samples(dataset, model)
        if samples and (examples := _examples_latex(content, samples)):
            files[file_name(dataset, model, "examples")] = examples
    for name, text in files.items():
        (folder / f"{name}.tex").write_text(text, "utf-8")


def _flag_sentence(content: Content, dataset: str, model: str) -> str:
    flag = content.model_flag(dataset, model)
    return f" The model is flagged as {flag}, and gives no verdict." if flag else ""


def _overview_table(overview: Overview, title: str, caveats: str) -> str:
    parts, is_wide = tex.split_columns(list(overview.methods.values()), overview.columns)
    over = "seeds and examples" if overview.seeds >= MIN_SEEDS else "examples"
    cells = [cell for column in overview.columns for cell in column.cells.values()]
    marks = [f"${symbol.latex}$~{symbol.meaning}" for symbol in symbols_in(overview.columns)]
    caption = rf"{title} Means with 95\% intervals over {over}, "
    caption += f"from $n$ examples and {overview.seeds} {plural('seed', overview.seeds)}."
    if any(cell.is_best for cell in cells):
        caption += f" {BOLD}"
    if marks:
        caption += f" A method marked {'; '.join(marks)}."
    if any(cell.verdict in ("beats", "worse") for cell in cells):
        caption += f" {breakable(CORRECTIONS)}"
    caption += _as_random_sentence(overview) + _alternatives_sentence(overview) + breakable(caveats)
    tabulars = [tex.tabular("l" + "r" * len(part), list(_overview_rows(overview, part))) for part in parts]
    table = tex.table_float(tabulars, caption, tex.table_label(overview.dataset, overview.model), is_wide)
    return with_needs(table, "booktabs", "graphicx")


def _as_random_sentence(overview: Overview) -> str:
    """The caption's sentence on the methods whose undefined values were replaced by the random control's, or ""."""
    counts = {
        name: max(column.cells[method].as_random for column in overview.columns if method in column.cells)
        for method, name in overview.methods.items()
        if any(method in column.cells for column in overview.columns)
    }
    phrases = ", ".join(f"up to {count} for {breakable(name)}" for name, count in counts.items() if count)
    return rf" $\ddagger$~Where a method has no value it takes the random control's: {phrases}." if phrases else ""


def _alternatives_sentence(overview: Overview) -> str:
    """The caption's key to the letters that show which changed evaluation settings alter a result, or ""."""
    if not overview.has_marks:
        return ""
    names = "; ".join(f"({letter})~{breakable(choice_in_words(name))}" for name, letter in overview.letters.items())
    return (
        " A verdict holds under the alternatives, but weakens under one whose letter it has, and depends on one whose"
        f" capital it has: {names}. The last row says the same of the best mean, where any alternative applies."
    )


def _overview_rows(overview: Overview, columns: list[Column]) -> Iterator[list[str] | None]:
    """The cells of each LaTeX row, for these columns of the overview. A row of `None` is drawn as a horizontal line."""
    heads = [tex.stacked(column.label, HEADER_CHARACTERS, "r", ARROWS.get(column.direction, "")) for column in columns]
    yield ["Method", *heads]
    for _, methods in groupby(overview.methods, lambda name: name in CONTROLS):
        yield None
        for method in methods:
            cells = [tex.cell_text(column, column.cells.get(method)) for column in columns]
            yield [tex.stacked(overview.methods[method], NAME_CHARACTERS, "l"), *cells]
    yield None
    yield ["$n$", *(escaped(column.examples) for column in columns)]
    yield tex.result_row(columns)
    if overview.has_marks:
        marks = [column.best_mark for column in columns]
        cells = [rf"{mark.robustness}$^{{\mathrm{{{mark.letters}}}}}$" if mark else "--" for mark in marks]
        yield ["Best mean", *cells]


def _examples_latex(content: Content, samples: list[Sample]) -> str | None:
    """The LaTeX of one model's examples, with each method's words coloured by score, or None for pictures."""
    flag = _flag_sentence(content, samples[0].dataset, samples[0].model)
    paragraphs = [paragraph(breakable(flag.strip()))] if flag else []
    for sample in samples:
        first = next(iter(sample.explanations.values()))
        if first.words is None:
            return None
        heading = f"{sample.id}: labelled {sample.label}, predicted {first.target_label}" if sample.label else sample.id
        paragraphs.append("\\medskip\n" + paragraph(rf"\textbf{{{breakable(heading)}}}"))
        for method, explanation in sample.explanations.items():
            paragraphs.append(
                paragraph(rf"\textit{{{breakable(content.shown(method))}:}} {coloured_text(explanation)}")
            )
    return with_needs("".join(paragraphs), "xcolor")
