"""A card: all that a web page or a notebook shows of one explanation.

The card's script only switches between the views that are computed here. A field with a single unit uses the whole
input's colour scale. Where scripts are stripped, as in an untrusted notebook, the colours are those for the whole
response, and the best units of every part are listed.
"""

from dataclasses import dataclass

from attriflow.views.colours import on_one_scale, within_fields
from attriflow.views.explained import Explained, details_of
from attriflow.views.layout import Field, Source, Unit, around, best_sources, explained_text, fields_of

_CONTEXT = "context"
"""The name of the field from which a question-answering model extracts its answer."""


@dataclass(frozen=True)
class Selection:
    """What a card shows when the reader selects the whole explained output, or one part of a response."""

    text: str
    """The explained class's label, or the selected text of the response."""
    numbers: str
    """A line with the method and the explained output, and for a complete method the rest and the residual."""
    sources: list[tuple[Source, str]]
    """The best units, each with its colour. They may come from any field, so their colours share one scale."""
    colours: list[str]
    scores: list[str]
    scales: list[str]
    """For each field, a caption that says which scores its colours stand for."""


class Card:
    """The fields, colours and captions that the template `card.html` needs to show one explanation."""

    def __init__(self, explanation: Explained) -> None:
        self.fields = fields_of(explanation)
        self.choices = [self._selection(part) for part in (explanation, *explanation.parts)] if self.fields else []
        """What the reader can select: the whole explained output, and then each part of a response."""
        self.lists_sources = explanation.response is not None or any(field.has_passages for field in self.fields)
        self._answer = details_of(explanation).get("in_context")

    def around_answer(self, field: Field, unit: Unit) -> tuple[str, str, str]:
        """Split a unit's text into what lies before, within and after the answer that the model has extracted."""
        if self._answer is None or field.name != _CONTEXT:
            return unit.text, "", ""
        return around(unit.text, (self._answer[0] - unit.start, self._answer[1] - unit.start))

    def _selection(self, explanation: Explained) -> Selection:
        comparable = on_one_scale(explanation)
        return Selection(
            text=explained_text(explanation),
            numbers=output_summary(explanation),
            sources=[(source, comparable[source.index]) for source in best_sources(explanation, self.fields)],
            colours=within_fields(explanation, self.fields),
            scores=[f"{score:+.3g}" for score in explanation.scores],
            scales=[_scale_caption(explanation, field) for field in self.fields],
        )


def output_summary(explanation: Explained) -> str:
    """A line with the method and the explained output, and for a complete method the rest and the residual."""
    text = f"{explanation.method}, output {explanation.output:.3f}"
    if explanation.residual is None:
        return text
    return f"{text}, rest {explanation.rest:.3f}, residual {explanation.residual:.1e}"


def _scale_caption(explanation: Explained, field: Field) -> str:
    if not field.units:
        return "not scored"
    scores = explanation.scores[field.indices]
    if len(scores) == 1:
        return f"score {scores[0]:+.3g}"
    total = f", sum {scores.sum():+.3g}" if explanation.signed else ""
    return f"scores from {scores.min():+.3g} to {scores.max():+.3g}{total}"
