"""Reading the marked spans of a text, as labelling tools export them.

Offsets count in the text as its file has it, with its own spaces, line ends and Unicode form. One tool wrote all of a
file's marks, so two questions that a single cell leaves open are settled for the whole file:

- A flat list of numbers gives the offset of each marked character, or starts and ends in turn. The reading that gives
  whole words is taken.
- Offsets count characters, or UTF-16 units, in which an emoji counts twice. The counting is taken under which each
  span matches the `text` that was exported with it, or else the one under which fewer spans cut through a word.

If that does not settle it, or a span fits neither counting or cannot be read, the job stops with the file and line.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from attriflow.data.cells import cell_text
from attriflow.data.readers.lists import (
    first_value,
    listed_items,
    listed_lists,
    listed_numbers,
    parse_nested,
    parse_numbers,
)
from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError

_START_KEYS = ("start", "start_offset", "begin")
_END_KEYS = ("end", "end_offset")
_RANGE = re.compile(r"(\d+) *[-:\u2013] *(\d+)")


@dataclass(frozen=True)
class MarkedCell:
    """A table cell whose `value` lists the highlighted spans of one text, not yet parsed. `place` is its file and
    line."""

    place: str
    value: object
    text: str
    """The whole text that the marks refer to, as its file has it."""


@dataclass(frozen=True)
class Mark:
    """One marked span of a text, from `start` up to `end`. `place` names its cell in error messages."""

    place: str
    text: str
    """The whole text that the span lies in, as its file has it."""
    start: int
    end: int
    quoted: str | None = None
    """The marked words, if the labelling tool has exported them beside the offsets."""

    @property
    def fault(self) -> str | None:
        """What is wrong with the span, as words for an error message, such as "is not within the text's 20 characters".

        None if the span lies within the text and matches `quoted`, where that is given.
        """
        if not 0 <= self.start < self.end <= len(self.text):
            return f"is not within the text's {len(self.text)} characters"
        marked = self.text[self.start : self.end]
        # Label Studio writes a line break as a backslash and an n.
        if self.quoted and visible_characters(marked) not in (
            visible_characters(self.quoted),
            visible_characters(self.quoted.replace("\\n", "\n")),
        ):
            return f"holds {marked[:40]!r}, not its 'text' {self.quoted[:40]!r}"
        return None

    @property
    def is_ragged(self) -> bool:
        """Whether the span cuts through a word, or has a space at an end."""
        marked = self.text[self.start : self.end]
        edges = (self.text[offset - 1 : offset + 1] for offset in (self.start, self.end) if 0 < offset < len(self.text))
        return marked != marked.strip() or any(edge.isalnum() for edge in edges)

    def from_utf_16(self) -> "Mark":
        """The mark with its offsets converted to characters from UTF-16 units, in which an emoji counts twice.

        JavaScript and Java count in those units. Offsets that cannot be converted give a mark with a `fault`.
        """
        units = self.text.encode("utf-16-le")
        try:
            start, end = (len(units[: 2 * offset].decode("utf-16-le")) for offset in (self.start, self.end))
        except UnicodeDecodeError:
            start = end = 0  # No span ends within a character.
        return replace(self, start=start, end=end if 0 <= self.start < self.end <= len(units) // 2 else 0)


def visible_characters(text: str) -> str:
    """The text without any whitespace, in Unicode form NFD. It stays equal when only the spacing or the form
    changes."""
    return "".join(unicodedata.normalize("NFD", text).split())


def locate_marks(text: str, marks: Sequence[Mark]) -> list[Span]:
    """The (start, end) offsets in `text` of spans that were marked in another copy of that text.

    The two copies may differ in whitespace and Unicode form. A span of only whitespace is dropped.
    """
    ends = list(accumulate(len(visible_characters(character)) for character in text))
    counts = [
        (len(visible_characters(mark.text[: mark.start])), len(visible_characters(mark.text[: mark.end])))
        for mark in marks
    ]
    return [(bisect_right(ends, first), bisect_left(ends, last) + 1) for first, last in counts if first < last]


def read_marks(cells: Sequence[MarkedCell]) -> list[list[Mark]]:
    """Parse all of a file's cells of highlighted spans, and return each cell's spans with offsets that count
    characters."""
    listed = [_listed_spans(cell) for cell in cells]
    flat = iter(_flat_marks([cell for cell, spans in zip(cells, listed, strict=True) if spans is None]))
    marks = [
        next(flat) if spans is None else [_mark(span, cell.text, cell.place) for span in spans]
        for cell, spans in zip(cells, listed, strict=True)
    ]
    if _counts_utf_16([mark for in_cell in marks for mark in in_cell]):
        marks = [[mark.from_utf_16() for mark in in_cell] for in_cell in marks]
    _refuse_tidied_counting([mark for in_cell in marks for mark in in_cell])
    return marks


def _listed_spans(cell: MarkedCell) -> Sequence[object] | None:
    """A cell's spans, each still unparsed, or None if the cell is to be read as a flat list of numbers.

    Spans are written as [[0, 4], [9, 12]], as 0-4; 9-12, or as objects with a start and an end.
    """
    value = parse_nested(cell.value)
    written = cell_text(cell.value)
    items = listed_items(value)
    if items is None and isinstance(value, Mapping):
        items = [value]
    if items is not None and all(isinstance(item, Mapping | list | tuple) for item in items):
        return items
    if not re.sub(r"""[][(),;|\s'"]""", "", _RANGE.sub("", written)):
        return _RANGE.findall(written)
    return listed_lists(written) if listed_numbers(written) is None else None


def _flat_marks(cells: Sequence[MarkedCell]) -> list[list[Mark]]:
    """For each cell that holds a flat list of numbers, the spans that the list stands for.

    The numbers are the offsets of all marked characters, or starts and ends in turn. Whichever gives mostly whole words
    is taken for all cells. Raises if both do, or neither does.
    """
    if not cells:
        return []
    lists = [(cell, parse_numbers(cell.value, cell.place)) for cell in cells]
    readings = (
        [_spans_to_marks(_runs(numbers), cell) for cell, numbers in lists],
        [_spans_to_marks(_pairs(numbers), cell) for cell, numbers in lists],
    )
    if len(fitting := list(filter(_gives_words, readings))) == 1:
        return fitting[0]
    cell = next((cell for cell, runs, pairs in zip(cells, *readings, strict=True) if not runs + pairs), cells[0])
    raise AttriflowError(
        f"{cell.place}: it is unclear whether {cell_text(cell.value)[:60]} lists marked characters, or starts and "
        "ends. Write each span as a pair, as in [[0, 4], [9, 12]]. For words' numbers, set the reference's 'kind' to "
        "'positions'."
    )


def _runs(characters: list[float]) -> list[tuple[float, float]]:
    """The spans that consecutive character offsets form: `[0, 1, 2, 5]` gives `[(0, 3), (5, 6)]`.

    The result is empty if a number repeats, as in a mask of 0 and 1.
    """
    marked = set(characters)
    starts = sorted(offset for offset in marked if offset - 1 not in marked)
    ends = sorted(offset + 1 for offset in marked if offset + 1 not in marked)
    return list(zip(starts, ends, strict=True)) if len(marked) == len(characters) else []


def _pairs(offsets: list[float]) -> list[tuple[float, float]]:
    return [] if len(offsets) % 2 else list(zip(offsets[::2], offsets[1::2], strict=True))


def _spans_to_marks(spans: list[tuple[float, float]], cell: MarkedCell) -> list[Mark]:
    are_whole = all(offset.is_integer() for span in spans for offset in span)
    return [Mark(cell.place, cell.text, int(start), int(end)) for start, end in spans] if are_whole else []


def _gives_words(reading: list[list[Mark]]) -> bool:
    """Whether one way of parsing a file's cells into spans is plausible. `reading` has each cell's spans.

    Every cell must have spans, all must lie within their texts, and most must be whole words, with offsets counted
    either in characters or in UTF-16 units.
    """
    marks = [mark for in_cell in reading for mark in in_cell]
    return all(reading) and any(
        not any(mark.fault for mark in counted) and 2 * sum(mark.is_ragged for mark in counted) < len(marks)
        for counted in (marks, [mark.from_utf_16() for mark in marks])
    )


def _refuse_tidied_counting(marks: Sequence[Mark]) -> None:
    """Raise an error if the offsets seem to have been counted in texts without their extra whitespace.

    The sign of it is that some spans cut words, while all would be whole words in the tidied texts.
    """
    unquoted = [mark for mark in marks if not mark.quoted]
    if not (cutting := next((mark for mark in unquoted if mark.is_ragged), None)):
        return
    for tidy in (lambda text: cell_text(text).strip(), cell_text, lambda text: " ".join(text.split())):
        tidied = [replace(mark, text=tidy(mark.text)) for mark in unquoted]
        if not any(mark.fault or mark.is_ragged for mark in tidied):
            span = slice(cutting.start, cutting.end)
            raise AttriflowError(
                f"{cutting.place}: the span {span.start} to {span.stop} is {cutting.text[span][:40]!r}, or "
                f"{tidy(cutting.text)[span][:40]!r} if extra spaces and line ends do not count. Count every character "
                """of the text, or give each span its words, as in {"start": 4, "end": 9, "text": "awful"}."""
            )


def _mark(item: object, text: str, place: str) -> Mark:
    """Read one span: a pair of offsets, a pair with a label, or an object with a start and an end."""
    offsets, quoted = item, None
    if isinstance(item, Mapping):
        span = item["value"] if isinstance(item.get("value"), Mapping) else item  # Label Studio nests it.
        offsets, quoted = [first_value(span, _START_KEYS), first_value(span, _END_KEYS)], span.get("text")
    elif isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[2], str):
        offsets = item[:2]  # doccano and spaCy add a label.
    numbers = listed_numbers(f"[{', '.join(map(str, offsets))}]") if isinstance(offsets, list | tuple) else None
    if not numbers or len(numbers) != 2 or not all(number.is_integer() for number in numbers):
        raise AttriflowError(
            f"{place}: each span needs a whole number as its 'start' and its 'end', unlike {str(item)[:60]}. "
            "Write them as [[0, 4], [9, 12]]."
        )
    return Mark(place, text, int(numbers[0]), int(numbers[1]), quoted if isinstance(quoted, str) else None)


def _counts_utf_16(marks: Sequence[Mark]) -> bool:
    """Whether a file's offsets count UTF-16 units and not characters. Raises if they fit neither, or both equally."""
    converted = [mark.from_utf_16() for mark in marks]
    faults, faults_converted = (sum(bool(mark.fault) for mark in reading) for reading in (marks, converted))
    if faults and faults_converted:
        likelier = converted if faults_converted < faults else marks
        as_written, fault = next(
            (as_written, mark.fault) for as_written, mark in zip(marks, likelier, strict=True) if mark.fault
        )
        raise AttriflowError(
            f"{as_written.place}: the span {as_written.start} to {as_written.end} {fault}. "
            "Count the characters of the table's own text from 0, without the end."
        )
    if faults or faults_converted or converted == list(marks):
        return bool(faults)
    ragged, ragged_converted = (sum(mark.is_ragged for mark in reading) for reading in (marks, converted))
    if ragged == ragged_converted:
        mark, in_units = next(pair for pair in zip(marks, converted, strict=True) if pair[0] != pair[1])
        raise AttriflowError(
            f"{mark.place}: the span {mark.start} to {mark.end} is {mark.text[mark.start : mark.end][:40]!r}, or "
            f"{mark.text[in_units.start : in_units.end][:40]!r} if an emoji counts twice, "
            "as it does in many labelling tools. "
            """Give each span its words, as in {"start": 4, "end": 9, "text": "awful"}."""
        )
    return ragged_converted < ragged
