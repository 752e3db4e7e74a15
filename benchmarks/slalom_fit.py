"""Times SLALOM's fit for a long text against the same fit on dense matrices. No model runs."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from attriflow.methods.slalom.fitting import count_rows, deletions, fit_slalom
from attriflow.methods.slalom.model import Slalom
from benchmarks.timing import Pair


def pairs(words: int = 130, queries: int = 5000) -> Iterator[Pair]:
    """Compare the two fits, on queries that are pairs of words and on queries that delete words.

    The answers come from a known SLALOM, plus noise of a fifth of their standard deviation.
    """
    rng = np.random.default_rng(0)
    planted = Slalom(rng.normal(size=words), rng.normal(size=words))
    total_queries = queries + 1000  # The last 1,000 are held out of the fits.
    queries_by_type = {
        "pairs": list(rng.integers(words, size=(total_queries, 2))),
        "deletions": deletions(words, total_queries, rng),
    }
    for query_type, drawn in queries_by_type.items():
        counts = count_rows([drawn[index] for index in rng.permutation(total_queries)], words)
        answers = planted.predict(counts)
        answers += rng.normal(0, answers.std() / 5, total_queries)
        sides = (partial(fit, counts[:queries], answers[:queries]) for fit in (fit_slalom, _dense))
        agree = partial(_no_worse, counts[queries:], answers[queries:])
        yield Pair(f"SLALOM's fit, {words} words, {queries:,} {query_type}", "on dense matrices", *sides, agree, 1 / 8)


def _no_worse(counts: np.ndarray, answers: np.ndarray, *fits: Slalom) -> str:
    """Assert that our fit's error on the held-out queries is at most 1% above the dense fit's."""
    ours, theirs = (np.sqrt(np.mean((fit.predict(counts) - answers) ** 2)) for fit in fits)
    assert ours <= 1.01 * theirs, f"our held-out error is {ours:.3g}, and the dense fit's {theirs:.3g}"
    return f"held-out error {ours:.3g} against {theirs:.3g}"


def _dense(counts: np.ndarray, answers: np.ndarray) -> Slalom:
    """Fit a SLALOM with the penalties, folds and steps of `fit_slalom`, but with the attention as a dense softmax."""
    scaled = (answers - answers.mean()) / answers.std()
    fold = np.arange(len(answers)) % 4

    def validation_error(ridge: float) -> float:
        fits = ((_dense_fit(counts[fold != n], scaled[fold != n], ridge, 40), fold == n) for n in range(4))
        return sum(float(((fit.predict(counts[held_out]) - scaled[held_out]) ** 2).sum()) for fit, held_out in fits)

    with threadpool_limits(1, "blas"):
        best = _dense_fit(counts, scaled, min((1e-8, 1e-4, 1e-3, 1e-2, 1e-1), key=validation_error), 300)
    return Slalom(best.values * answers.std() + answers.mean(), best.importances)


def _dense_fit(counts: np.ndarray, targets: np.ndarray, ridge: float, steps: int) -> Slalom:
    size = counts.shape[1]
    penalty = ridge * len(targets) / size

    def value_step(importances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(divide="ignore"):
            attention = softmax(importances + np.log(counts), axis=1)
        return attention, np.linalg.solve(attention.T @ attention + penalty * np.eye(size), attention.T @ targets)

    def objective(importances: np.ndarray) -> tuple[float, np.ndarray]:
        attention, values = value_step(importances)
        predicted = attention @ values
        error = predicted - targets
        gradient = values * (error @ attention) - (error * predicted) @ attention + penalty * importances
        return error @ error + penalty * (values @ values + importances @ importances), 2 * gradient

    options = {"maxiter": steps, "ftol": 1e-10}
    best = minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * size, options=options)
    return Slalom(value_step(best.x)[1], best.x)
