"""How large a study would have to be to settle a difference, if that is as large as it was measured to be.

The search goes up to 100 times the examples and 50 more seeds, and adds seeds only to a study that has three.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, stdtr, stdtrit

from attriflow.analysis.intervals import MIN_SEEDS, SMALL_SAMPLE, Estimate, critical_value

POWER = 0.8
MOST_GROWTH = 100
_GROWTHS = np.geomspace(1, MOST_GROWTH, 64)
_LUCK = (np.arange(16) + 0.5) / 16
"""Evenly spread quantiles, over which the power is averaged."""
_MORE_SEEDS = np.array([0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50])


@dataclass(frozen=True)
class Advice:
    growth: float
    """By what factor to multiply the examples. The added ones must come in new clusters of the present size."""
    seeds: int


def advise(differences: Sequence[Estimate], level: float) -> Advice | None:
    """The study with the fewest explanations in which all the differences show at this level. None if out of reach."""
    if not differences or not all(found.statistic > 0 and found.error > 0 for found in differences):
        return None
    now = min(found.n_seeds for found in differences)
    # With fewer seeds, an interval holds for those trained models only, and more seeds would change the question.
    seeds = (now + _MORE_SEEDS[: None if now >= MIN_SEEDS else 1])[:, None]
    power = np.prod([_power(found, _GROWTHS, seeds, level) for found in differences], axis=0)
    costs = np.where(power >= POWER, seeds * _GROWTHS, np.inf)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    return Advice(float(_GROWTHS[column]), int(seeds[row, 0])) if np.isfinite(costs.min()) else None


def _power(difference: Estimate, growth: np.ndarray, seeds: np.ndarray, level: float) -> np.ndarray:
    """The chance that the two-sided test finds the difference, for each number of `seeds` and each `growth`."""
    more_seeds, cluster_df = seeds / difference.n_seeds, growth * (difference.cluster_df + 1) - 1
    by_seeds, by_clusters, remainder = difference.variances
    of_seeds, of_clusters = (by_seeds + remainder / growth) / more_seeds, by_clusters / growth
    # Where the test allows for skewness or ties, only the lead that it bears out counts.
    statistic = np.where(
        growth * difference.n_clusters < SMALL_SAMPLE, difference.tested_statistic, difference.statistic
    )
    lead, error = statistic * difference.error, np.sqrt(of_seeds + of_clusters)
    if difference.n_seeds < MIN_SEEDS:
        return stdtr(cluster_df, lead / error + stdtrit(cluster_df, level / 2))
    # The spread that a few seeds happen to show decides both the standard error and the critical value.
    measured = of_seeds * chdtri(seeds - 1, _LUCK[:, None, None]) / (seeds - 1)
    critical = critical_value(level, measured / (measured + of_clusters), seeds - 1, cluster_df)
    return ndtr((lead - critical * np.sqrt(measured + of_clusters)) / error).mean(axis=0)
