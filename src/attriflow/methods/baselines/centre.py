"""The centre control: a fixed Gaussian blob in the middle of the picture, where a photo's subject tends to lie."""

import numpy as np

from attriflow.methods.explanation import Outline

_WIDTH = 1 / 4
"""The Gaussian's standard deviation, as a share of the picture's height and of its width."""


def explain(clf: object, example: Outline, *, rng: object) -> np.ndarray:
    down, across = ((np.arange(side) - (side - 1) / 2) / side for side in example.shape)
    return np.exp(-(down[:, None] ** 2 + across**2) / (2 * _WIDTH**2))
