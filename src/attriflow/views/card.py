"""All that a page or a notebook shows of one explanation. Its script only switches between what is computed here.

A field with a single unit uses the whole input's colour scale. Where scripts are stripped, as in an untrusted notebook,
the colours are the whole response's, and every part's sources are listed.
"""

from dataclasses import dataclass

from attriflow.views.colours import on_one_scale, within_fields
from attriflow.views.explained import Explained, details_of
from attriflow.views.layout import Field, Source, Unit, around, best_sources, explained_text, fields_of

_CONTEXT = "context"
"""The field from which an answer is extracted."""


@dataclass(frozen=True)
class Choice:
    """What a reader can select: all that is explained, or one part of it."""

    text: str
    numbers: str
    """Its output, and what a complete method leaves outside the scores."""
    sources: list[tuple[Source, str]]
    """Each with its colour. They come from any field, and so share one scale."""
    colours: list[str]
    scores: list[str]
    scales: list[str]
    """For each field, the range that its colours stand for."""


class Card:
    def __init__(self, explanation: Explained) -> None:
        self.fields = fields_of(explanation)
        self.choices = [self._choice(one) for one in (explanation, *explanation.parts)] if self.fields else []
        """The whole, and then its parts."""
        self.lists_sources = explanation.response is not None or any(field.has_passages for field in self.fields)
        self._answer = details_of(explanation).get("in_context")

    def around_answer(self, field: Field, unit: Unit) -> tuple[str, str, str]:
        """A unit's text before, within and after the extracted answer."""
        if self._answer is None or field.name != _CONTEXT:
            return unit.text, "", ""
        return around(unit.text, (self._answer[0] - unit.start, self._answer[1] - unit.start))

    def _choice(self, explanation: Explained) -> Choice:
        comparable = on_one_scale(explanation)
        return Choice(
            text=explained_text(explanation),
            numbers=numbers(explanation),
            sources=[(source, comparable[source.index]) for source in best_sources(explanation, self.fields)],
            colours=within_fields(explanation, self.fields),
            scores=[f"{score:+.3g}" for score in explanation.scores],
            scales=[_scale(explanation, field) for field in self.fields],
        )


def numbers(explanation: Explained) -> str:
    text = f"{explanation.method}, output {explanation.output:.3f}"
    if explanation.residual is None:
        return text
    return f"{text}, rest {explanation.rest:.3f}, residual {explanation.residual:.1e}"


def _scale(explanation: Explained, field: Field) -> str:
    if not field.units:
        return "not scored"
    scores = explanation.scores[field.indices]
    if len(scores) == 1:
        return f"score {scores[0]:+.3g}"
    total = f", sum {scores.sum():+.3g}" if explanation.signed else ""
    return f"scores from {scores.min():+.3g} to {scores.max():+.3g}{total}"
