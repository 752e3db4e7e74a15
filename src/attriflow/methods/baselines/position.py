"""The position control: earlier units get higher scores, since answers tend to come early in a text."""

import numpy as np

from attriflow.methods.explanation import Outline


def explain(clf: object, example: Outline, *, rng: object) -> np.ndarray:
    return np.arange(len(example.words), 0, -1, dtype=float)
