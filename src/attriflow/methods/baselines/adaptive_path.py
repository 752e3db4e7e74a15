"""The integral for integrated gradients, with more steps where the output changes quickly along the path.

The integral over any interval of the path must equal the change in the output there. An interval's *residual* is how
far its integral misses that change.

The path is first cut into equal intervals of three Gauss-Legendre nodes. The intervals with the largest residuals are
then halved, at six gradients each, until the absolute residuals add up to at most `tolerance` x max(1, |output|).
Errors thus cannot cancel along the path. The search also ends before it would exceed `budget`, which is 1,000
gradients by default.

A half-precision model is integrated in float32, since its rounding would count as a residual in every interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Slopes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A function from n positions on the path to the output (n,) and each word's or pixel's share of its slope (n, ...)."""
_NODE_COUNT = 3
"""The number of Gauss-Legendre nodes in an interval.

It is odd, so that the output at the midpoint is already known when the interval is halved.
"""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(_NODE_COUNT)


@dataclass(frozen=True)
class PathPoint:
    """A position on the path, from 0 at the baseline to 1 at the input, with the explained output there."""

    position: float
    output: float


@dataclass(frozen=True)
class _Interval:
    """A stretch of the path from baseline to input, with each word's or pixel's integrated gradient over it."""

    start: PathPoint
    middle: PathPoint
    end: PathPoint
    scores: np.ndarray

    @property
    def residual(self) -> float:
        return abs(self.end.output - self.start.output - float(self.scores.sum()))


@dataclass(frozen=True)
class Integral:
    """The result of integrating along the whole path."""

    scores: np.ndarray
    """Each word's or pixel's integrated gradient over the whole path."""
    gradients: int
    """How many gradients were computed for the integral."""
    residual: float
    """How far each interval's integral misses the output's change there, as a sum of absolute values."""


def first_edges(gradients: int) -> np.ndarray:
    """Cut the path from 0 to 1 into as many equal intervals as this many gradients allow, and return their edges."""
    return np.linspace(0, 1, max(1, gradients // _NODE_COUNT) + 1)


def integrate(slopes: Slopes, edges: Sequence[PathPoint], limit: float, budget: int) -> Integral:
    """Integrate along the path, starting from the intervals between `edges` and halving the least accurate ones.

    It stops once the intervals' absolute errors add up to at most `limit`, or `budget` gradients allow no more halving.
    """
    intervals = _integrate_intervals(slopes, list(pairwise(edges)))
    gradients = _NODE_COUNT * len(intervals)
    while True:
        intervals.sort(key=lambda interval: interval.residual)
        running_total = np.cumsum([interval.residual for interval in intervals])
        # At least this many intervals must be halved, so halving them at once fills a batch and wastes little.
        count = min(int((running_total > limit).sum()), (budget - gradients) // (2 * _NODE_COUNT))
        if count < 1:
            scores = np.sum([interval.scores for interval in intervals], axis=0)
            return Integral(scores, gradients, float(running_total[-1]))
        halves = []
        for interval in intervals[-count:]:
            halves += [(interval.start, interval.middle), (interval.middle, interval.end)]
        intervals[-count:] = _integrate_intervals(slopes, halves)
        gradients += _NODE_COUNT * len(halves)


def _integrate_intervals(slopes: Slopes, spans: Sequence[tuple[PathPoint, PathPoint]]) -> list[_Interval]:
    """Integrate between each pair of points by Gauss-Legendre quadrature, with one call of `slopes` for all."""
    starts, ends = np.array([[start.position, end.position] for start, end in spans]).T
    radii = (ends - starts) / 2
    positions = (starts + radii)[:, None] + radii[:, None] * _NODES
    outputs, shares = (values.reshape(*positions.shape, *values.shape[1:]) for values in slopes(positions.ravel()))
    intervals = []
    for row, (start, end) in enumerate(spans):
        middle = PathPoint(positions[row, _NODE_COUNT // 2], outputs[row, _NODE_COUNT // 2])
        intervals.append(_Interval(start, middle, end, radii[row] * np.tensordot(_WEIGHTS, shares[row], 1)))
    return intervals
