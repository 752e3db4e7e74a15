"""An explanation as the rows of a table, in which users' text stays text."""

import re
from collections.abc import Callable, Iterator

from attriflow.views.explained import Explained
from attriflow.views.layout import explained_text

HEADER = ("input", "part", "explained", "output", "field", "start", "end", "unit", "score")
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def guarded(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def rows_of(
    explanation: Explained, number: int, in_file: Callable[[str, int], int] = lambda field, offset: offset
) -> Iterator[tuple[str | float, ...]]:
    """A row for each unit of the input with this number: for the whole, as part 0, and then for each part.

    `in_file` turns an offset in a field into one in the user's file.
    """
    for part, one in enumerate((explanation, *explanation.parts)):
        about = (number, part, guarded(explained_text(one)), one.output)
        units = zip(one.fields or [], one.spans or [], one.words or [], one.scores.tolist(), strict=True)
        for field, (start, end), text, score in units:
            yield (*about, guarded(field), in_file(field, start), in_file(field, end), guarded(text), score)
