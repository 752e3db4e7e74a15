"""Building LaTeX tables that fit an ACL paper.

A table takes one column of the paper if it fits, and else both. Columns that do not fit even then continue in a second
tabular below. Widths are estimated, so a table that is still too wide is scaled down.
"""

import re
import textwrap

import numpy as np

from attriflow.report.blocks import Grid
from attriflow.report.overview import Cell, Column
from attriflow.views.latex import escaped, with_needs

_COLUMN_POINTS, _PAGE_POINTS = 219, 455
"""The widths, in points, of one column and of the whole text in an ACL paper."""
_MOST_SHRINK = 1.1
"""A table that is too wide by at most this factor is scaled down, rather than split or spread over both columns."""
_POINTS_PER_CHARACTER = 4.3
_POINTS_PER_MARK = 4
_GAP_POINTS = 7
_CELL_CHARACTERS = 13
HEADER_CHARACTERS = 12
"""The number of characters after which a column's heading wraps."""
NAME_CHARACTERS = 28
"""The number of characters after which a method's name wraps."""
_ROWS_PER_TABLE = 45
ARROWS = {"higher": r"\,$\uparrow$", "lower": r"\,$\downarrow$"}
"""The LaTeX arrow that follows a metric's name, by the direction in which the metric is better."""


def table_label(*names: str) -> str:
    """A table's LaTeX label, made of `names`. Any run of characters other than letters and digits becomes a hyphen."""
    return "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", "-".join(names))


def cell_text(column: Column, cell: Cell | None) -> str:
    """The LaTeX of one table cell: its mean, its interval and any superscripts, or a dash if `cell` is None."""
    if cell is None:
        return "--"
    mean = escaped(column.shown(cell.mean))
    text = rf"\textbf{{{mean}}}" if cell.is_best else mean
    if not np.isnan(cell.low):
        # Skewness and the metric's range make the two sides differ, so one margin would misstate the interval.
        low, high = (escaped(re.sub(r"(?<!\d)0\.", ".", column.shown(end))) for end in (cell.low, cell.high))
        text += rf"\,{{\scriptsize[{low},\,{high}]}}"
    width = 6 + _POINTS_PER_MARK * max(map(_extra_marks_length, column.cells.values()))
    marks = cell.symbol.latex if cell.symbol else ""
    if cell.as_random:
        marks += r"\ddagger"
    if cell.mark and cell.mark.letters:
        marks += rf"\mathrm{{{cell.mark.letters}}}"
    return text + rf"\makebox[{width}pt][l]{{$^{{{marks}}}$}}"


def _extra_marks_length(cell: Cell) -> int:
    """How many characters a cell's superscript holds besides the verdict's symbol."""
    n_letters = len(cell.mark.letters) if cell.mark else 0
    return n_letters + 1 if cell.as_random else n_letters


def result_row(columns: list[Column]) -> list[str]:
    """The cells of the row that says, for each column, whether its best method is a clear winner."""
    return ["Result", *(stacked(column.result.lower(), HEADER_CHARACTERS, "r") for column in columns)]


def split_columns(names: list[str], columns: list[Column]) -> tuple[list[list[Column]], bool]:
    """Split a table's columns into parts that each fit the page, beside a first column that holds `names`.

    Returns the parts, and whether the table needs both columns of the paper.
    """
    names_width = _width(*(line for name in names for line in _wrapped(name, NAME_CHARACTERS)))
    parts: list[list[Column]] = [[]]
    for column in columns:
        if parts[-1] and names_width + sum(map(_column_width, (*parts[-1], column))) > _MOST_SHRINK * _PAGE_POINTS:
            parts.append([])
        parts[-1].append(column)
    return parts, len(parts) > 1 or names_width + sum(map(_column_width, parts[0])) > _MOST_SHRINK * _COLUMN_POINTS


def _column_width(column: Column) -> float:
    characters = _CELL_CHARACTERS + max(map(_extra_marks_length, column.cells.values()))
    return _width("0" * characters, *_wrapped(f"{column.label}^^", HEADER_CHARACTERS))


def _wrapped(text: str, characters: int) -> list[str]:
    return textwrap.wrap(text, characters, break_long_words=False) or [""]


def stacked(text: str, characters: int, side: str, ending: str = "") -> str:
    """`text` as a LaTeX cell, wrapped to lines of about `characters` characters.

    `side` ("l", "c" or "r") aligns the lines, and the LaTeX `ending` follows the last one.
    """
    lines = [escaped(line) for line in _wrapped(text, characters)]
    stack = r"\\".join(f"{{{line}}}" for line in lines) + ending
    return stack if len(lines) == 1 else rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stack}\end{{tabular}}"


def _width(*texts: str) -> float:
    """The estimated width in points of a table's column that holds these texts."""
    return max(map(len, texts)) * _POINTS_PER_CHARACTER + _GAP_POINTS


def tabular(alignment: str, rows: list[list[str] | None]) -> str:
    """A LaTeX tabular of these rows, in which a row of `None` is drawn as a horizontal line.

    Widths are only estimated, so LaTeX scales the tabular down if it is still too wide.
    """
    lines = [r"\midrule" if row is None else " & ".join(row) + r" \\" for row in rows]
    lines = [line.removesuffix(r" \\") if line.startswith(r"\cmidrule") else line for line in lines]
    scaled = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    return "\n".join(
        [scaled, rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule", *lines, r"\bottomrule", r"\end{tabular}}"]
    )


def table_float(tabulars: list[str], caption: str, label: str, is_wide: bool) -> str:
    """A LaTeX float that holds these tabulars, one below another. A wide one spans both columns of the paper."""
    environment = "table*" if is_wide else "table"
    top = [
        rf"\begin{{{environment}}}",
        r"\centering\small\setlength{\tabcolsep}{3.5pt}",
        r"\providecommand{\resizebox}[3]{#3}",
    ]
    body = "\n\\par\\medskip\n".join(tabulars)
    return "\n".join([*top, body, rf"\caption{{{caption}}}", rf"\label{{{label}}}", rf"\end{{{environment}}}", ""])


def plain_table(grid: Grid, caption: str, label: str) -> str:
    """The LaTeX of a table of text. A table that is longer than a page goes on in another float."""
    columns = zip(grid.header, *grid.rows, strict=True)
    is_wide = (
        sum(_width(*_wrapped(name, HEADER_CHARACTERS), *cells) for name, *cells in columns)
        > _MOST_SHRINK * _COLUMN_POINTS
    )
    header = [stacked(name, HEADER_CHARACTERS, "l") for name in grid.header]
    rows = [[f"{{{escaped(cell)}}}" for cell in row] for row in grid.rows]
    floats = []
    for part, start in enumerate(range(0, len(rows), _ROWS_PER_TABLE)):
        body = tabular("l" * len(header), [header, None, *rows[start : start + _ROWS_PER_TABLE]])
        floats.append(table_float([body], caption, f"{label}-{part + 1}" if part else label, is_wide))
    return with_needs("".join(floats), "booktabs", "graphicx")
