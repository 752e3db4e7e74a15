"""Marked stretches of a text, as labelling tools export them.

Many labelling tools count UTF-16 units, in which an emoji counts twice. A file's spans are read in the counting under
which each one holds its `text`, or else in the one under which fewer cut through a word. If that does not settle it, or
a span fits neither counting or cannot be read, the job stops with the file and line.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from attriflow.data.readers.nested import first_value, listed_items, parsed
from attriflow.data.readers.rankings import listed_numbers, parse_numbers
from attriflow.data.readers.tables import cell_text
from attriflow.errors import AttriflowError

_STARTS, _ENDS = ("start", "start_offset", "begin"), ("end", "end_offset")


@dataclass(frozen=True)
class Mark:
    place: str
    text: str
    """The whole text, as its table has it."""
    start: int
    end: int
    quoted: str | None = None
    """What the tool says that it marked."""

    @property
    def fault(self) -> str | None:
        if not 0 <= self.start < self.end <= len(self.text):
            return f"is not within the text's {len(self.text)} characters"
        marked = self.text[self.start : self.end]
        # Label Studio writes a line break as a backslash and an n.
        if self.quoted and marked.split() not in (self.quoted.split(), self.quoted.replace("\\n", "\n").split()):
            return f"holds {marked[:40]!r}, not its 'text' {self.quoted[:40]!r}"
        return None

    @property
    def is_ragged(self) -> bool:
        """Whether it cuts through a word, or has a space at an end."""
        marked = self.text[self.start : self.end]
        edges = (self.text[at - 1 : at + 1] for at in (self.start, self.end) if 0 < at < len(self.text))
        return marked != marked.strip() or any(edge.isalnum() for edge in edges)

    def from_utf_16(self) -> "Mark":
        """The same offsets as JavaScript and Java mean them: there, an emoji counts twice."""
        units = self.text.encode("utf-16-le")
        try:
            start, end = (len(units[: 2 * at].decode("utf-16-le")) for at in (self.start, self.end))
        except UnicodeDecodeError:
            start = end = 0  # No span ends within a character.
        return replace(self, start=start, end=end if 0 <= self.start < self.end <= len(units) // 2 else 0)


def read_marks(cell: object, text: str, place: str) -> list[Mark]:
    """From [[0, 4], [9, 12]], from 0-4; 9-12, or from objects with a start and an end."""
    value = parsed(cell)
    items = listed_items(value)
    if items is None and isinstance(value, Mapping):
        items = [value]
    if items and all(isinstance(item, Mapping | list | tuple) for item in items):
        return [_mark(item, text, place) for item in items]
    if items == []:
        return []
    offsets = parse_numbers(re.sub(r"(?<=\d) *[-:] *", " ", cell_text(cell)), place)
    return [_mark(offsets[at : at + 2], text, place) for at in range(0, len(offsets), 2)]


def _mark(item: object, text: str, place: str) -> Mark:
    offsets, quoted = item, None
    if isinstance(item, Mapping):
        span = item["value"] if isinstance(item.get("value"), Mapping) else item  # Label Studio nests it.
        offsets, quoted = [first_value(span, _STARTS), first_value(span, _ENDS)], span.get("text")
    elif isinstance(item, list | tuple) and len(item) == 3 and isinstance(item[2], str):
        offsets = item[:2]  # doccano and spaCy add a label.
    numbers = listed_numbers(" ".join(map(str, offsets))) if isinstance(offsets, list | tuple) else None
    if not numbers or len(numbers) != 2 or not all(number.is_integer() for number in numbers):
        raise AttriflowError(
            f"{place}: each span needs a whole number as its 'start' and its 'end', unlike {str(item)[:60]}. "
            "Write them as [[0, 4], [9, 12]]."
        )
    return Mark(place, text, int(numbers[0]), int(numbers[1]), quoted if isinstance(quoted, str) else None)


def counts_utf_16(marks: Sequence[Mark]) -> bool:
    """Whether a file's offsets count UTF-16 units and not characters. One tool wrote them all, so all have a say."""
    converted = [mark.from_utf_16() for mark in marks]
    faults, faults_converted = (sum(bool(mark.fault) for mark in each) for each in (marks, converted))
    if faults and faults_converted:
        likelier = converted if faults_converted < faults else marks
        given, fault = next((given, mark.fault) for given, mark in zip(marks, likelier, strict=True) if mark.fault)
        raise AttriflowError(
            f"{given.place}: the span {given.start} to {given.end} {fault}. "
            "Count the characters of the table's own text from 0, without the end."
        )
    if faults or faults_converted or converted == list(marks):
        return bool(faults)
    ragged, ragged_converted = (sum(mark.is_ragged for mark in each) for each in (marks, converted))
    if ragged == ragged_converted:
        one, other = next(pair for pair in zip(marks, converted, strict=True) if pair[0] != pair[1])
        raise AttriflowError(
            f"{one.place}: the span {one.start} to {one.end} is {one.text[one.start : one.end][:40]!r}, or "
            f"{one.text[other.start : other.end][:40]!r} if an emoji counts twice, as it does in many labelling tools. "
            """Give each span its words, as in {"start": 4, "end": 9, "text": "awful"}."""
        )
    return ragged_converted < ragged
