"""Sharing one forward pass among the parts of a generated response, such as its sentences, that are explained apart.

It is for methods whose scores are linear in the explained output.
"""

from collections.abc import Sequence

import numpy as np

from attriflow.methods.examples import Example


def without_parts(examples: Sequence[Example]) -> list[Example]:
    """Drop the examples that are in another's `parts`, such as a response's sentences. They share its forward pass."""
    parts = {part for example in examples for part in example.parts}
    return [example for example in examples if example not in parts]


def part_weights(batch: Sequence[Example], targets: Sequence[int], count: int) -> np.ndarray:
    """Return the weight of each of the model's `count` logits in each part's explained output: (parts, rows, count).

    A part is a sentence, word or token of a response that is split. An example that is not split counts as one part. A
    row with fewer parts than the others is padded with zeros.
    """
    weights = np.zeros((max(len(example.parts) or 1 for example in batch), len(batch), count))
    for row, (example, target) in enumerate(zip(batch, targets, strict=True)):
        for number, part in enumerate(example.parts or [example]):
            weights[number, row] = part.objective.weights(count, target)
    return weights
