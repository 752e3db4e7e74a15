"""An explanation as the rows of a CSV file, in which a spreadsheet cannot take users' text for a formula."""

import re
from collections.abc import Callable, Iterator

from attriflow.views.explained import Explained
from attriflow.views.layout import explained_text

HEADER = ("input", "part", "explained", "output", "field", "start", "end", "unit", "score")
FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def guarded(text: str) -> str:
    """Put an apostrophe before a text that a spreadsheet would run as a formula. Plain numbers stay as they are."""
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    """Remove the apostrophe that `guarded` has put before a text."""
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def rows_of(
    explanation: Explained, number: int, in_file: Callable[[str, int], int] = lambda field, offset: offset
) -> Iterator[tuple[str | float, ...]]:
    """Yield a CSV row, with the columns in `HEADER`, for each scored piece of the input, such as each word.

    The rows of the whole explanation come first, as part 0, and then those of each separately explained part of a
    response. `number` goes into the column `input`. `in_file(field, offset)` turns an offset in one of the input's
    texts into an offset in the user's file.
    """
    for part_number, part in enumerate((explanation, *explanation.parts)):
        shared_cells = (number, part_number, guarded(explained_text(part)), part.output)
        units = zip(part.fields or [], part.spans or [], part.words or [], part.scores.tolist(), strict=True)
        for field, (start, end), text, score in units:
            yield (*shared_cells, guarded(field), in_file(field, start), in_file(field, end), guarded(text), score)
