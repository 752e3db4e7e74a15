"""Symmetric relevance gain (Blücher et al., arXiv 2401.06654), over the words of a text or the patches of a picture.

It is the mean output as the lowest scores are removed first, minus that as the highest are removed first. A random
order gives 0 on average, whatever removal itself does to the model.
"""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from attriflow.methods.examples import ImageExample
from attriflow.metrics.cases import Case, Context, Results
from attriflow.metrics.patches import Patches, Removed


def evaluate(
    cases: Iterable[Case], context: Context, *, steps: int, patch: int, perturb_baseline: str = "zero"
) -> Results:
    """Yield each explanation's symmetric relevance gain, or None if its scores are constant.

    That is the mean over the steps of the output without the lowest-ranked words or patches, minus the output without
    as many of the highest-ranked.
    """
    for case in cases:
        is_image = isinstance(case.example, ImageExample)
        if not (is_image or context.judges_faithfulness(case)):
            continue
        patches = Patches(case, patch, perturb_baseline) if is_image else None
        curves = {}
        for key, explanation in case.explanations.items():
            scores = explanation.scores
            if np.ptp(scores) > 0:
                by_unit = patches.sums(scores) if patches else scores
                curves[key] = _removal_pairs(context.order(by_unit, case), steps)
        pairs = chain.from_iterable(curves.values())
        removals = list(dict.fromkeys(chain.from_iterable(pairs)))
        outputs = _picture_outputs(patches, removals) if patches else _text_outputs(case, context, removals)
        output_without = dict(zip(removals, outputs, strict=True))
        for key in case.explanations:
            gaps = [output_without[worst] - output_without[best] for worst, best in curves.get(key, ())]
            yield case, key, {"srg": float(np.mean(gaps)) if gaps else None}


def _removal_pairs(order: list[int], steps: int) -> list[tuple[Removed, Removed]]:
    """For each step, the set of the n lowest-ranked words or patches and the set of the n highest.

    `order` runs from highest to lowest. Removing nothing and removing everything are left out, since both orders give
    the same output there.
    """
    sizes = np.unique(np.linspace(0, len(order), steps + 1).round().astype(int))[1:-1]
    return [(frozenset(order[-size:]), frozenset(order[:size])) for size in sizes]


def _text_outputs(case: Case, context: Context, removals: list[Removed]) -> Iterable[float]:
    example = case.example
    units = set(range(len(example.words)))
    texts = [example.keeping(units - removed, context.settings.replacement) for removed in removals]
    return case.measure(texts)[0]


def _picture_outputs(patches: Patches, removals: list[Removed]) -> Iterable[float]:
    example = patches.case.example
    return example.explained_in(patches.logits_without(removals)) if removals else []
