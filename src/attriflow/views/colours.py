"""Scores as colours: blue, through white, to orange."""

from dataclasses import dataclass

import numpy as np

from attriflow.views.explained import Explained
from attriflow.views.layout import Field

_TOWARD, _AGAINST = np.array([240, 140, 50]), np.array([70, 140, 230])


@dataclass(frozen=True)
class ColourScale:
    """Turns scores into *strengths*, which run from -1 (blue) through 0 (white) to 1 (orange)."""

    zero: float
    """The score that is white."""
    extent: float
    """How far from `zero` a score must lie to get the full colour."""

    @classmethod
    def of(cls, scores: np.ndarray, signed: bool) -> "ColourScale":
        """The scale that just holds these scores. Unsigned scores have no natural zero, so their lowest is white."""
        zero = 0.0 if signed or np.ptp(scores) == 0 else float(scores.min())
        return cls(zero, float(np.abs(scores - zero).max()) or 1.0)

    def strengths(self, scores: np.ndarray) -> np.ndarray:
        return ((scores - self.zero) / self.extent).clip(-1, 1)


def on_one_scale(explanation: Explained) -> list[str]:
    """Each score's colour as `#rrggbb`, on one scale for the whole input.

    This suits views that cannot give each of the input's texts a caption with its own scale.
    """
    return hex_colours(ColourScale.of(explanation.scores, explanation.signed).strengths(explanation.scores))


def field_scale(scores: np.ndarray, signed: bool, field: Field) -> ColourScale:
    """The scale for one of the input's texts. `scores` are those of the whole input.

    On one scale, a question's large scores would leave its context nearly white. A text with a single score, such as a
    chat's message, would always get the full colour, and so keeps the whole input's scale.
    """
    return ColourScale.of(scores[field.indices] if len(field.units) > 1 else scores, signed)


def within_fields(explanation: Explained, fields: list[Field]) -> list[str]:
    """Each score's colour as `#rrggbb`, with a separate scale for each of the input's texts, its `fields`."""
    strengths = np.zeros(len(explanation.scores))
    for field in fields:
        scale = field_scale(explanation.scores, explanation.signed, field)
        strengths[field.indices] = scale.strengths(explanation.scores[field.indices])
    return hex_colours(strengths)


def tints(strengths: np.ndarray) -> np.ndarray:
    """The RGB colour of each value from -1 (blue) through 0 (white) to 1 (orange), along a new last axis."""
    hue = np.where(strengths[..., None] >= 0, _TOWARD, _AGAINST)
    return (255 + np.abs(strengths)[..., None] * (hue - 255)).round().astype(np.uint8)


def hex_colours(strengths: np.ndarray) -> list[str]:
    """The colour of each value from -1 to 1, as `#rrggbb`."""
    return [f"#{bytes(tint).hex()}" for tint in tints(strengths)]


def palette(steps: int) -> list[str]:
    """This many colours as `#rrggbb`, evenly spaced from full blue to full orange."""
    return hex_colours(np.linspace(-1, 1, steps))
