"""Comprehensiveness and sufficiency, scaled between the least and the most that any order of the words can reach.

This is the normalised area over the perturbation curve of Edin et al., arXiv 2408.08137. Raw values do not compare
between models, because those limits differ with the model and the text.

The limits are exact for texts of up to `exact_words` words, 8 by default. Longer texts take a beam search, and a method
that does better than the beam scores 0 or 1. Where all orders are alike, or beyond `max_words`, there is no value.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values

Removed = frozenset[int]
"""The positions of the words that are removed from a text."""
_MIN_SPAN = 1e-6
"""If the areas under the best and the worst order's perturbation curves differ by no more than this, the metrics are
undefined."""
_NAMES = ("normalised_comprehensiveness", "normalised_sufficiency")


def evaluate(cases: Iterable[Case], context: Context, *, exact_words: int, beam: int, max_words: int) -> Results:
    """Yield each explanation's normalised comprehensiveness and sufficiency.

    Both are None for constant scores, a text of more than `max_words` words, or one on which all orders do alike.
    """
    for case in filter(context.judges_faithfulness, cases):
        n_words = len(case.example.words)
        curve = _Curve(case, context)
        beam_width = None if n_words <= exact_words else beam
        limits = [curve.extreme_area(sign, beam_width) for sign in (-1, 1)] if n_words <= max_words else [0, 0]
        for key, explanation in case.explanations.items():
            values: Values = dict.fromkeys(_NAMES)
            if limits[1] - limits[0] > _MIN_SPAN and np.ptp(explanation.scores) > 0:
                order = context.order(explanation.scores, case)
                areas = np.array([curve.area(order), curve.area(order[::-1])])
                # A method's order may do better than the beam's.
                values = dict(zip(_NAMES, ((areas - limits[0]) / (limits[1] - limits[0])).clip(0, 1), strict=True))
            yield case, key, values


class _Curve:
    """The fall in the predicted class's probability as one text's words are removed.

    The model runs only once for each set of removed words.
    """

    def __init__(self, case: Case, context: Context) -> None:
        self.case = case
        self.replacement = context.settings.replacement
        self.words = frozenset(range(len(case.example.words)))
        self.probabilities: dict[Removed, float] = {}

    def falls(self, removals: Collection[Removed]) -> list[float]:
        """How far the probability falls without each of these sets of words."""
        nothing: Removed = frozenset()
        unmeasured = [removed for removed in dict.fromkeys((nothing, *removals)) if removed not in self.probabilities]
        if unmeasured:
            texts = [self.case.example.keeping(self.words - removed, self.replacement) for removed in unmeasured]
            self.probabilities |= dict(zip(unmeasured, np.exp(self.case.measure(texts)[1]), strict=True))
        return [self.probabilities[nothing] - self.probabilities[removed] for removed in removals]

    def area(self, order: Sequence[int]) -> float:
        """The mean fall as the words are removed one by one, in this order."""
        return float(np.mean(self.falls([frozenset(order[:size]) for size in range(1, len(order) + 1)])))

    def extreme_area(self, sign: int, beam_width: int | None) -> float:
        """The largest `area` of any order of removing the words, or with `sign` -1 the smallest.

        It is found by beam search, or exactly if `beam_width` is None. What an order can still gain depends only on
        which words are gone, so each set of removed words keeps only its best total.
        """
        best: dict[Removed, float] = {frozenset(): 0.0}
        for _ in self.words:
            earlier_totals: dict[Removed, float] = {}
            for removed, total in best.items():
                for word in sorted(self.words - removed):
                    larger = removed | {word}
                    earlier_totals[larger] = max(total, earlier_totals.get(larger, -np.inf))
            falls = self.falls(earlier_totals)
            totals = [total + sign * fall for total, fall in zip(earlier_totals.values(), falls, strict=True)]
            best = dict(sorted(zip(earlier_totals, totals, strict=True), key=lambda item: -item[1])[:beam_width])
        return sign * best[self.words] / len(self.words)
