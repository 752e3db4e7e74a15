"""The fall in the predicted class's probability when a map's top patches are set to zero."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.special import softmax

from attriflow.metrics.cases import Case, Context, Results, is_uninformative
from attriflow.metrics.faithfulness import fraction_sizes


def patch_numbers(shape: tuple[int, ...], patch: int) -> np.ndarray:
    """Each pixel's patch."""
    rows, columns = (np.arange(size) // patch for size in shape)
    return rows[:, None] * (columns[-1] + 1) + columns


def evaluate(cases: Iterable[Case], context: Context, *, patch: int, fractions: list[float]) -> Results:
    for case in cases:
        pixels = case.example.pixels
        patch_at = patch_numbers(case.example.shape, patch)
        before = softmax(context.clf.query([pixels])[0])[case.predicted]
        for key, explanation in case.explanations.items():
            if is_uninformative(explanation.scores):
                yield case, key, {"patch_deletion": None}
                continue
            order = context.order(np.bincount(patch_at.ravel(), explanation.scores.ravel()), case)
            masks = [np.isin(patch_at, order[:n]) for n in fraction_sizes(len(order), fractions)]
            deleted = [pixels.masked_fill(torch.from_numpy(mask).to(pixels.device), 0) for mask in masks]
            after = softmax(context.clf.query(deleted), axis=1)[:, case.predicted]
            yield case, key, {"patch_deletion": before - after.mean()}
