"""The word-length control, a trivial method to beat: each word's score is its length, as long words tend to matter."""

import numpy as np

from attriflow.methods.explanation import Outline


def explain(clf: object, example: Outline, *, rng: object) -> np.ndarray:
    return np.array([len(word) for word in example.words], float)
