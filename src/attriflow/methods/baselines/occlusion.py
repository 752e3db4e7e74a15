"""Occlusion: each word's (or sentence's, or token's) score is the fall in the output when it alone is deleted."""

import numpy as np

from attriflow.methods.examples import Model, TextExample


def explain(clf: Model, example: TextExample, *, rng: object) -> np.ndarray:
    positions = set(range(len(example.words)))
    shortened = [example.keeping(positions - {deleted}) for deleted in sorted(positions)]
    return example.output - example.outputs(shortened)
