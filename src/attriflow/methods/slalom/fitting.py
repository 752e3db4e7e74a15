"""Fitting a SLALOM to a model's answers.

- Both fits solve the same least squares: each quasi-Newton step on the importances is followed by the exact values,
  until convergence. The authors use Adam for eff, and a single importance step for fidel.
- Values and importances have a ridge penalty, chosen by four-fold cross-validation on the fit's own queries. Without
  it, a converged fit gives unimportant words wild values. A text of a few words allows so few queries that this can
  still happen, which `heldout_error` then shows. The authors use no penalty, and stop early.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize
from threadpoolctl import threadpool_limits

from attriflow.data.text.parts import Input
from attriflow.errors import AttriflowError
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.slalom.counts import Counts
from attriflow.methods.slalom.model import Slalom
from attriflow.methods.timing import untimed

_IMPORTANCE_BOUND = 10.0
_RIDGES = (1e-8, 1e-4, 1e-3, 1e-2, 1e-1)
_FOLDS = 4
_DELETED_AT_MOST = 5


def fit_slalom(counts: np.ndarray, targets: np.ndarray) -> Slalom:
    """Ridge-penalised least squares on word counts (queries, words).

    Without a penalty, a word of low importance can take any value, and the surrogate fails wildly once its neighbours
    are deleted. The penalty is chosen by cross-validation on the queries, so a true SLALOM gets next to none.
    """
    centre, scale = float(targets.mean()), float(targets.std()) or 1.0
    scaled, fold = (targets - centre) / scale, np.arange(len(targets)) % _FOLDS
    # An empty query attends to nothing, whatever the parameters.
    asked = np.count_nonzero(counts, axis=1) > 0

    def fitter(used: np.ndarray) -> Callable[[float, int], Slalom]:
        return partial(_fit, Counts(counts[used & asked]), scaled[used & asked])

    with threadpool_limits(1, "blas"):
        errors = np.zeros(len(_RIDGES))
        for out in (fold == n for n in range(_FOLDS if len(targets) >= 2 * _FOLDS else 0)):
            fit = fitter(~out)
            errors += [((fit(ridge, 40).predict(counts[out]) - scaled[out]) ** 2).sum() for ridge in _RIDGES]
        best = fitter(asked)(_RIDGES[errors.argmin()], 300)
    return Slalom(best.values * scale + centre, best.importances - best.importances.mean())


def _fit(counts: Counts, targets: np.ndarray, ridge: float, steps: int) -> Slalom:
    """Alternate until convergence: each step on the importances is followed by the exact values for them.

    With w = exp(importances) and z = C w, the attention is diag(1 / z) C diag(w). It is never written out.
    """
    size = len(counts.usual)
    penalty = ridge * len(targets) / size

    def value_step(importances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        w = np.exp(importances)
        z = counts.times(w)
        normal = counts.gram(z**-2) * np.outer(w, w)
        normal.flat[:: size + 1] += penalty
        return w, z, np.linalg.solve(normal, w * counts.transposed_times(targets / z))

    def objective(importances: np.ndarray) -> tuple[float, np.ndarray]:
        w, z, values = value_step(importances)
        predicted = counts.times(w * values) / z
        error = predicted - targets
        pulls = values * counts.transposed_times(error / z) - counts.transposed_times(error * predicted / z)
        gradient = w * pulls + penalty * importances
        return error @ error + penalty * (values @ values + importances @ importances), 2 * gradient

    bounds, stopping = Bounds(-_IMPORTANCE_BOUND, _IMPORTANCE_BOUND), {"maxiter": steps, "ftol": 1e-10}
    importances = minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds, options=stopping).x
    return Slalom(value_step(importances)[2], importances)


def deletions(words: int, count: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Up to `count` different texts, as kept positions, each with one to five words deleted and at least one left."""
    distinct: dict[tuple[int, ...], None] = {}
    for _ in range(20 * count if words > 1 else 0):
        gone = rng.integers(1, min(_DELETED_AT_MOST, words - 1) + 1)
        distinct[tuple(np.sort(rng.permutation(words)[gone:]).tolist())] = None
        if len(distinct) == count:
            break
    return list(distinct)


def require_budget(method: str, budget: int, words: int) -> int:
    """The number of free parameters, which no fit can do with fewer queries than."""
    if budget < (needed := 2 * words - 1):
        raise AttriflowError(
            f"{method} needs {needed} queries for a text of {words} different words. Raise its 'budget' from {budget}."
        )
    return needed


def held_out_size(budget: int) -> int:
    return min(max(budget // 10, 1), 10)


def distinct_words(example: TextExample) -> tuple[list[int], np.ndarray]:
    """Each distinct word's first position, and each position's word. Repeats in one field share their parameters."""
    keys = list(zip(example.fields, example.words, strict=True))
    index = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    word_at = np.array([index[key] for key in keys])
    return np.unique(word_at, return_index=True)[1].tolist(), word_at


def count_rows(queries: Sequence[Sequence[int] | np.ndarray], size: int) -> np.ndarray:
    return np.array([np.bincount(np.array(query, int), minlength=size) for query in queries], float).reshape(-1, size)


def fit_and_score(
    example: TextExample,
    queries: Sequence[Sequence[int]],
    texts: Sequence[Input],
    held_out: Sequence[Sequence[int]],
    score: str,
) -> Scores:
    """`queries` hold vocabulary indices, one for each of `texts`; `held_out` holds kept positions."""
    vocabulary, word_at = distinct_words(example)
    checks = [example.keeping(kept) for kept in held_out]
    fitted = fit_slalom(count_rows(queries, len(vocabulary)), example.outputs(texts))
    importances = fitted.importances[word_at]
    local = Slalom(fitted.values[word_at], importances - importances.mean())
    with untimed():
        errors = local.predict(count_rows(held_out, len(word_at))) - example.outputs(checks)
    details: dict[str, object] = {
        "values": local.values,
        "importances": local.importances,
        "surrogate_output": float(local.predict(np.ones(len(word_at)))),
        "queries": len({*texts, *checks}),
    }
    error = float(np.sqrt(np.mean(errors**2))) if len(errors) else None
    return Scores(local.scores(score), details=details, diagnostics={"heldout_error": error})
