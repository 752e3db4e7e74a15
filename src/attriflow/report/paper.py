"""A data set's LaTeX: each model's overview and examples, and a table for each metric."""

from collections.abc import Iterator
from pathlib import Path

from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.methods.registry import CONTROLS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid
from attriflow.report.content import CORRECTIONS, Content, Sample
from attriflow.report.figures import file_name
from attriflow.report.overview import Column, Overview, symbols_in
from attriflow.report.typesetting import ARROWS, HEADER_CHARACTERS, NAME_CHARACTERS
from attriflow.views.latex import breakable, coloured_text, escaped, paragraph, with_needs


def write_latex(
    content: Content, dataset: str, overviews: list[Overview], grids: dict[str, Grid], folder: Path
) -> None:
    files = {}
    for metric, grid in grids.items():
        caption = f"{content.shown(dataset)}: {grid.caption}. Means with 95% intervals.{content.caveats(dataset)}"
        files[file_name(dataset, metric)] = tex.plain_table(grid, breakable(caption), tex.label_of(dataset, metric))
    for one in overviews:
        fault = _fault_sentence(content, dataset, one.model)
        title = breakable(f"{content.shown(one.model)} on {content.shown(dataset)}.{fault}")
        files[file_name(dataset, one.model, "overview")] = _overview_table(
            one, title, content.caveats(dataset, one.model)
        )
    for model in content.models(dataset):
        if samples := [one for one in content.samples if (one.dataset, one.model) == (dataset, model)]:
            files |= {file_name(dataset, model, "examples"): text for text in _examples(content, samples)}
    for name, text in files.items():
        (folder / f"{name}.tex").write_text(text, "utf-8")


def _fault_sentence(content: Content, dataset: str, model: str) -> str:
    fault = content.fault(dataset, model)
    return f" The model is flagged as {fault}, and gives no verdict." if fault else ""


def _overview_table(overview: Overview, title: str, caveats: str) -> str:
    parts, is_wide = tex.in_parts(list(overview.methods.values()), overview.columns)
    over = "seeds and examples" if overview.seeds >= MIN_SEEDS else "examples"
    verdicts = {cell.verdict for column in overview.columns for cell in column.cells.values()}
    marks = [f"${symbol.latex}$~{symbol.meaning}" for symbol in symbols_in(overview.columns)]
    caption = rf"{title} Means with 95\% intervals over {over}, "
    caption += f"from $n$ examples and {overview.seeds} seed{'s' * (overview.seeds != 1)}."
    caption += " The best mean is bold." * any(cell.is_best for one in overview.columns for cell in one.cells.values())
    caption += f" A method marked {'; '.join(marks)}." if marks else ""
    caption += f" {breakable(CORRECTIONS)}" if verdicts & {"beats", "worse"} else ""
    caption += _as_random_sentence(overview) + _alternatives_sentence(overview) + breakable(caveats)
    tabulars = [tex.tabular("l" + "r" * len(part), list(_overview_rows(overview, part))) for part in parts]
    table = tex.floating(tabulars, caption, tex.label_of(overview.dataset, overview.model), is_wide)
    return with_needs(table, "booktabs", "graphicx")


def _as_random_sentence(overview: Overview) -> str:
    counts = {
        name: max(column.cells[method].as_random for column in overview.columns if method in column.cells)
        for method, name in overview.methods.items()
        if any(method in column.cells for column in overview.columns)
    }
    told = ", ".join(f"up to {count} for {breakable(name)}" for name, count in counts.items() if count)
    return rf" $\ddagger$~Where a method has no value it takes the random control's: {told}." if told else ""


def _alternatives_sentence(overview: Overview) -> str:
    if not overview.has_marks:
        return ""
    names = "; ".join(f"({letter})~{breakable(name)}" for name, letter in overview.letters.items())
    return (
        " A verdict holds under the alternatives, but weakens under one whose letter it has, and depends on one whose"
        f" capital it has: {names}. The last row says the same of the best mean, where any alternative applies."
    )


def _overview_rows(overview: Overview, columns: list[Column]) -> Iterator[list[str] | None]:
    """None is a rule."""
    yield [
        "Method",
        *(tex.stacked(one.label, HEADER_CHARACTERS, "r", ARROWS.get(one.direction, "")) for one in columns),
    ]
    for is_control in (False, True):
        if methods := {key: name for key, name in overview.methods.items() if (key in CONTROLS) == is_control}:
            yield None
        for method, name in methods.items():
            yield [
                tex.stacked(name, NAME_CHARACTERS, "l"),
                *(tex.cell_text(one, one.cells.get(method)) for one in columns),
            ]
    yield None
    yield ["$n$", *(escaped(column.examples) for column in columns)]
    if overview.has_marks:
        bests = (column.best_mark for column in columns)
        yield ["Best mean", *(rf"{one.robustness}$^{{\mathrm{{{one.letters}}}}}$" if one else "--" for one in bests)]


def _examples(content: Content, samples: list[Sample]) -> Iterator[str]:
    """Nothing for pictures."""
    fault = _fault_sentence(content, samples[0].dataset, samples[0].model)
    paragraphs = [paragraph(breakable(fault.strip()))] if fault else []
    for sample in samples:
        first = next(iter(sample.explanations.values()))
        if first.words is None:
            return
        about = f"{sample.id}: labelled {sample.label}, predicted {first.target_label}" if sample.label else sample.id
        paragraphs.append("\\medskip\n" + paragraph(rf"\textbf{{{breakable(about)}}}"))
        for method, explanation in sample.explanations.items():
            paragraphs.append(
                paragraph(rf"\textit{{{breakable(content.shown(method))}:}} {coloured_text(explanation)}")
            )
    yield with_needs("".join(paragraphs), "xcolor")
