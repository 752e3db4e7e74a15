"""The word counts of many queries, in a form whose products cost little."""

import numpy as np
from scipy.sparse import csr_array


class Counts:
    """A matrix C (queries, words), held as one usual row b plus sparse changes S.

    Queries of a word or two differ little from the empty text, and deletions little from the whole text.
    """

    def __init__(self, counts: np.ndarray) -> None:
        self.usual = np.median(counts, axis=0).round()
        changes = counts - self.usual
        self._changes, self._by_word = csr_array(changes), csr_array(changes.T)
        self._pairs = _outer_products(changes)

    def times(self, by_word: np.ndarray) -> np.ndarray:
        """C x."""
        return self.usual @ by_word + self._changes @ by_word

    def transposed_times(self, by_query: np.ndarray) -> np.ndarray:
        """Cᵀ y."""
        return self.usual * by_query.sum() + self._by_word @ by_query

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Cᵀ diag(weights) C."""
        mixed = np.outer(self.usual, self._by_word @ weights + self.usual * weights.sum() / 2)
        return (self._pairs @ weights).reshape(mixed.shape) + mixed + mixed.T


def _outer_products(rows: np.ndarray) -> csr_array:
    """Each row's outer product with itself, flattened into a column."""
    count, size = rows.shape
    most = max(int(np.count_nonzero(rows, axis=1).max()), 1)
    at = np.argsort(rows == 0, axis=1, kind="stable")[:, :most]
    values = np.take_along_axis(rows, at, axis=1)
    products, cells = values[:, :, None] * values[:, None], at[:, :, None] * size + at[:, None]
    used = products.nonzero()
    return csr_array((products[used], (cells[used], used[0])), shape=(size * size, count))
