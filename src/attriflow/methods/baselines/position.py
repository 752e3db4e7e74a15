"""The position control, a trivial method to beat: earlier words score higher, since answers tend to come early."""

import numpy as np

from attriflow.methods.explanation import Outline


def explain(clf: object, example: Outline, *, rng: object) -> np.ndarray:
    return np.arange(len(example.words), 0, -1, dtype=float)
