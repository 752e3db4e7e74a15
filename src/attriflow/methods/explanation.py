"""What a method returns, and what the user gets."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from attriflow.errors import AttriflowError
from attriflow.files import plain
from attriflow.views.explained import FieldText, best_first
from attriflow.views.latex import explanation_latex

Diagnostics = dict[str, float | None]


@dataclass
class Scores:
    values: np.ndarray
    rest: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=dict)
    """Numbers about the method's own fit. They join `details`, and a study reports them as metrics."""
    costly_diagnostics: Callable[[], Diagnostics] | None = None
    """More of them, which are computed only if someone reads `details`."""


@dataclass
class Outline:
    """All that a method without a model reads of an example."""

    shape: tuple[int, ...]
    words: list[str]
    fields: list[str]
    fixed: dict[str, str]
    response: str | None


@dataclass(eq=False)
class Explanation:
    """One input's scores, and what they explain."""

    method: str
    signed: bool
    words: list[str] | None
    """The units: tokens, words, sentences or passages."""
    spans: list[tuple[int, int]] | None
    scores: np.ndarray
    """One score a word, or (height, width) of the model's input."""
    target: int
    output: float
    """The number explained: a margin, a logit, or the sum over a response's tokens."""
    rest: float | None = None
    """Complete methods: the attribution outside `scores`."""
    residual: float | None = None
    """Complete methods: output - scores.sum() - rest."""
    details: dict[str, Any] = field(default_factory=dict)
    fields: list[str] | None = None
    """Each unit's field. Its span counts within that field's text."""
    response: str | None = None
    """The whole response, or the extracted answer. `details["span"]` is the part of it that is explained."""
    target_label: str = field(default="", repr=False)
    picture: np.ndarray | None = field(default=None, repr=False)
    diagnostics: Diagnostics = field(default_factory=dict, repr=False)
    parts: list["Explanation"] = field(default_factory=list, repr=False)
    """With `split`, one explanation for each part of the response."""
    field_texts: list[FieldText] = field(default_factory=list, repr=False)
    """All the input's fields, in the order in which the model reads them. A study does not store them here."""

    def top(self, count: int = 3) -> list[tuple[str, float]]:
        """The units with the highest scores, best first, each as its text and its score."""
        if self.words is None:
            raise AttriflowError("Only a text's explanation has units. A picture's pixels are in its 'scores'.")
        if not isinstance(count, Integral) or count < 0:
            raise AttriflowError(f"top takes the number of units to give, not {count!r}.")
        return [(self.words[at], float(self.scores[at])) for at in best_first(self.scores, count)]

    def _defer(self, measure: Callable[[], Diagnostics]) -> None:
        """Take `details` away until it is read, and add these numbers then."""
        vars(self)["_waiting"] = (vars(self).pop("details"), vars(self).pop("diagnostics"), measure)

    if not TYPE_CHECKING:  # A type checker would take any attribute to exist.

        def __getattr__(self, name: str) -> object:
            if name not in ("details", "diagnostics") or "_waiting" not in vars(self):
                raise AttributeError(f"'Explanation' object has no attribute '{name}'")
            details, diagnostics, measure = self._waiting
            more = measure()
            vars(self).setdefault("details", details | more)
            self.diagnostics = diagnostics | more
            del self._waiting
            return getattr(self, name)

    def to_dict(self) -> dict[str, object]:
        """The public fields in JSON's types."""
        names = [one.name for one in fields(self) if one.repr]
        parts = {"parts": [part.to_dict() for part in self.parts]} if self.parts else {}
        return {name: plain(getattr(self, name)) for name in names} | parts

    def to_latex(self) -> str:
        """A text's coloured words as a LaTeX paragraph, and one more for each part. It needs xcolor."""
        if self.words is None:
            raise AttriflowError("Only a text's explanation has LaTeX. Draw a picture's from its 'scores'.")
        return explanation_latex(self)

    def _repr_html_(self) -> str:
        from attriflow.views.display import notebook_html  # Only a notebook should wait for Jinja.

        return notebook_html(self)
