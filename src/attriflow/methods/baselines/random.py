"""The random control, a trivial method to beat: each word or pixel gets a score drawn uniformly between 0 and 1."""

import numpy as np

from attriflow.methods.explanation import Outline


def explain(clf: object, example: Outline, *, rng: np.random.Generator) -> np.ndarray:
    return rng.random(example.shape)
