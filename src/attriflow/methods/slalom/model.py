"""The SLALOM surrogate. Its output F for a text is the sum of softmax(importances) * values over the text's words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_EQUAL = 1e-9
"""Words' values that lie within this distance of each other count as equal."""


@dataclass
class Slalom:
    """A SLALOM's parameters: for each word, a value, and an importance that sets its weight among a text's words."""

    values: np.ndarray
    importances: np.ndarray

    def attention(self, counts: np.ndarray) -> np.ndarray:
        """Each word's weight in each text, given word counts (texts, words). In an empty text all the weights are 0."""
        weights = counts * np.exp(self.importances - self.importances.max())
        totals = weights.sum(axis=-1, keepdims=True)
        return weights / np.where(totals > 0, totals, 1)

    def predict(self, counts: np.ndarray) -> np.ndarray:
        """The surrogate's output for each text, given word counts (texts, words). An empty text's output is 0."""
        return self.attention(counts) @ self.values

    def scores(self, kind: str) -> np.ndarray:
        """Each word's score in the text that holds every word once.

        `kind` is "linear" (weight times value), "value", "importance", "removal" or "shapley".
        """
        everything = np.ones(len(self.values))
        if kind == "removal":
            return self.predict(everything) - self.predict(1 - np.eye(len(everything)))
        if kind == "shapley":
            return self.shapley()
        linear = self.attention(everything) * self.values
        return {"linear": linear, "value": self.values, "importance": self.importances}[kind]

    def shapley(self) -> np.ndarray:
        """The words' exact Shapley values under the surrogate, by quadrature. The empty text's output is 0.

        1 / sum(w) is the integral over t of exp(-t sum(w)), and a Shapley value is the integral over p of the mean
        marginal gain when each other word is present with probability p. Both factorise over the words.
        """
        v, w = self.values, np.exp(self.importances - self.importances.max())
        nodes, node_weights = np.polynomial.legendre.leggauss(min(len(v) // 2 + 1, 128))
        step = 0.25
        t = np.exp(np.arange(-36 - np.log(len(v)), 4 - np.log(w.min()), step))[:, None]
        e = np.exp(-t * w)
        total = np.zeros(len(v))
        for p, weight in zip((nodes + 1) / 2, node_weights / 2, strict=True):
            q = 1 - p + p * e
            shares = p * w * v * e / q
            others = shares.sum(axis=1, keepdims=True) - shares
            gain = q.prod(axis=1, keepdims=True) / q * (w * v * e + np.expm1(-t * w) * others)
            total += weight * step * (t * gain).sum(axis=0)
        return total


def recover(query: Callable[[Sequence[int]], float], size: int) -> Slalom:
    """Recover the exact parameters of a SLALOM over `size` tokens, from 2 * size - 1 calls of its function `query`.

    The importances are centred. A constant model shows nothing of its importances, so they are left equal.
    """
    values = np.array([query([token]) for token in range(size)])
    importances = np.zeros(size)
    if np.ptp(values) > _EQUAL:
        low, high = int(values.argmin()), int(values.argmax())
        # Pairing each token with the further extreme keeps the logarithm's argument well away from 0 / 0.
        for token in [high, *(token for token in range(size) if token not in (low, high))]:
            partner = low if values[token] - values[low] >= values[high] - values[token] else high
            share = (query([token, partner]) - values[partner]) / (values[token] - values[partner])
            share = min(max(share, 1e-15), 1 - 1e-15)
            importances[token] = importances[partner] + np.log(share / (1 - share))
    return Slalom(values, importances - importances.mean())
