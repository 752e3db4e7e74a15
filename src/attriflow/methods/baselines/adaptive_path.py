"""The integral of a gradient along a straight path, with its steps placed where the output changes.

The integral over any interval of the path must equal the change in the output there. So each interval has a residual of
its own, and those with the largest are halved.

The path is first cut into equal intervals of three Gauss-Legendre points. An interval's residual is how far its
integral misses the change in the output there. Those with the largest are halved, at six gradients each, until the
absolute residuals add up to at most `tolerance` x max(1, |output|). Errors thus cannot cancel along the path. The
search also ends before it would exceed `budget`, which is 1,000 gradients by default.

A half-precision model is integrated in float32, since its rounding would count as a residual in every interval.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

Slopes = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From n places on the path, between 0 and 1, to the output (n,) and each unit's part of its slope (n, ...) there."""
_POINTS = 3
"""An odd number of Gauss-Legendre points has one in the middle, so halving an interval needs no further output."""
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(_POINTS)


@dataclass(frozen=True)
class Place:
    """A place on the path, between 0 and 1, with the output there."""

    at: float
    output: float


@dataclass(frozen=True)
class _Interval:
    start: Place
    middle: Place
    end: Place
    scores: np.ndarray

    @property
    def residual(self) -> float:
        return abs(self.end.output - self.start.output - float(self.scores.sum()))


@dataclass(frozen=True)
class Integral:
    """Each unit's integral over the whole path, what that cost, and how far it can be trusted."""

    scores: np.ndarray
    gradients: int
    residual: float
    """The sum of the intervals' absolute residuals, in which errors cannot cancel."""


def first_edges(gradients: int) -> np.ndarray:
    """The edges of as many equal intervals as these gradients pay for, and at least of one."""
    return np.linspace(0, 1, max(1, gradients // _POINTS) + 1)


def integrate(slopes: Slopes, edges: Sequence[Place], limit: float, budget: int) -> Integral:
    """Halve intervals until their residuals add up to at most `limit`, or the `budget` of gradients is spent."""
    intervals = _measured(slopes, list(pairwise(edges)))
    gradients = _POINTS * len(intervals)
    while True:
        intervals.sort(key=lambda interval: interval.residual)
        running_total = np.cumsum([interval.residual for interval in intervals])
        # No fewer than these must be halved, so taking them at once fills a batch and wastes little.
        count = min(int((running_total > limit).sum()), (budget - gradients) // (2 * _POINTS))
        if count < 1:
            return Integral(np.sum([one.scores for one in intervals], axis=0), gradients, float(running_total[-1]))
        halves = [half for one in intervals[-count:] for half in ((one.start, one.middle), (one.middle, one.end))]
        intervals[-count:] = _measured(slopes, halves)
        gradients += _POINTS * len(halves)


def _measured(slopes: Slopes, spans: Sequence[tuple[Place, Place]]) -> list[_Interval]:
    starts, ends = np.array([[start.at, end.at] for start, end in spans]).T
    radii = (ends - starts) / 2
    places = (starts + radii)[:, None] + radii[:, None] * _NODES
    outputs, parts = (values.reshape(*places.shape, *values.shape[1:]) for values in slopes(places.ravel()))
    intervals = []
    for row, (start, end) in enumerate(spans):
        middle = Place(places[row, _POINTS // 2], outputs[row, _POINTS // 2])
        intervals.append(_Interval(start, middle, end, radii[row] * np.tensordot(_WEIGHTS, parts[row], 1)))
    return intervals
