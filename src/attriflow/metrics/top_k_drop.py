"""How far a response's log-probability falls when a method's best units are removed (Cohen-Wang et al. 2024).

A similarity model gives no probability, so there the metric is the fall in the explained output.
"""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values


def evaluate(cases: Iterable[Case], context: Context, *, k: list[int]) -> Results:
    """Yield each explanation's drop when its best n units are removed, for each n in `k`."""
    has_probability = context.clf.kind.has_probability
    quantity = "log_probability" if has_probability else "output"
    for case in filter(context.judges_faithfulness, cases):
        example = case.example
        without_top = {}
        for key, explanation in case.explanations.items():
            order = context.order(explanation.scores, case)
            for n in k:
                without_top[key, n] = example.keeping(order[n:], context.settings.replacement)
        outputs, log_probabilities = case.measure([example.input, *without_top.values()])
        before, *perturbed = log_probabilities if has_probability else outputs
        after = dict(zip(without_top, perturbed, strict=True))
        for key, explanation in case.explanations.items():
            values: Values = {f"{quantity}_drop_at_{n}": before - after[key, n] for n in k}
            ranks_nothing = len(example.words) > 1 and np.ptp(explanation.scores) == 0
            yield case, key, dict.fromkeys(values) if ranks_nothing else values
