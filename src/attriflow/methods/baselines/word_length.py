"""The word-length control: each unit's score is its number of characters, since long words tend to matter."""

import numpy as np

from attriflow.methods.explanation import Outline


def explain(clf: object, example: Outline, *, rng: object) -> np.ndarray:
    return np.array([len(word) for word in example.words], float)
