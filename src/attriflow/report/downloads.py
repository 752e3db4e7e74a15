"""The links under each of the report's tables, which lead to that table as CSV and as LaTeX."""

import csv
import io
from dataclasses import dataclass
from urllib.parse import quote

from attriflow.analysis.wording import MINUS
from attriflow.report import typesetting as tex
from attriflow.report.blocks import Grid
from attriflow.report.figures import file_name
from attriflow.views.latex import breakable
from attriflow.views.spreadsheet import guarded

_NAME_CHARACTERS = 60


@dataclass
class Link:
    label: str
    address: str
    save_as: str = ""
    """The name under which a browser saves content that the address itself holds. It is "" for a link to a file."""


def table_links(grid: Grid, title: str, caveats: str) -> list[Link]:
    """Links to a table's CSV and LaTeX. Where the study has no such file, the link itself holds the table.

    `title` stands in for a missing caption. `caveats` end the caption, since a paper shows it without the report.
    """
    caption = (grid.caption or title).rstrip(".")
    name = file_name(caption[:_NAME_CHARACTERS]).strip("-.").lower() or "table"
    links = []
    if grid.csv:
        links.append(Link("CSV", quote(grid.csv)))
    else:
        links.append(Link("CSV", f"data:text/csv;charset=utf-8,{quote(_csv_text(grid))}", f"{name}.csv"))
    if grid.latex:
        links.append(Link("LaTeX", quote(grid.latex)))
    else:
        latex = tex.plain_table(grid, breakable(f"{caption}.{caveats}"), tex.table_label(name))
        links.append(Link("LaTeX", f"data:text/x-tex;charset=utf-8,{quote(latex)}", f"{name}.tex"))
    return links


def _csv_text(grid: Grid) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in (grid.header, *grid.rows))
    return text.getvalue()


def _csv_cell(cell: str) -> str:
    """A plain number with the minus sign that programs read, or text that no spreadsheet runs as a formula."""
    is_number = cell.removeprefix(MINUS).replace(".", "", 1).isdecimal()
    return cell.replace(MINUS, "-") if is_number else guarded(cell)
