"""The linear datamodeling score (LDS), which keeps random subsets of a text's words or sentences.

It is Spearman's correlation, over the subsets, between the sum of the kept scores and the model's output.
"""

from collections.abc import Iterable

import numpy as np

from attriflow.metrics.cases import Case, Context, Results, spearman


def evaluate(cases: Iterable[Case], context: Context, *, masks: int) -> Results:
    """Yield each explanation's linear datamodeling score, over `masks` random subsets of the words or sentences."""
    for case in filter(context.judges_faithfulness, cases):
        example = case.example
        kept = context.rng("datamodeling", case).random((masks, len(example.words))) < 0.5
        inputs = [example.keeping(np.flatnonzero(row).tolist(), context.settings.replacement) for row in kept]
        outputs, log_probabilities = case.measure(inputs)
        for key, explanation in case.explanations.items():
            predicted = (kept * explanation.scores).sum(1)
            values = {"lds": spearman(predicted, outputs)}
            if context.clf.kind.has_probability:
                values["lds_log_probability"] = spearman(predicted, log_probabilities)
            yield case, key, values
