"""Scores as colours: blue, through white, to orange."""

import numpy as np

from attriflow.views.explained import Explained
from attriflow.views.layout import Field

_TOWARD, _AGAINST = np.array([240, 140, 50]), np.array([70, 140, 230])


def on_one_scale(explanation: Explained) -> list[str]:
    """Each score's colour as `#rrggbb`, on one scale for the whole input.

    This suits views that cannot give each of the input's texts a caption with its own scale.
    """
    return _colours(_strengths(explanation.scores, explanation.signed))


def within_fields(explanation: Explained, fields: list[Field]) -> list[str]:
    """Each score's colour as `#rrggbb`, with a separate scale for each of the input's texts, its `fields`.

    On one scale, a question's large scores would leave its context nearly white. A field with a single score keeps the
    whole input's scale.
    """
    strengths = _strengths(explanation.scores, explanation.signed)
    for field in fields:
        if len(field.units) > 1:  # A lone unit, such as a chat's message, would always be at full strength.
            strengths[field.indices] = _strengths(explanation.scores[field.indices], explanation.signed)
    return _colours(strengths)


def heat_pixels(explanation: Explained) -> np.ndarray:
    """An image's attribution map as RGB pixels of shape (height, width, 3), over a faint grey copy of the image.

    Colours saturate at the 99th percentile of the absolute scores, and nothing is smoothed.
    """
    scores = explanation.scores if explanation.signed else explanation.scores - explanation.scores.min()
    full_strength = np.quantile(np.abs(scores), 0.99) or np.abs(scores).max() or 1
    tints = _tints((scores / full_strength).clip(-1, 1))
    grey = 1.0 if explanation.picture is None else explanation.picture.mean(-1, keepdims=True) / 255
    return (tints * (0.7 + 0.3 * grey)).astype(np.uint8)


def _strengths(scores: np.ndarray, signed: bool) -> np.ndarray:
    """Scale scores to lie from -1 to 1. Unsigned scores have no natural zero, so their lowest becomes 0, for white."""
    shifted = scores if signed or np.ptp(scores) == 0 else scores - scores.min()
    return shifted / (np.abs(shifted).max() or 1)


def _tints(strengths: np.ndarray) -> np.ndarray:
    """The RGB colour of each value from -1 (blue) through 0 (white) to 1 (orange), along a new last axis."""
    hue = np.where(strengths[..., None] >= 0, _TOWARD, _AGAINST)
    return (255 + np.abs(strengths)[..., None] * (hue - 255)).round().astype(np.uint8)


def _colours(strengths: np.ndarray) -> list[str]:
    return [f"#{bytes(tint).hex()}" for tint in _tints(strengths)]
