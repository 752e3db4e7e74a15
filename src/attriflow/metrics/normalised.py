"""Comprehensiveness and sufficiency between the least and the most that any order can reach on this model and text.

This is the normalised area over the perturbation curve of Edin et al., arXiv 2408.08137. Raw values do not compare
between models, because those limits differ.

The normalised limits are exact for up to 8 words. Longer texts take a beam search, and a method that does better than
the beam scores 0 or 1. Where all orders are alike, or beyond `max_words`, there is no value.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values

Removed = frozenset[int]
_NO_SPAN = 1e-6
_NAMES = ("normalised_comprehensiveness", "normalised_sufficiency")


def evaluate(cases: Iterable[Case], context: Context, *, exact_words: int, beam: int, max_words: int) -> Results:
    for case in filter(context.judges_faithfulness, cases):
        words, curve = len(case.example.words), _Curve(case, context)
        width = None if words <= exact_words else beam
        limits = [curve.extreme_area(sign, width) for sign in (-1, 1)] if words <= max_words else [0, 0]
        for key, explanation in case.explanations.items():
            values: Values = dict.fromkeys(_NAMES)
            if limits[1] - limits[0] > _NO_SPAN and np.ptp(explanation.scores) > 0:
                order = context.order(explanation.scores, case)
                areas = np.array([curve.area(order), curve.area(order[::-1])])
                # A method's order may do better than the beam's.
                values = dict(zip(_NAMES, ((areas - limits[0]) / (limits[1] - limits[0])).clip(0, 1), strict=True))
            yield case, key, values


class _Curve:
    """The predicted class's probability as words are removed one by one. Each text is asked once."""

    def __init__(self, case: Case, context: Context) -> None:
        self.case, self.replacement = case, context.settings.replacement
        self.words = frozenset(range(len(case.example.words)))
        self.known: dict[Removed, float] = {}

    def falls(self, removals: Collection[Removed]) -> list[float]:
        if new := [gone for gone in dict.fromkeys((frozenset[int](), *removals)) if gone not in self.known]:
            texts = [self.case.example.keeping(self.words - gone, self.replacement) for gone in new]
            self.known |= dict(zip(new, np.exp(self.case.measure(texts)[1]), strict=True))
        return [self.known[frozenset()] - self.known[gone] for gone in removals]

    def area(self, order: Sequence[int]) -> float:
        return float(np.mean(self.falls([frozenset(order[:size]) for size in range(1, len(order) + 1)])))

    def extreme_area(self, sign: int, width: int | None) -> float:
        """The largest area, or with -1 the smallest. Exact without a beam's width.

        What an order can still gain depends only on which words are gone, so each set keeps its best way there.
        """
        best: dict[Removed, float] = {frozenset(): 0.0}
        for _ in self.words:
            before: dict[Removed, float] = {}
            for gone, total in best.items():
                for larger in (gone | {word} for word in sorted(self.words - gone)):
                    before[larger] = max(total, before.get(larger, -np.inf))
            totals = [total + sign * fall for total, fall in zip(before.values(), self.falls(before), strict=True)]
            best = dict(sorted(zip(before, totals, strict=True), key=lambda item: -item[1])[:width])
        return sign * best[self.words] / len(self.words)
