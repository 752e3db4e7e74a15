"""The control that knows nothing."""

from typing import Any

import numpy as np


def explain(clf: Any, example: Any, *, rng: np.random.Generator) -> np.ndarray:
    return rng.random(example.shape)
