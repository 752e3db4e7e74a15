"""`Scores`, which a method returns, and `Explanation`, which the user gets."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from attriflow.errors import AttriflowError
from attriflow.files import plain
from attriflow.views.explained import FieldText, best_first
from attriflow.views.latex import explanation_latex

Diagnostics = dict[str, float | None]
"""Numbers about a method's own work, such as the error of its fit, by name. `None` stands for an undefined number."""
_DICT_KEYS = (
    "method",
    "signed",
    "words",
    "spans",
    "scores",
    "target",
    "output",
    "rest",
    "residual",
    "details",
    "fields",
    "response",
)
"""The fields of an explanation that `to_dict` returns, in order. Users' programs and stored files rely on them."""


@dataclass
class Scores:
    """What a method returns for one example, if it has more to say than a bare array of scores."""

    values: np.ndarray
    """The scores: one for each of a text's `example.words`, or (height, width) for a picture."""
    rest: float | None = None
    """The part of the explained output that no score holds, such as the prompt's share.

    It is `None` unless the method's scores and this number are meant to add up to the output.
    """
    details: dict[str, Any] = field(default_factory=dict)
    """Further results for the explanation's `details`, such as the layer that the method read."""
    diagnostics: Diagnostics = field(default_factory=dict)
    """Numbers about the method's own fit. They join the explanation's `details`, and a study reports them as metrics.

    Compute them within `timing.untimed()`, or they count as part of the method's time.
    """
    signed: bool | None = None
    """Whether a negative score counts against the output, if that depends on the options. By default the method's
    entry in the registry says."""


@dataclass
class Outline:
    """An example without its model: the scores' shape and the texts. A study can build it without loading the model.

    That is all that most controls (trivial methods, such as random scores) read.
    """

    shape: tuple[int, ...]
    """The shape of the scores: (len(words),) for a text, or (height, width) for a picture."""
    words: list[str]
    """The pieces of text that get one score each: words, or else tokens, sentences or passages."""
    fields: list[str]
    """For each of `words`, the name of the input's text that it is in, such as "question" or "context"."""
    fixed: dict[str, str]
    """The input's texts that get no scores, by name, such as {"question": "Who won?"}."""
    response: str | None
    """The text of the response or the extracted answer, if the model gives one."""


@dataclass(eq=False)
class Explanation:
    """One method's scores for one input, with the output that they explain. `attriflow.explain` returns these.

    A notebook displays an explanation as coloured words, or as a heat map on the picture.

    Example:
        >>> clf = attriflow.load_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        >>> (explanation,) = attriflow.explain(clf, ["The battery is awful."])
        >>> explanation.words
        ['The', 'battery', 'is', 'awful.']
        >>> explanation.scores.shape
        (4,)
    """

    method: str
    """The name of the method that gave the scores."""
    signed: bool
    """Whether a negative score counts against the explained output. Unsigned scores only say how much a word counts."""
    words: list[str] | None
    """The pieces of text that get one score each: words, or else tokens, sentences or passages.

    A picture has `None`.
    """
    spans: list[tuple[int, int]] | None
    """The start and end of each of `words`, in characters of the input text that it is in. A picture has `None`."""
    scores: np.ndarray
    """For a text, one score for each of `words`. For a picture, a map (height, width) of the model's input."""
    target: int
    """The index of the class that is explained. It is 0 for a model without classes."""
    output: float
    """The number that the scores explain, such as a class's margin, a logit, or a sum over a response's tokens."""
    rest: float | None = None
    """The part of `output` that no score holds, such as the prompt's share or a baseline's output.

    It is `None` unless the method's scores and this number are meant to add up to `output`.
    """
    residual: float | None = None
    """`output - scores.sum() - rest`, which is zero for an exact method. It is `None` if `rest` is `None`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further results by name, which depend on the method and the task. They include the `diagnostics`."""
    fields: list[str] | None = None
    """For each of `words`, the name of the input's text that it is in, such as "question". A picture has `None`."""
    response: str | None = None
    """The whole generated response or extracted answer, or `None` for other tasks.

    `details["span"]` is the part of it that is explained.
    """
    target_label: str = field(default="", repr=False)
    """What is explained, in words: the class's label, the explained part of a response, an answer, or "cosine"."""
    picture: np.ndarray | None = field(default=None, repr=False)
    """The picture as the model saw it, as bytes of shape (height, width, 3). A text has `None`."""
    diagnostics: Diagnostics = field(default_factory=dict, repr=False)
    """Numbers about the method's own work, such as the error of its fit. A study reports them beside the metrics."""
    parts: list["Explanation"] = field(default_factory=list, repr=False)
    """One explanation for each sentence, word or token of the response, if `explain` was given `split`."""
    field_texts: list[FieldText] = field(default_factory=list, repr=False)
    """Each of the input's texts in full, such as a question and its context, in the order that the model reads them.

    Texts without scores are included. The list is empty for a picture, and after reading back from a study's files.
    """

    def top(self, count: int = 3) -> list[tuple[str, float]]:
        """Return the units of a text that have the highest scores.

        Args:
            count: How many units to return, at most.

        Returns:
            Each unit's text and its score, the highest score first.

        Example:
            >>> (explanation,) = attriflow.explain(clf, ["The battery is awful."], method="word_length")
            >>> explanation.top(2)
            [('battery', 7.0), ('awful.', 6.0)]
        """
        if self.words is None:
            raise AttriflowError("Only a text's explanation has units. A picture's pixels are in its 'scores'.")
        if not isinstance(count, Integral) or count < 0:
            raise AttriflowError(f"top takes the number of units to give, not {count!r}.")
        return [(self.words[index], float(self.scores[index])) for index in best_first(self.scores, count)]

    def to_dict(self) -> dict[str, object]:
        """Return the explanation in JSON's types, with lists in place of arrays.

        Returns:
            The fields `method`, `signed`, `words`, `spans`, `scores`, `target`, `output`, `rest`, `residual`,
            `details`, `fields` and `response`. If the response was split, `parts` holds such a dict for each part.

        Example:
            >>> Path("explanation.json").write_text(json.dumps(explanation.to_dict()))
        """
        as_dict: dict[str, object] = {name: plain(getattr(self, name)) for name in _DICT_KEYS}
        if self.parts:
            as_dict["parts"] = [part.to_dict() for part in self.parts]
        return as_dict

    def to_latex(self) -> str:
        """Return a text's units as LaTeX, coloured by their scores.

        Returns:
            One paragraph, and one more for each part of a split response. The document needs the package xcolor.

        Example:
            >>> Path("explanation.tex").write_text(explanation.to_latex())
        """
        if self.words is None:
            raise AttriflowError("Only a text's explanation has LaTeX. Draw a picture's from its 'scores'.")
        return explanation_latex(self)

    def _repr_html_(self) -> str:
        from attriflow.views.display import notebook_html  # Only a notebook should wait for Jinja.

        return notebook_html(self)
