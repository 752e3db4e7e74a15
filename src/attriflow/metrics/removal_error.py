"""How well signed scores predict the change in the output when random words are deleted."""

from collections.abc import Iterable

import numpy as np

from attriflow.methods.explanation import Explanation
from attriflow.methods.slalom.model import Slalom
from attriflow.metrics.cases import Case, Context, Results, Values


def evaluate(cases: Iterable[Case], context: Context, *, samples: int, max_words: int) -> Results:
    for case in filter(context.judges_faithfulness, cases):
        example, rng = case.example, context.rng("removal", case)
        words = len(example.words)
        sizes = np.repeat(np.arange(1, min(max_words, words - 1) + 1), samples)
        kept = np.array([rng.permutation(words) >= size for size in sizes], float).reshape(-1, words)
        outputs, _ = case.measure([example.input, *(example.keeping(np.flatnonzero(row).tolist()) for row in kept)])
        for key, explanation in case.explanations.items():
            if explanation.signed or key[0] == "random":
                # Random scores have no unit, and any method beats them as they are. At their best scale they are 0.
                predicted = 0.0 if key[0] == "random" else predicted_change(explanation, kept)
                errors = (predicted - (outputs[1:] - outputs[0])) ** 2
                values: Values = {"removal_error": errors.mean() if len(errors) else None}
                for k in range(1, max_words + 1):
                    values[f"removal_error_at_{k}"] = errors[sizes == k].mean() if k < words else None
                yield case, key, values


def predicted_change(explanation: Explanation, kept: np.ndarray) -> np.ndarray:
    """Additive methods predict minus the deleted scores. SLALOM recomputes its softmax."""
    details = explanation.details
    if "values" in details and "importances" in details:
        surrogate = Slalom(np.asarray(details["values"]), np.asarray(details["importances"]))
        return surrogate.predict(kept) - surrogate.predict(np.ones(kept.shape[1]))
    return (kept - 1) @ explanation.scores
