"""Insertion and deletion curves: one minus the true label's probability, as more and more words are kept.

Insertion keeps the words with the highest scores first, and deletion those with the lowest. A curve has a point at each
tenth of the text, from no word to all. A share that is no whole number of words is interpolated: 20% of six words is
four fifths of the value at one word, and a fifth of that at two.
"""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values
from attriflow.metrics.faithfulness import class_probabilities

_PERCENTS = np.arange(0, 101, 10)


def evaluate(cases: Iterable[Case], context: Context, *, step: int | None = None) -> Results:
    """Yield the points of each explanation's insertion and deletion curves, and the area under each curve.

    The values are None for constant scores, and for a wrong prediction unless there are two classes.
    """
    for case in filter(context.judges_faithfulness, cases):
        example, label = case.example, case.record.label
        n_words = len(example.words)
        word_counts = _PERCENTS * n_words / 100
        steps = (list(range(step, n_words + 1, step)) or [n_words]) if step else []
        sizes = _sizes_to_measure(word_counts, steps)
        texts = {}
        for key, explanation in case.explanations.items():
            # With two classes, the margin of one is minus the margin of the other.
            is_flipped = explanation.signed and not case.correct
            order = context.order(-explanation.scores if is_flipped else explanation.scores, case)
            for curve, ranking in (("insertion", order), ("deletion", order[::-1])):
                texts[key, curve] = [example.keeping(ranking[:n], context.settings.replacement) for n in sizes]
        probabilities = class_probabilities(
            case, context, (text for curve_texts in texts.values() for text in curve_texts)
        )
        for (key, curve), curve_texts in texts.items():
            lost = [1 - probabilities[text][label] for text in curve_texts]
            at_points = np.interp(word_counts, sizes, lost)
            area = np.interp(steps, sizes, lost).mean() if steps else np.trapezoid(at_points, _PERCENTS / 100)
            values: Values = {f"{curve}_aopc": float(area)}
            values |= {f"{curve}_at_{p}": float(value) for p, value in zip(_PERCENTS, at_points, strict=True)}
            is_defined = (case.correct or len(context.clf.labels) == 2) and np.ptp(case.explanations[key].scores) > 0
            yield case, key, values if is_defined else dict.fromkeys(values)


def _sizes_to_measure(points: np.ndarray, steps: list[int]) -> list[int]:
    """The numbers of kept words at which the model must run, for a curve with these `points`, in fractional words.

    They are the `steps`, and the whole numbers on both sides of each point that lies outside the steps' range.
    """
    outside = points[(points < steps[0]) | (points > steps[-1])] if steps else points
    return np.unique([*steps, *np.floor(outside), *np.ceil(outside)]).astype(int).tolist()
