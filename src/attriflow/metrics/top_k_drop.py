"""How far a response's log-probability falls without the words or sentences that a method scores highest.

This follows Cohen-Wang et al. (2024). A similarity model gives no probability, so there the metric is the fall in the
similarity.
"""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, Values


def evaluate(cases: Iterable[Case], context: Context, *, k: list[int]) -> Results:
    """Yield the fall in log-probability or similarity without each explanation's top n words or sentences.

    There is a value for each n in `k`. They are None if a text has several scores and all are the same.
    """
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
