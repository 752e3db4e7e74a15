"""Insertion and deletion curves: the true label's probability from only the best, or only the worst, words."""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values
from attriflow.metrics.faithfulness import ask

_PERCENTS = (20, 40, 60, 80)


def evaluate(cases: Iterable[Case], context: Context, *, step: int) -> Results:
    for case in filter(context.judges_faithfulness, cases):
        example, label = case.example, case.record.label
        words = len(example.words)
        sizes = list(range(step, words + 1, step)) or [words]
        texts = {}
        for key, explanation in case.explanations.items():
            # With two classes, the margin of one is minus the margin of the other.
            flipped = explanation.signed and not case.correct
            order = context.order(-explanation.scores if flipped else explanation.scores, case)
            for curve, ranking in (("insertion", order), ("deletion", order[::-1])):
                texts[key, curve] = [example.keeping(ranking[:n], context.settings.replacement) for n in sizes]
        answers = ask(case, context, (text for group in texts.values() for text in group))
        for (key, curve), group in texts.items():
            lost = [1 - answers[text][label] for text in group]
            values: Values = {f"{curve}_aopc": float(np.mean(lost))}
            values |= {f"{curve}_at_{p}": float(np.interp(p / 100 * words, sizes, lost)) for p in _PERCENTS}
            defined = (case.correct or len(context.clf.labels) == 2) and np.ptp(case.explanations[key].scores) > 0
            yield case, key, values if defined else dict.fromkeys(values)
