"""Symmetric relevance gain (Blücher et al., arXiv 2401.06654): removing the worst units first against the best first.

A random order gives 0, whatever removal itself does to the model.
"""

from collections.abc import Iterable

import numpy as np
import torch

from attriflow.methods.examples import ImageExample, output_weights
from attriflow.metrics.cases import Case, Context, Results
from attriflow.metrics.patch_deletion import patch_numbers

Removed = frozenset[int]


def evaluate(cases: Iterable[Case], context: Context, *, steps: int, patch: int) -> Results:
    for case in cases:
        is_image = isinstance(case.example, ImageExample)
        if not (is_image or context.judges_faithfulness(case)):
            continue
        patch_at = patch_numbers(case.example.shape, patch) if is_image else None
        curves = {}
        for key, explanation in case.explanations.items():
            scores = explanation.scores
            if np.ptp(scores) > 0:
                by_unit = scores if patch_at is None else np.bincount(patch_at.ravel(), scores.ravel())
                curves[key] = _removals(context.order(by_unit, case), steps)
        distinct = list(dict.fromkeys(gone for pairs in curves.values() for pair in pairs for gone in pair))
        found = _texts(case, context, distinct) if patch_at is None else _pictures(case.example, patch_at, distinct)
        output = dict(zip(distinct, found, strict=True))
        for key in case.explanations:
            gaps = [output[worst] - output[best] for worst, best in curves.get(key, ())]
            yield case, key, {"srg": float(np.mean(gaps)) if gaps else None}


def _removals(order: list[int], steps: int) -> list[tuple[Removed, Removed]]:
    """At each point, the worst units and as many of the best. The curves' ends are left out, since they meet there."""
    sizes = np.unique(np.linspace(0, len(order), steps + 1).round().astype(int))[1:-1]
    return [(frozenset(order[-size:]), frozenset(order[:size])) for size in sizes]


def _texts(case: Case, context: Context, removals: list[Removed]) -> Iterable[float]:
    example, units = case.example, set(range(len(case.example.words)))
    texts = [example.keeping(units - gone, context.settings.replacement) for gone in removals]
    return example.outputs(texts) if texts else []


def _pictures(example: ImageExample, patch_at: np.ndarray, removals: list[Removed]) -> Iterable[float]:
    clf, pixels, rows = example.clf, example.pixels, example.rows_a_batch
    for start in range(0, len(removals), rows):
        masks = (torch.from_numpy(np.isin(patch_at, list(gone))) for gone in removals[start : start + rows])
        logits = clf.query([pixels.masked_fill(mask.to(pixels.device), 0) for mask in masks])
        yield from np.asarray(logits) @ output_weights(clf, example.target)
