"""The control that knows only that long words tend to matter."""

from typing import Any

import numpy as np


def explain(clf: Any, example: Any, *, rng: Any) -> np.ndarray:
    return np.array([len(word) for word in example.words], float)
