"""The parts that the page is built from."""

from dataclasses import dataclass, field

import pandas as pd

from attriflow.report.content import MINUS, number
from attriflow.report.figures import Picture

View = dict[str, object]
"""What one part of the template shows, under the names that it uses."""


@dataclass
class Grid:
    """A table of text."""

    caption: str
    header: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, rows: pd.DataFrame, caption: str = "") -> "Grid":
        rows = rows.dropna(axis="columns", how="all")
        cells = [list(map(_cell, row)) for row in rows.itertuples(index=False)]
        return cls(caption, [name.replace("_", " ") for name in rows], cells)


@dataclass
class Panel:
    """What a method adds to a data set's section: figures, or a table that starts folded."""

    title: str
    note: str
    pictures: list[Picture] = field(default_factory=list)
    table: Grid | None = None


def _cell(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)).replace("-", MINUS) if value.is_integer() else number(value)
    return str(value)
