"""Turning a table's cell into text, and comparing names such as headers and labels.

These stand apart from the table reader, so that a job which only compares names does not depend on that reader.
"""

import re
import unicodedata
from functools import lru_cache


def cell_text(value: object) -> str:
    """A cell's value as text. An empty cell gives "", the number 1.0 gives "1", and line ends become newlines."""
    if value is None or value != value:  # NaN is how data frames write an empty cell.
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).replace("\r\n", "\n").replace("\r", "\n")


def name_key(name: object) -> str:
    """A header or a label in the form in which names are compared.

    It is in lower case, each run of underscores and whitespace becomes one space, and `1.0` becomes `1`.
    """
    return _folded_name(cell_text(name))


@lru_cache(4096)  # A table has the same few labels on each of its rows.
def _folded_name(name: str) -> str:
    text = unicodedata.normalize("NFKC", name).replace("\ufeff", "").strip().casefold()
    return re.sub(r"^\+?(-?\d+)([.,]0+)?(e\+?0+)?$", r"\1", re.sub(r"[\s_]+", " ", text))
