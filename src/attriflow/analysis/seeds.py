"""Where the spread of a metric comes from: training, a method's own sampling, or the examples.

Training's share has two parts: `sd_seeds`, by which a seed moves all values, and `sd_remainder`, by which it moves one
example's. A metric's own draws, such as those that break ties, count as training. `sd_seeds` is a variance component,
cut off at zero, and so is smaller than `sd_of_seed_means`, which also holds the noise of a finite sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import components, observed
from attriflow.analysis.tables import Table

COLUMNS = [
    *("dataset", "model", "method", "metric", "n_seeds", "sd_seeds", "sd_examples", "sd_remainder"),
    *("order_changes", "explanation_similarity", "n_repeats", "sd_sampling"),
    *("share_training", "share_sampling", "share_examples", "sd_of_seed_means"),
]


@dataclass(frozen=True)
class Spread:
    """The variances in value = mean + seed + example + remainder + sampling. NaN is one that the design cannot show.

    The remainder is how differently the seeds treat one example. Without repeats, it also holds the sampling.
    """

    seeds: float
    examples: float
    remainder: float
    sampling: float

    @property
    def shares(self) -> np.ndarray:
        """Of training, sampling and the examples."""
        parts = np.array([self.seeds + self.remainder, self.sampling, self.examples])
        return parts / total if (total := np.nansum(parts)) else np.full(3, np.nan)


def spread_of(draws: np.ndarray) -> Spread | None:
    """From values (repeats, seeds, examples). None if there are too few, or neither seeds nor repeats."""
    repeats, means = len(draws), observed(draws.mean(axis=0))
    if means.shape[1] < 2:
        return None
    sampling = float(np.nanmean(draws.var(axis=0, ddof=1))) if repeats > 1 else np.nan
    left_in_means = sampling / repeats if repeats > 1 else 0.0
    if parts := components(means):
        seeds, examples, remainder = parts.deviations**2
        return Spread(seeds, examples, max(remainder - left_in_means, 0), sampling)
    if len(means) > 1 or repeats == 1:
        return None
    return Spread(np.nan, max(float(means.var(ddof=1)) - left_in_means, 0), np.nan, sampling)


def seed_variance(tables: list[Table], stability: pd.DataFrame) -> pd.DataFrame:
    between_seeds = stability.query("between == 'seeds' and measure == 'rank_correlation'")
    similarity = {(row.dataset, row.model, row.method): row.mean for row in between_seeds.itertuples()}
    rows = []
    for table in (table for table in tables if table.is_compared):
        means = {key: seed_means(table.cells[key]) for key in table.mains}
        for key in table.mains:
            draws = np.stack([table.cells[key], *table.repeats.get(key[0], ())])
            if spread := spread_of(draws):
                place, own = (table.dataset, table.model, key[0]), pd.Series(means[key])
                *deviations, sampling = np.sqrt([spread.seeds, spread.examples, spread.remainder, spread.sampling])
                changes = order_changes(means[key], [other for name, other in means.items() if name != key])
                of_seeds = (own.count(), *deviations, changes, similarity.get(place, np.nan))
                rows.append((*place, table.metric, *of_seeds, len(draws), sampling, *spread.shares, own.std()))
    return pd.DataFrame(rows, columns=COLUMNS)


def seed_means(cells: np.ndarray) -> np.ndarray:
    return pd.DataFrame(cells).mean(axis=1).to_numpy()


def order_changes(own: np.ndarray, others: Sequence[np.ndarray]) -> float:
    """Over other methods and pairs of seeds: how often the two seeds disagree on which method is ahead."""
    products = [a * b for other in others for a, b in combinations(own - other, 2) if not np.isnan(a * b)]
    return float(np.mean(np.array(products) < 0)) if products else np.nan
