"""The plain containers in which the report's parts hand their tables and figures to the HTML templates."""

from dataclasses import dataclass, field

import pandas as pd

from attriflow.report.content import MINUS, Content, number
from attriflow.report.figures import Picture

View = dict[str, object]
"""The values that one part of an HTML template shows, under the names that the template uses."""


@dataclass
class Grid:
    """A table whose cells are text, ready for HTML or LaTeX."""

    caption: str
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def from_frame(cls, rows: pd.DataFrame, caption: str = "") -> "Grid":
        """A data frame as text, without its empty columns."""
        rows = rows.dropna(axis="columns", how="all")
        cells = [list(map(_cell_text, row)) for row in rows.itertuples(index=False)]
        return cls(caption, [name.replace("_", " ") for name in rows], cells)


@dataclass
class Panel:
    """A titled part of a data set's section, with a note and with figures, a table or both."""

    title: str
    note: str
    pictures: list[Picture] = field(default_factory=list)
    table: Grid | None = None


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)).replace("-", MINUS) if value.is_integer() else number(value)
    return str(value)


def dataset_grid(content: Content, table: str, dataset: str) -> Grid:
    """One data set's rows of the result table with this name, such as "models", as text with display names."""
    rows = content.rows(table, dataset=dataset).drop(columns="dataset")
    return Grid.from_frame(content.with_display_names(rows, dataset))
