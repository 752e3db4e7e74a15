"""Power analysis: how many examples and seeds a study would need to make a measured difference significant.

The true difference is taken to be the measured one. The search goes up to 100 times the examples and 50 more seeds, and
adds seeds only to a study that has at least three.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, stdtr, stdtrit

from attriflow.analysis.intervals import MIN_SEEDS, SMALL_SAMPLE, Estimate, critical_value

POWER = 0.8
"""The chance of a significant result that the advised study should have."""
MOST_GROWTH = 100
"""The largest factor by which the advice may multiply the examples."""
_GROWTHS = np.geomspace(1, MOST_GROWTH, 64)
_QUANTILES = (np.arange(16) + 0.5) / 16
"""Evenly spread quantiles of the variance that a few seeds may happen to show. The power is averaged over them."""
_MORE_SEEDS = np.array([0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50])


@dataclass(frozen=True)
class Advice:
    """How large a study would have to be to make a difference significant that is not yet so."""

    growth: float
    """By what factor to multiply the number of examples. Where examples come in clusters, such as the questions on one
    passage, the added ones must form new clusters of the present size."""
    seeds: int
    """The total number of seeds needed, counting those that the study already has."""


def advise(differences: Sequence[Estimate], level: float) -> Advice | None:
    """The cheapest study in which all these differences would be significant at this level, or None if out of reach.

    The cost is the number of explanations, and the chance of significance must reach `POWER`. A difference with fewer
    seeds than the others involves a method with `max_seeds`, and so gains none.
    """
    if not differences or not all(0 < difference.statistic < np.inf for difference in differences):
        return None
    current_seeds = max(difference.n_seeds for difference in differences)
    # With fewer seeds, an interval holds for those trained models only, and more seeds would change the question.
    more_seeds = _MORE_SEEDS if current_seeds >= MIN_SEEDS else np.array([0])
    seeds = (current_seeds + more_seeds)[:, None]
    power = np.ones((len(seeds), len(_GROWTHS)))
    for difference in differences:
        tested_seeds = seeds if difference.n_seeds == current_seeds else np.array([[difference.n_seeds]])
        power *= _power(difference, _GROWTHS, tested_seeds, level)
    costs = np.where(power >= POWER, seeds * _GROWTHS, np.inf)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    return Advice(float(_GROWTHS[column]), int(seeds[row, 0])) if np.isfinite(costs.min()) else None


def _power(difference: Estimate, growth: np.ndarray, seeds: np.ndarray, level: float) -> np.ndarray:
    """The power of the two-sided test of `difference`, for each number of `seeds` and `growth` of the examples."""
    seed_factor = seeds / difference.n_seeds
    cluster_df = growth * (difference.cluster_df + 1) - 1
    by_seeds, by_clusters, remainder = difference.variances
    seed_variance = (by_seeds + remainder / growth) / seed_factor
    # Where the test allows for skewness or ties, only the lead that it bears out counts.
    statistic = np.where(
        growth * difference.n_clusters < SMALL_SAMPLE, difference.tested_statistic, difference.statistic
    )
    lead, for_ties = statistic * difference.error, np.zeros_like(growth)
    if difference.padding:
        # More seeds do not dilute the two clusters that are made up where values are tied. More examples do.
        shift, padded_error = difference.padding
        lead = np.minimum(np.abs(difference.mean + shift / growth), abs(difference.mean))
        for_ties = max(padded_error**2 - difference.error**2, 0) / growth**2
    cluster_variance = by_clusters / growth + for_ties
    error = np.sqrt(seed_variance + cluster_variance)
    if difference.n_seeds < MIN_SEEDS:
        return stdtr(cluster_df, lead / error + stdtrit(cluster_df, level / 2))
    # The spread that a few seeds happen to show decides both the standard error and the critical value.
    observed_variance = seed_variance * chdtri(seeds - 1, _QUANTILES[:, None, None]) / (seeds - 1)
    critical = critical_value(level, observed_variance / (observed_variance + cluster_variance), seeds - 1, cluster_df)
    return ndtr((lead - critical * np.sqrt(observed_variance + cluster_variance)) / error).mean(axis=0)
