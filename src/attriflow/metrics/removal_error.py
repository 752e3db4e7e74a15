"""How well signed scores predict the change in the output when random words are deleted."""

from collections.abc import Iterable

import numpy as np

from attriflow.methods.explanation import Explanation
from attriflow.methods.slalom.model import Slalom
from attriflow.metrics.cases import Case, Context, Results, Values


def evaluate(cases: Iterable[Case], context: Context, *, samples: int, max_words: int) -> Results:
    """Yield each explanation's mean squared error in predicting how the output changes when random words are deleted.

    There is one value over all deletions, and one for each number of deleted words. Explanations without signed scores
    are skipped. The method `random` is taken to predict no change.
    """
    for case in filter(context.judges_faithfulness, cases):
        example = case.example
        rng = context.rng("removal", case)
        n_words = len(example.words)
        sizes = np.repeat(np.arange(1, min(max_words, n_words - 1) + 1), samples)
        kept = np.array([rng.permutation(n_words) >= size for size in sizes], float).reshape(-1, n_words)
        outputs, _ = case.measure([example.input, *(example.keeping(np.flatnonzero(row).tolist()) for row in kept)])
        for key, explanation in case.explanations.items():
            if explanation.signed or key[0] == "random":
                # Random scores have no scale, so any method would beat them. At their best scale they predict 0.
                predicted = 0.0 if key[0] == "random" else predicted_change(explanation, kept)
                errors = (predicted - (outputs[1:] - outputs[0])) ** 2
                values: Values = {"removal_error": errors.mean() if len(errors) else None}
                for k in range(1, max_words + 1):
                    values[f"removal_error_at_{k}"] = errors[sizes == k].mean() if k < n_words else None
                yield case, key, values


def predicted_change(explanation: Explanation, kept: np.ndarray) -> np.ndarray:
    """The change in the output that an explanation predicts for each row of `kept`, a 0/1 array (deletions, words).

    An additive method predicts minus the sum of the deleted words' scores. SLALOM recomputes its softmax.
    """
    details = explanation.details
    if "values" in details and "importances" in details:
        surrogate = Slalom(np.asarray(details["values"]), np.asarray(details["importances"]))
        return surrogate.predict(kept) - surrogate.predict(np.ones(kept.shape[1]))
    return (kept - 1) @ explanation.scores
