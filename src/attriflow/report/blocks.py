"""The plain containers in which the report's parts hand their tables and figures to the HTML templates."""

from dataclasses import dataclass, field

import pandas as pd

from attriflow.analysis.wording import MINUS, number
from attriflow.report.content import Content
from attriflow.report.figures import Picture

View = dict[str, object]
"""The values that one part of an HTML template shows, under the names that the template uses."""
PROSE_CHARACTERS = 40
"""A longer cell is prose, which wraps on any screen, and within a word if need be."""
_PROSE_WIDTH = 20


@dataclass
class Grid:
    """A table whose cells are text, ready for HTML or LaTeX."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    csv: str = ""
    """The result file that holds the table's numbers, such as `summary.csv`. Without one, a page offers its cells."""
    latex: str = ""
    """The path of the table's LaTeX file, such as `tables/main.tex`. Without one, a page offers LaTeX of its cells."""

    @classmethod
    def from_frame(cls, rows: pd.DataFrame, caption: str = "", csv: str = "") -> "Grid":
        """A data frame as text, without its empty columns."""
        rows = rows.dropna(axis="columns", how="all")
        cells = [list(map(_cell_text, row)) for row in rows.itertuples(index=False)]
        return cls(caption, [name.replace("_", " ") for name in rows], cells, csv)

    @property
    def name_column(self) -> int:
        """The position, from 0, of the column that names the rows, which stays in view when the table scrolls."""
        titles = [title.lower() for title in self.header]
        return titles.index("method") if "method" in titles else 0

    @property
    def least_characters(self) -> int:
        """About how many characters wide the table is when all its cells wrap, so that print can scale it to fit."""
        columns = zip(self.header, *self.rows, strict=True)
        return sum(2 + max(map(_wrapped_width, cells)) for cells in columns)


@dataclass
class Panel:
    """A titled part of a data set's section, with a note and with figures, a table or both."""

    title: str
    note: str
    pictures: list[Picture] = field(default_factory=list)
    table: Grid | None = None


def _wrapped_width(cell: str) -> int:
    return _PROSE_WIDTH if len(cell) > PROSE_CHARACTERS else max(map(len, cell.split()), default=0)


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)).replace("-", MINUS) if value.is_integer() else number(value)
    return str(value)


def dataset_grid(content: Content, table: str, dataset: str) -> Grid:
    """One data set's rows of the result table with this name, such as "models", as text with display names."""
    rows = content.rows(table, dataset=dataset).drop(columns="dataset")
    return Grid.from_frame(content.with_display_names(rows, dataset), csv=f"{table}.csv")
