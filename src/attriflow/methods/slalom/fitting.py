"""Fitting a SLALOM to a model's outputs for *queries*, which are short or shortened versions of the explained text.

- SLALOM-eff and SLALOM-fidel solve the same least squares: each quasi-Newton step on the importances is followed by
  the exact values, until convergence. The authors use Adam for eff, and a single importance step for fidel.
- Values and importances have a ridge penalty, chosen by four-fold cross-validation on the fit's own queries. Without
  it, a converged fit gives unimportant words wild values. A text of a few words allows so few queries that this can
  still happen, which `heldout_error` then shows. The authors use no penalty, and stop early.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from attriflow.data.text.parts import Input
from attriflow.errors import AttriflowError
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.slalom.model import Slalom
from attriflow.methods.timing import untimed

_IMPORTANCE_BOUND = 10.0
_RIDGES = (1e-8, 1e-4, 1e-3, 1e-2, 1e-1)
_FOLDS = 4
_DELETED_AT_MOST = 5


class Counts:
    """The matrix C (queries, words) of how often each word occurs in each query, in a form whose products cost little.

    It is held as the median row plus each row's sparse difference from it. Queries of a word or two differ little from
    the empty text, and deletions little from the whole text.
    """

    def __init__(self, counts: np.ndarray) -> None:
        self.usual = np.median(counts, axis=0).round()
        changes = counts - self.usual
        self._changes, self._by_word = csr_array(changes), csr_array(changes.T)
        self._pairs = _outer_products(changes)

    def times(self, by_word: np.ndarray) -> np.ndarray:
        """The product C x, for a vector x with an entry for each word."""
        return self.usual @ by_word + self._changes @ by_word

    def transposed_times(self, by_query: np.ndarray) -> np.ndarray:
        """The product Cᵀ y, for a vector y with an entry for each query."""
        return self.usual * by_query.sum() + self._by_word @ by_query

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """The matrix Cᵀ diag(weights) C, for a weight on each query."""
        mixed = np.outer(self.usual, self._by_word @ weights + self.usual * weights.sum() / 2)
        return (self._pairs @ weights).reshape(mixed.shape) + mixed + mixed.T


def _outer_products(rows: np.ndarray) -> csr_array:
    """Each row's outer product with itself, flattened into a column."""
    count, size = rows.shape
    most_nonzero = max(int(np.count_nonzero(rows, axis=1).max()), 1)
    columns = np.argsort(rows == 0, axis=1, kind="stable")[:, :most_nonzero]
    values = np.take_along_axis(rows, columns, axis=1)
    products, indices = values[:, :, None] * values[:, None], columns[:, :, None] * size + columns[:, None]
    used = products.nonzero()
    return csr_array((products[used], (indices[used], used[0])), shape=(size * size, count))


def fit_slalom(counts: np.ndarray, targets: np.ndarray) -> Slalom:
    """Fit a SLALOM to the model's outputs `targets`, given the word counts (queries, words), with a ridge penalty.

    Without a penalty, a word of low importance can take any value, and the surrogate fails wildly once its neighbours
    are deleted. The penalty is chosen by cross-validation on the queries, so a true SLALOM gets next to none.
    """
    centre, scale = float(targets.mean()), float(targets.std()) or 1.0
    scaled = (targets - centre) / scale
    fold = np.arange(len(targets)) % _FOLDS
    # An empty query attends to nothing, whatever the parameters.
    has_words = np.count_nonzero(counts, axis=1) > 0

    def fitter(used: np.ndarray) -> Callable[[float, int], Slalom]:
        return partial(_fit, Counts(counts[used & has_words]), scaled[used & has_words])

    with threadpool_limits(1, "blas"):
        errors = np.zeros(len(_RIDGES))
        if len(targets) >= 2 * _FOLDS:  # With fewer queries, the smallest penalty is taken.
            for number in range(_FOLDS):
                test = fold == number
                fit = fitter(~test)
                errors += [((fit(ridge, 40).predict(counts[test]) - scaled[test]) ** 2).sum() for ridge in _RIDGES]
        best = fitter(has_words)(_RIDGES[errors.argmin()], 300)
    return Slalom(best.values * scale + centre, best.importances - best.importances.mean())


def _fit(counts: Counts, targets: np.ndarray, ridge: float, steps: int) -> Slalom:
    """Fit a SLALOM under one ridge penalty, in at most `steps` steps of L-BFGS on the importances.

    Each step is followed by the exact values for its importances. With w = exp(importances) and z = C w, the attention
    is diag(1 / z) C diag(w). That matrix is never written out.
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

    bounds = Bounds(-_IMPORTANCE_BOUND, _IMPORTANCE_BOUND)
    stopping = {"maxiter": steps, "ftol": 1e-10}
    importances = minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds, options=stopping).x
    return Slalom(value_step(importances)[2], importances)


def deletions(words: int, count: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Draw up to `count` different ways to delete one to five of a text's words, leaving at least one.

    Each is given as the positions of the words that are kept.
    """
    if words <= 1:
        return []
    distinct: dict[tuple[int, ...], None] = {}
    for _ in range(20 * count):
        deleted_count = rng.integers(1, min(_DELETED_AT_MOST, words - 1) + 1)
        distinct[tuple(np.sort(rng.permutation(words)[deleted_count:]).tolist())] = None
        if len(distinct) == count:
            break
    return list(distinct)


def require_budget(method: str, budget: int, words: int) -> int:
    """Return how many model queries a fit to this many distinct words needs, and raise an error if `budget` is less.

    That number, 2 * words - 1, is the count of the fit's free parameters.
    """
    needed = 2 * words - 1
    if budget < needed:
        raise AttriflowError(
            f"{method} needs {needed} queries for a text of {words} different words. Raise its 'budget' from {budget}."
        )
    return needed


def held_out_size(budget: int) -> int:
    """How many queries to keep out of the fit, to measure its error on: a tenth of the budget, within 1 to 10."""
    return min(max(budget // 10, 1), 10)


def distinct_words(example: TextExample) -> tuple[list[int], np.ndarray]:
    """The first position of each distinct word, and for each position the index of its word among the distinct ones.

    Repeats of a word within one field count as one word, and so share their value and importance.
    """
    keys = list(zip(example.fields, example.words, strict=True))
    index = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    word_indices = np.array([index[key] for key in keys])
    return np.unique(word_indices, return_index=True)[1].tolist(), word_indices


def count_rows(queries: Sequence[Sequence[int] | np.ndarray], size: int) -> np.ndarray:
    """The word counts (queries, size) of queries that are given as sequences of word indices."""
    return np.array([np.bincount(np.array(query, int), minlength=size) for query in queries], float).reshape(-1, size)


def fit_and_score(
    example: TextExample,
    queries: Sequence[Sequence[int]],
    texts: Sequence[Input],
    held_out: Sequence[Sequence[int]],
    score: str,
) -> Scores:
    """Fit a SLALOM to the model's outputs for `texts`, and return the example's scores of the kind `score`.

    `queries` holds each text's words, as indices among the example's distinct words. `held_out` holds the kept
    positions of further texts, on which the fit's error is measured.
    """
    vocabulary, word_indices = distinct_words(example)
    held_out_texts = [example.keeping(kept) for kept in held_out]
    fitted = fit_slalom(count_rows(queries, len(vocabulary)), example.outputs(texts))
    importances = fitted.importances[word_indices]
    by_position = Slalom(fitted.values[word_indices], importances - importances.mean())
    with untimed():
        errors = by_position.predict(count_rows(held_out, len(word_indices))) - example.outputs(held_out_texts)
    details: dict[str, object] = {
        "values": by_position.values,
        "importances": by_position.importances,
        "surrogate_output": float(by_position.predict(np.ones(len(word_indices)))),
        "queries": len({*texts, *held_out_texts}),
    }
    error = float(np.sqrt(np.mean(errors**2))) if len(errors) else None
    return Scores(by_position.scores(score), details=details, diagnostics={"heldout_error": error})
