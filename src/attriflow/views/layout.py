"""An explanation's texts, cut into the pieces that every view shows: fields, units, sources and a response's parts."""

import re
from collections import defaultdict
from dataclasses import dataclass

from attriflow.views.explained import Explained, FieldText, Span, best_first, details_of

_PLAIN_TEXT = "text"
"""The name of the one field that a plain string has."""
_BLANK_LINE = re.compile(r"\n\s*\n|\u2029")
_SOURCES = 3
_EXCERPT = 160
_SURROUNDINGS = 24
"""So many characters are shown on each side of a word or a token."""


@dataclass(frozen=True)
class Unit:
    """A token, word, sentence or passage."""

    index: int
    """Its position in the explanation's scores."""
    text: str
    start: int
    gap: str
    """What stands between the unit before it and this one."""

    @property
    def opens_paragraph(self) -> bool:
        return _BLANK_LINE.search(self.gap) is not None


@dataclass(frozen=True)
class Field:
    name: str
    """Empty for an input that is one plain text."""
    text: str
    """What the model has read."""
    cut: str
    """What did not fit the model."""
    units: list[Unit]
    """Empty if the field stayed fixed."""
    start: int = 0
    """Where `text` begins in the field as it was given, in which the units' places count."""
    first_passage: int = 1
    """The number of the passage with which `text` begins."""

    @property
    def indices(self) -> list[int]:
        return [unit.index for unit in self.units]

    @property
    def has_passages(self) -> bool:
        """Whether it has several units, and each is a paragraph of its own."""
        return len(self.units) > 1 and all(unit.opens_paragraph for unit in self.units[1:])


@dataclass(frozen=True)
class Source:
    """One of the best units."""

    index: int
    place: str
    """Its field, and a passage's number there from 1."""
    excerpt: str
    surroundings: tuple[str, str]
    """What stands before and after a word or a token, which would say little alone."""
    score: float


def fields_of(explanation: Explained) -> list[Field]:
    """A text's fields, in the order in which the model reads them. A picture has none."""
    words, spans = explanation.words or [], explanation.spans or []
    indices: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(explanation.fields or [_PLAIN_TEXT] * len(words)):
        indices[name].append(index)
    texts = explanation.field_texts or _stored_texts(explanation, indices)
    is_plain = [text.name for text in texts] == [_PLAIN_TEXT]
    fields, window = [], details_of(explanation).get("window")
    for given in texts:
        units: list[Unit] = []
        for index in indices[given.name]:
            start = spans[index][0]
            units.append(Unit(index, words[index], start, given.text[spans[index - 1][1] : start] if units else ""))
        outside = (given.text[: given.start], given.text[given.read :])
        cut = " \u2026 ".join(piece for piece in outside if piece.strip())
        first_passage = 1 + (window["passages_before"] if window and window["field"] == given.name else 0)
        read = given.text[given.start : given.read]
        fields.append(Field("" if is_plain else given.name, read, cut, units, given.start, first_passage))
    return fields


def _stored_texts(explanation: Explained, indices: dict[str, list[int]]) -> list[FieldText]:
    """A study stores only the units, so spaces stand for all that was between them."""
    words, spans = explanation.words or [], explanation.spans or []
    texts = dict.fromkeys(indices, "")
    for name, in_field in indices.items():
        for index in in_field:
            texts[name] = texts[name].ljust(spans[index][0]) + words[index]
    texts |= details_of(explanation).get("fixed", {})
    return [FieldText(name, text, len(text)) for name, text in texts.items()]


def best_sources(explanation: Explained, fields: list[Field]) -> list[Source]:
    """The units that `Explanation.top` gives, each with its place."""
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
    """The text before, within and after a span, which may reach beyond it."""
    start, end = (max(edge, 0) for edge in span)
    return text[:start], text[start:end], text[end:]


def around_explained(explanation: Explained) -> tuple[str, str, str]:
    """The response before, within and after the explained span."""
    return around(explanation.response or "", details_of(explanation)["span"])


def explained_text(explanation: Explained) -> str:
    """A class's label, or the explained characters of a response."""
    return explanation.target_label if explanation.response is None else around_explained(explanation)[1]


def response_pieces(explanation: Explained) -> list[tuple[str, int | None]]:
    """The whole response in pieces: each part with its number from 1, and what lies between them with None."""
    text, done = explanation.response or "", 0
    pieces: list[tuple[str, int | None]] = []
    for number, part in enumerate(explanation.parts, 1):
        start, end = details_of(part)["span"]
        pieces += [(text[done:start], None), (text[start:end], number)]
        done = end
    return [*pieces, (text[done:], None)]
