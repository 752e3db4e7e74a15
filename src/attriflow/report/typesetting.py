"""The parts of a LaTeX table that fits a column of an ACL paper, or both columns if it must.

A table takes one column of an ACL paper if it fits, and else both. Metrics that do not fit even there go on below.
Widths are estimated, so a table that is still too wide is scaled down. In a label, any run of characters other than
letters and digits becomes a hyphen.
"""

import re
import textwrap

import numpy as np

from attriflow.report.blocks import Grid
from attriflow.report.overview import Cell, Column
from attriflow.views.latex import escaped, with_needs

COLUMN, PAGE = 219, 455
"""ACL's widths, in points."""
SHRINK = 1.1
"""A table that is at most so much too wide is scaled down, and not laid out anew."""
_POINTS_A_CHARACTER, _POINTS_A_LETTER, _GAP = 4.3, 4, 7
_CELL_CHARACTERS, HEADER_CHARACTERS, NAME_CHARACTERS = 13, 12, 28
_ROWS_A_TABLE = 45
ARROWS = {"higher": r"\,$\uparrow$", "lower": r"\,$\downarrow$"}


def label_of(*names: str) -> str:
    return "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", "-".join(names))


def cell_text(column: Column, cell: Cell | None) -> str:
    if cell is None:
        return "--"
    mean = escaped(column.shown(cell.mean))
    text = rf"\textbf{{{mean}}}" if cell.is_best else mean
    if not np.isnan(cell.low):
        # Skewness and the metric's range make the two sides differ, so one margin would misstate the interval.
        low, high = (escaped(re.sub(r"(?<!\d)0\.", ".", column.shown(end))) for end in (cell.low, cell.high))
        text += rf"\,{{\scriptsize[{low},\,{high}]}}"
    width = 6 + _POINTS_A_LETTER * max(map(_further_marks_length, column.cells.values()))
    marks = (cell.symbol.latex if cell.symbol else "") + r"\ddagger" * bool(cell.as_random)
    marks += rf"\mathrm{{{cell.mark.letters}}}" if cell.mark and cell.mark.letters else ""
    return text + rf"\makebox[{width}pt][l]{{$^{{{marks}}}$}}"


def _further_marks_length(cell: Cell) -> int:
    return bool(cell.as_random) + (len(cell.mark.letters) if cell.mark else 0)


def in_parts(names: list[str], columns: list[Column]) -> tuple[list[list[Column]], bool]:
    """The columns in parts that each fit the page beside these names, and whether one column of it is too narrow."""
    first = width_of(*(line for name in names for line in wrapped(name, NAME_CHARACTERS)))
    parts: list[list[Column]] = [[]]
    for column in columns:
        if parts[-1] and first + sum(map(_column_width, (*parts[-1], column))) > SHRINK * PAGE:
            parts.append([])
        parts[-1].append(column)
    return parts, len(parts) > 1 or first + sum(map(_column_width, parts[0])) > SHRINK * COLUMN


def _column_width(column: Column) -> float:
    characters = _CELL_CHARACTERS + max(map(_further_marks_length, column.cells.values()))
    return width_of("0" * characters, *wrapped(f"{column.label}^^", HEADER_CHARACTERS))


def wrapped(text: str, characters: int) -> list[str]:
    return textwrap.wrap(text, characters, break_long_words=False) or [""]


def stacked(text: str, characters: int, side: str, ending: str = "") -> str:
    lines = [escaped(line) for line in wrapped(text, characters)]
    stack = r"\\".join(f"{{{line}}}" for line in lines) + ending
    return stack if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def width_of(*texts: str) -> float:
    return max(map(len, texts)) * _POINTS_A_CHARACTER + _GAP


def tabular(alignment: str, rows: list[list[str] | None]) -> str:
    """Widths are only estimated, so a table that is still too wide is scaled down."""
    lines = [r"\midrule" if row is None else " & ".join(row) + r" \\" for row in rows]
    lines = [line.removesuffix(r" \\") if line.startswith(r"\cmidrule") else line for line in lines]
    scaled = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return "\n".join(
        [scaled, rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *lines, r"\bottomrule", r"\end{tabular}}"]
    )


def floating(tabulars: list[str], caption: str, label: str, is_wide: bool) -> str:
    kind = "table*" if is_wide else "table"
    top = [
        rf"\begin{{{kind}}}",
        r"\centering\small\setlength{\tabcolsep}{3.5pt}",
        r"\providecommand{\resizebox}[3]{#3}",
    ]
    body = "\n\\par\\medskip\n".join(tabulars)
    return "\n".join([*top, body, rf"\caption{{{caption}}}", rf"\label{{{label}}}", rf"\end{{{kind}}}", ""])


def plain_table(grid: Grid, caption: str, label: str) -> str:
    """A table that is longer than a page goes on in another."""
    columns = zip(grid.header, *grid.rows, strict=True)
    is_wide = sum(width_of(*wrapped(name, HEADER_CHARACTERS), *cells) for name, *cells in columns) > SHRINK * COLUMN
    header = [stacked(name, HEADER_CHARACTERS, "l") for name in grid.header]
    rows = [[f"{{{escaped(cell)}}}" for cell in row] for row in grid.rows]
    floats = []
    for part, start in enumerate(range(0, len(rows), _ROWS_A_TABLE)):
        body = tabular("l" * len(header), [header, None, *rows[start : start + _ROWS_A_TABLE]])
        floats.append(floating([body], caption, f"{label}-{part + 1}" if part else label, is_wide))
    return with_needs("".join(floats), "booktabs", "graphicx")
