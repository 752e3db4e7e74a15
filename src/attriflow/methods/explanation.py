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
    """The scores: (units,) for a text, or (height, width) for a picture."""
    rest: float | None = None
    """The part of the explained output that belongs to no unit. Only methods that add up to the output set it."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further results for the explanation's `details`, such as the layer that the method read."""
    diagnostics: Diagnostics = field(default_factory=dict)
    """Numbers about the method's own fit. They join the explanation's `details`, and a study reports them as metrics.

    Compute them within `timing.untimed()`, or they count as part of the method's time.
    """


@dataclass
class Outline:
    """The part of an example that a control reads. A study can build it without loading the model."""

    shape: tuple[int, ...]
    """The shape of the scores: (units,) or (height, width)."""
    words: list[str]
    """The text of each unit."""
    fields: list[str]
    """The name of the field that each unit belongs to."""
    fixed: dict[str, str]
    """The text of each field that gets no scores, by the field's name."""
    response: str | None
    """The text of the response or the extracted answer, if the model gives one."""


@dataclass(eq=False)
class Explanation:
    """One method's scores for one input, with the output that they explain. `attriflow.explain` returns these.

    A notebook displays an explanation as coloured words, or as a heat map on the picture.

    Example:
        >>> (explanation,) = attriflow.explain(clf, ["The battery is awful."])
        >>> explanation.words
        ['The', 'battery', 'is', 'awful.']
        >>> explanation.scores.shape
        (4,)
    """

    method: str
    """The name of the method that gave the scores."""
    signed: bool
    """Whether a negative score counts against the explained output. Unsigned scores only say how much a unit counts."""
    words: list[str] | None
    """The text of each unit, be it a token, a word, a sentence or a passage. A picture has `None`."""
    spans: list[tuple[int, int]] | None
    """Each unit's start and end, in characters of its field's text. A picture has `None`."""
    scores: np.ndarray
    """One score for each unit of a text. For a picture, a map of the model's input, of shape (height, width)."""
    target: int
    """The index of the class that is explained. It is 0 for a model without classes."""
    output: float
    """The number that the scores explain, such as a class's margin, a logit, or a sum over a response's tokens."""
    rest: float | None = None
    """The part of `output` that belongs to no unit. Only methods that add up to the output set it."""
    residual: float | None = None
    """`output - scores.sum() - rest`, which is zero for an exact method. It is `None` where `rest` is."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further results by name, which depend on the method and the task. They include the `diagnostics`."""
    fields: list[str] | None = None
    """The name of the field that each unit belongs to, such as "question". A picture has `None`."""
    response: str | None = None
    """The whole response, or the extracted answer. `details["span"]` is the part of it that is explained."""
    target_label: str = field(default="", repr=False)
    """What is explained, in words: the class's label, the explained part of a response, an answer, or "cosine"."""
    picture: np.ndarray | None = field(default=None, repr=False)
    """The picture as the model saw it, as bytes of shape (height, width, 3). A text has `None`."""
    diagnostics: Diagnostics = field(default_factory=dict, repr=False)
    """Numbers about the method's own work, such as the error of its fit. A study reports them beside the metrics."""
    parts: list["Explanation"] = field(default_factory=list, repr=False)
    """One explanation for each sentence, word or token of the response, if `explain` was given `split`."""
    field_texts: list[FieldText] = field(default_factory=list, repr=False)
    """The whole text of each of the input's fields, with or without scores, in the order in which the model reads them.

    The list is empty in an explanation that was read back from a study's files.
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
