"""Fitting a SLALOM to a model's answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from attriflow.errors import AttriflowError
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.slalom.model import Slalom

_IMPORTANCE_BOUND = 10.0
_RIDGE = 1e-6
"""Settles what the queries leave open, such as the importances of words with equal values."""
_DELETED_AT_MOST = 5


def _loss(model: Slalom, counts: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The penalised mean squared error, and its gradients for the values and the importances."""
    attention = model.attention(counts)
    predicted = attention @ model.values
    error = predicted - targets
    by_value = 2 * error @ attention / len(error)
    by_importance = by_value * model.values - 2 * (error * predicted) @ attention / len(error)
    s = model.importances
    return float(np.mean(error**2) + _RIDGE * np.mean(s**2)), by_value, by_importance + 2 * _RIDGE * s / len(s)


def _value_step(importances: np.ndarray, counts: np.ndarray, targets: np.ndarray) -> Slalom:
    attention = Slalom(importances, importances).attention(counts)
    gram = attention.T @ attention
    ridge = _RIDGE * np.trace(gram) / len(gram) * np.eye(len(gram))
    return Slalom(np.linalg.solve(gram + ridge, attention.T @ (targets - targets.mean())) + targets.mean(), importances)


def fit_slalom(counts: np.ndarray, targets: np.ndarray) -> Slalom:
    """Least squares on word counts (queries, words), by alternating until convergence.

    The values have a closed form for given importances, so every step on the importances is followed by an exact step
    on the values (variable projection).
    """
    scale = float(targets.std()) or 1.0
    scaled, size = targets / scale, counts.shape[1]

    def objective(importances: np.ndarray) -> tuple[float, np.ndarray]:
        loss, _, by_importance = _loss(_value_step(importances, counts, scaled), counts, scaled)
        return loss, by_importance

    with threadpool_limits(1, "blas"):
        bounds = [(-_IMPORTANCE_BOUND, _IMPORTANCE_BOUND)] * size
        stopping = {"maxiter": 300, "ftol": 1e-12, "gtol": 1e-9}
        best = minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds, options=stopping).x
        return _value_step(best - best.mean(), counts, targets)


def deletions(words: int, count: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Up to `count` different texts, as kept positions, each with one to five words deleted and at least one left."""
    found: dict[tuple[int, ...], None] = {}
    for _ in range(20 * count if words > 1 else 0):
        gone = rng.integers(1, min(_DELETED_AT_MOST, words - 1) + 1)
        found[tuple(np.sort(rng.permutation(words)[gone:]).tolist())] = None
        if len(found) == count:
            break
    return list(found)


def require_budget(method: str, budget: int, words: int) -> int:
    """The number of free parameters, which no fit can do with fewer queries than."""
    if budget < (needed := 2 * words - 1):
        raise AttriflowError(
            f"{method} needs {needed} queries for a text of {words} different words. Raise its 'budget' from {budget}."
        )
    return needed


def held_out_size(budget: int) -> int:
    return min(max(budget // 10, 1), 10)


def distinct_words(example: TextExample) -> tuple[list[str], np.ndarray]:
    """The vocabulary, and each position's index in it. Repeats of a word share their parameters."""
    vocabulary = list(dict.fromkeys(example.words))
    index = {word: position for position, word in enumerate(vocabulary)}
    return vocabulary, np.array([index[word] for word in example.words])


def count_rows(queries: Sequence[Any], size: int) -> np.ndarray:
    return np.array([np.bincount(np.array(query, int), minlength=size) for query in queries], float).reshape(-1, size)


def fit_and_score(
    example: TextExample,
    queries: Sequence[Sequence[int]],
    texts: Sequence[str],
    held_out: Sequence[Sequence[int]],
    score: str,
) -> Scores:
    """`queries` hold vocabulary indices, one for each of `texts`; `held_out` holds kept positions."""
    vocabulary, word_at = distinct_words(example)
    checks = [example.keeping(kept) for kept in held_out]
    answers = example.outputs([*texts, *checks])
    fitted = fit_slalom(count_rows(queries, len(vocabulary)), answers[: len(texts)])
    importances = fitted.importances[word_at]
    local = Slalom(fitted.values[word_at], importances - importances.mean())
    errors = local.predict(count_rows(held_out, len(word_at))) - answers[len(texts) :]
    details: dict[str, Any] = {
        "values": local.values,
        "importances": local.importances,
        "surrogate_output": float(local.predict(np.ones(len(word_at)))),
        "queries": len({*texts, *checks}),
    }
    error = float(np.sqrt(np.mean(errors**2))) if len(errors) else None
    return Scores(local.scores(score), details=details, diagnostics={"heldout_error": error})
