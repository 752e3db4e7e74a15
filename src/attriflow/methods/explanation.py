"""What a method returns, and what the user gets."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from attriflow.files import plain


@dataclass
class Scores:
    values: np.ndarray
    rest: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    diagnostics: dict[str, float | None] = field(default_factory=dict)
    """Numbers about the method's own fit. They join `details`, and a study reports them as metrics."""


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
    """The units: words, or sentences."""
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
    """A language model's whole response. `details["span"]` is the part of it that is explained."""
    _label: str = field(default="", repr=False)
    _picture: np.ndarray | None = field(default=None, repr=False)
    _diagnostics: dict[str, float | None] = field(default_factory=dict, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The public fields in JSON's types."""
        return {f.name: plain(getattr(self, f.name)) for f in fields(self) if not f.name.startswith("_")}

    def _repr_html_(self) -> str:
        from attriflow.display import notebook_html

        return notebook_html(self)
