"""An explanation's texts, cut into what every view shows: the input's named texts (`Field`), their scored pieces
(`Unit`), the top-scoring pieces (`Source`), and the separately explained parts of a response."""

import re
from collections import defaultdict
from dataclasses import dataclass

from attriflow.views.explained import Explained, FieldText, Span, best_first, details_of

_PLAIN_TEXT = "text"
"""The field name that an explanation gives to an input that is one plain string."""
_BLANK_LINE = re.compile(r"\n\s*\n|\u2029")
_SOURCES = 3
"""How many of the input's highest-scoring pieces, such as words or passages, a view lists."""
_EXCERPT = 160
"""The most characters that are shown of a sentence or passage in the list of the highest-scoring ones."""
_SURROUNDINGS = 24
"""How many characters of context are shown on each side of a word or token in the list of the highest-scoring ones."""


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
    """The pieces of this text, such as its words, that have a score. Empty if the text was held fixed and not
    explained."""
    start: int = 0
    """The offset at which `text`, the part that the model has read, begins in the whole text.

    Each `Unit.start` is an offset in the whole text too.
    """
    first_passage: int = 1
    """The number, counted from 1, of the passage with which `text` begins. It is above 1 if the model skipped earlier
    ones."""

    @property
    def indices(self) -> list[int]:
        return [unit.index for unit in self.units]

    @property
    def has_passages(self) -> bool:
        """Whether this text has several scored pieces, and a blank line separates each from the one before."""
        return len(self.units) > 1 and all(unit.opens_paragraph for unit in self.units[1:])


@dataclass(frozen=True)
class Source:
    """One of the input's highest-scoring words, sentences or other pieces, as a view lists it."""

    index: int
    place: str
    """Where the piece stands: the name of its input text, and for a passage its number from 1, as in `context #2`."""
    excerpt: str
    surroundings: tuple[str, str]
    """The text before and after the piece, if it is a word or a token, which would say little alone. Otherwise both are
    empty."""
    score: float


def fields_of(explanation: Explained) -> list[Field]:
    """The input's named texts, each with its scored pieces, in the order in which the model reads. Empty for an
    image."""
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
    """Rebuild the input's texts from their scored pieces and offsets, since a study does not store the texts whole.

    Spaces fill the gaps. Texts that got no scores come from `details["fixed"]`.
    """
    words, spans = explanation.words or [], explanation.spans or []
    texts = dict.fromkeys(indices, "")
    for name, in_field in indices.items():
        for index in in_field:
            texts[name] = texts[name].ljust(spans[index][0]) + words[index]
    texts |= details_of(explanation).get("fixed", {})
    return [FieldText(name, text, len(text)) for name, text in texts.items()]


def best_sources(explanation: Explained, fields: list[Field]) -> list[Source]:
    """The input's three highest-scoring pieces, such as words, as `Explanation.top` gives them, each with its
    location."""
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
    """The text just before and just after `unit`, up to `_SURROUNDINGS` characters each and not beyond a line break.

    Both are empty unless `unit` is one short word or token.
    """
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
    """Cut the response into (text, number) pairs, in order.

    A part that was explained separately, such as a sentence, has its number from 1. The text between parts has None.
    """
    text = explanation.response or ""
    previous_end = 0
    pieces: list[tuple[str, int | None]] = []
    for number, part in enumerate(explanation.parts, 1):
        start, end = details_of(part)["span"]
        pieces += [(text[previous_end:start], None), (text[start:end], number)]
        previous_end = end
    return [*pieces, (text[previous_end:], None)]
