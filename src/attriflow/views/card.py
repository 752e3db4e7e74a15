"""A card: the HTML panel that shows one explanation in a web page or a notebook.

The card's script only switches between the views that are computed here. Each text of the input has its own colour
scale, unless it has only one score: then it uses the whole input's. Where scripts are stripped, as in an untrusted
notebook, the colours are those for the whole response, and the top-scoring pieces of the input are listed for every
part of the response.
"""

from dataclasses import dataclass

from attriflow.views.colours import on_one_scale, within_fields
from attriflow.views.explained import Explained, details_of
from attriflow.views.layout import Field, Source, Unit, around, best_sources, explained_text, fields_of

_CONTEXT = "context"
"""The name of the input text from which a question-answering model extracts its answer."""


@dataclass(frozen=True)
class Selection:
    """What an explanation's HTML panel shows when the reader selects the whole explained output, or one part of a
    response, such as a sentence."""

    text: str
    """The explained class's label, or the selected text of the response."""
    numbers: str
    """The line that `output_summary` gives, such as `occlusion, output 2.310`."""
    sources: list[tuple[Source, str]]
    """The highest-scoring words or other pieces of the input, each with its colour. They may come from any of the
    input's texts, so their colours share one scale."""
    colours: list[str]
    scores: list[str]
    scales: list[str]
    """For each of the input's texts, a caption with the range of its scores, such as `scores from -0.2 to +1.5`."""


class Card:
    """The texts, colours and captions with which the template `card.html` shows one explanation as an HTML panel."""

    def __init__(self, explanation: Explained) -> None:
        self.fields = fields_of(explanation)
        self.choices = [self._selection(part) for part in (explanation, *explanation.parts)] if self.fields else []
        """What the reader can select: the whole explained output, and then each part of a response."""
        self.lists_sources = explanation.response is not None or any(field.has_passages for field in self.fields)
        self.prediction = _prediction_line(explanation)
        self._answer = details_of(explanation).get("in_context")

    def around_answer(self, field: Field, unit: Unit) -> tuple[str, str, str]:
        """Split the text of `unit`, such as a word, into what lies before, within and after the extracted answer.

        Without such an answer in this field, the whole text counts as before.
        """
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
    """A line with the method's name and the explained output, such as `occlusion, output 2.310`.

    If the method's scores add up to the output, the line also has `rest`, the part that belongs to no piece of the
    input, and `residual`, which is `output - scores.sum() - rest`.
    """
    text = f"{explanation.method}, output {explanation.output:.3f}"
    if explanation.residual is None:
        return text
    return f"{text}, rest {explanation.rest:.3f}, residual {explanation.residual:.1e}"


def _prediction_line(explanation: Explained) -> str:
    """The words that follow the explained class: whether the model predicts it, and with which probability.

    Empty for a model that chooses no class.
    """
    details = details_of(explanation)
    if "predicted_label" not in details:
        return ""
    probability = f"with probability {percentage(details['predicted_probability'])}"
    if details["predicted_label"] == explanation.target_label:
        return f"is predicted, {probability}"
    return f"is explained, but the model predicts \u201c{details['predicted_label']}\u201d, {probability}"


def percentage(probability: float) -> str:
    """A probability such as `97.3%`. Rounding never makes it read as certain."""
    return "over 99.9%" if probability > 0.999 else f"{probability:.1%}"


def _scale_caption(explanation: Explained, field: Field) -> str:
    if not field.units:
        return "not scored"
    scores = explanation.scores[field.indices]
    if len(scores) == 1:
        return f"score {scores[0]:+.3g}"
    total = f", sum {scores.sum():+.3g}" if explanation.signed else ""
    return f"scores from {scores.min():+.3g} to {scores.max():+.3g}{total}"
