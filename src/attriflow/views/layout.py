"""An explanation's texts, cut into the pieces that every view shows: fields, units, sources and a response's parts."""

import re
from collections import defaultdict
from dataclasses import dataclass

from attriflow.views.explained import Explained, FieldText, Span, best_first, details_of

_PLAIN_TEXT = "text"
"""The name of the one field that a plain string has."""
_BLANK_LINE = re.compile(r"\n\s*\n|\u2029")
_SOURCES = 3
"""How many of the best units are listed."""
_EXCERPT = 160
"""The most characters that are shown of a listed unit."""
_SURROUNDINGS = 24
"""How many characters are shown on each side of a listed word or token."""


@dataclass(frozen=True)
class Unit:
    """A piece of text that has one score: a token, word, sentence or passage."""

    index: int
    """The unit's position in the explanation's scores."""
    text: str
    start: int
    """The offset of the unit's first character in its field's whole text."""
    gap: str
    """The text between the previous unit and this one, such as a space."""

    @property
    def opens_paragraph(self) -> bool:
        return _BLANK_LINE.search(self.gap) is not None


@dataclass(frozen=True)
class Field:
    """One named text of an input, such as its question, as a view shows it."""

    name: str
    """The field's name, or an empty string for an input that is one plain text."""
    text: str
    """The part of the field's text that the model has read."""
    cut: str
    """The part of the field's text that the model has not read, because it did not fit."""
    units: list[Unit]
    """The field's scored units. A field that was held fixed, and so got no scores, has none."""
    start: int = 0
    """The offset at which `text` begins in the field's whole text, from whose start the units' offsets count."""
    first_passage: int = 1
    """The number of the passage with which `text` begins."""

    @property
    def indices(self) -> list[int]:
        return [unit.index for unit in self.units]

    @property
    def has_passages(self) -> bool:
        """Whether the field has several units, and each is a paragraph of its own."""
        return len(self.units) > 1 and all(unit.opens_paragraph for unit in self.units[1:])


@dataclass(frozen=True)
class Source:
    """One of an explanation's highest-scoring units, as a view lists it."""

    index: int
    place: str
    """Where the unit stands: its field's name, and for a passage its number from 1, as in `context #2`."""
    excerpt: str
    surroundings: tuple[str, str]
    """The text before and after the unit, if it is a word or a token, which would say little alone."""
    score: float


def fields_of(explanation: Explained) -> list[Field]:
    """Cut an explanation's input into fields and units, in the order in which the model reads. A picture has none."""
    words, spans = explanation.words or [], explanation.spans or []
    indices: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(explanation.fields or [_PLAIN_TEXT] * len(words)):
        indices[name].append(index)
    texts = explanation.field_texts or _stored_texts(explanation, indices)
    is_plain = [text.name for text in texts] == [_PLAIN_TEXT]
    window = details_of(explanation).get("window")
    fields = []
    for field_text in texts:
        units: list[Unit] = []
        for index in indices[field_text.name]:
            start = spans[index][0]
            gap = field_text.text[spans[index - 1][1] : start] if units else ""
            units.append(Unit(index, words[index], start, gap))
        outside = (field_text.text[: field_text.start], field_text.text[field_text.read :])
        cut = " \u2026 ".join(piece for piece in outside if piece.strip())
        first_passage = 1 + (window["passages_before"] if window and window["field"] == field_text.name else 0)
        read = field_text.text[field_text.start : field_text.read]
        fields.append(Field("" if is_plain else field_text.name, read, cut, units, field_text.start, first_passage))
    return fields


def _stored_texts(explanation: Explained, indices: dict[str, list[int]]) -> list[FieldText]:
    """Rebuild the fields' texts from the units, which are all that a study stores. Spaces fill the gaps."""
    words, spans = explanation.words or [], explanation.spans or []
    texts = dict.fromkeys(indices, "")
    for name, in_field in indices.items():
        for index in in_field:
            texts[name] = texts[name].ljust(spans[index][0]) + words[index]
    texts |= details_of(explanation).get("fixed", {})
    return [FieldText(name, text, len(text)) for name, text in texts.items()]


def best_sources(explanation: Explained, fields: list[Field]) -> list[Source]:
    """An explanation's three highest-scoring units, as `Explanation.top` gives them, each with its place."""
    sources = []
    for index in best_first(explanation.scores, _SOURCES):
        field = next(field for field in fields if index in field.indices)
        number = field.indices.index(index)
        place = f"{field.name or 'passage'} #{field.first_passage + number}" if field.has_passages else field.name
        unit, score = field.units[number], float(explanation.scores[index])
        sources.append(Source(index, place, _excerpt(unit.text), _surroundings(field, unit), score))
    return sources


def _excerpt(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _EXCERPT else line[:_EXCERPT].rstrip() + "\u2026"


def _surroundings(field: Field, unit: Unit) -> tuple[str, str]:
    """A few characters from before and after a unit, on its own line. Both are empty unless it is one short word."""
    if len(unit.text) > _SURROUNDINGS or " " in unit.text:
        return "", ""
    start = unit.start - field.start
    before, _, after = around(field.text, (start, start + len(unit.text)))
    before, after = before.rpartition("\n")[2], after.partition("\n")[0]
    # Each side ends at a space, in scripts that have them.
    if len(before) > _SURROUNDINGS:
        before = "\u2026" + before[-_SURROUNDINGS:].split(" ", 1)[-1]
    if len(after) > _SURROUNDINGS:
        after = after[:_SURROUNDINGS].rsplit(" ", 1)[0] + "\u2026"
    return before, after


def around(text: str, span: Span) -> tuple[str, str, str]:
    """Split a text into what lies before, within and after a span. The span may reach beyond the text."""
    start, end = (max(edge, 0) for edge in span)
    return text[:start], text[start:end], text[end:]


def around_explained(explanation: Explained) -> tuple[str, str, str]:
    """Split an explanation's response into what lies before, within and after the span that is explained."""
    return around(explanation.response or "", details_of(explanation)["span"])


def explained_text(explanation: Explained) -> str:
    """What an explanation explains, as text: the class's label, or the explained span of the response."""
    return explanation.target_label if explanation.response is None else around_explained(explanation)[1]


def response_pieces(explanation: Explained) -> list[tuple[str, int | None]]:
    """Cut a response into pieces: each explained part with its number from 1, and the text between them with None."""
    text = explanation.response or ""
    previous_end = 0
    pieces: list[tuple[str, int | None]] = []
    for number, part in enumerate(explanation.parts, 1):
        start, end = details_of(part)["span"]
        pieces += [(text[previous_end:start], None), (text[start:end], number)]
        previous_end = end
    return [*pieces, (text[previous_end:], None)]
