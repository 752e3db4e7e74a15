"""The fall in the explained output when one word is deleted."""

from typing import Any

import numpy as np

from attriflow.methods.examples import TextExample


def explain(clf: Any, example: TextExample, *, rng: Any) -> np.ndarray:
    positions = set(range(len(example.words)))
    return example.output - example.outputs([example.keeping(positions - {gone}) for gone in sorted(positions)])
