"""How large a study would have to be to settle a difference, if that is as large as it was measured to be.

The search goes up to 100 times the examples and 50 more seeds, and adds seeds only to a study that has three.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from attriflow.analysis.intervals import MIN_SEEDS, Estimate

POWER = 0.8
MOST_GROWTH = 100
_GROWTHS = np.geomspace(1, MOST_GROWTH, 64)
_MORE_SEEDS = np.array([0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50])


@dataclass(frozen=True)
class Advice:
    growth: float
    """By what factor to multiply the examples."""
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


def _power(found: Estimate, growth: np.ndarray, seeds: np.ndarray, level: float) -> np.ndarray:
    """The chance that the two-sided t test finds the difference, by the usual shifted t distribution."""
    more_seeds, examples = seeds / found.n_seeds, growth * found.n_examples
    by_seeds, by_examples, remainder = found.variances
    by_seeds, by_examples, remainder = by_seeds / more_seeds, by_examples / growth, remainder / growth / more_seeds
    variance = by_seeds + by_examples + remainder
    # Satterthwaite's degrees of freedom, from the mean squares that such a study would expect.
    spread = (by_examples + remainder) ** 2 / (examples - 1)
    if found.n_seeds >= MIN_SEEDS:
        spread = spread + ((by_seeds + remainder) ** 2 + remainder**2 / (examples - 1)) / (seeds - 1)
    df = variance**2 / spread
    # Where the interval was widened, only the lead that it bears out counts.
    return stdtr(df, found.statistic * found.error / np.sqrt(variance) - stdtrit(df, 1 - level / 2))
