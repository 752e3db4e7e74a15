"""Where the variance of a metric comes from: the training seed, a method's own sampling, or the examples.

In `seed_variance.csv`, training has two standard deviations. `sd_seeds` is of the shift that a seed gives to all
examples alike, and `sd_remainder` of what it adds for a single example. A metric's own random draws, such as those that
break ties, count as training. `sd_seeds` is a variance component, cut off at zero. It tends to be smaller than
`sd_of_seed_means`, which also holds the noise of a finite sample.
"""

from collections.abc import Collection, Iterator, Sequence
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
    """The variance of each term in: metric value = mean + seed + example + remainder + sampling.

    Sampling is a method's own randomness. The remainder is how differently the seeds treat one example. It also holds
    the sampling, unless the method was run several times on each model. A variance that the study's design cannot show
    is NaN.
    """

    seeds: float
    examples: float
    remainder: float
    sampling: float

    @property
    def shares(self) -> np.ndarray:
        """The shares of the total variance that come from training, from sampling and from the examples."""
        parts = np.array([self.seeds + self.remainder, self.sampling, self.examples])
        total = np.nansum(parts)
        return parts / total if total else np.full(3, np.nan)


def spread_of(draws: np.ndarray) -> Spread | None:
    """Split the variance of one method's metric values (repeats, seeds, examples) into the terms of `Spread`.

    A repeat is another run on the same model, with other random draws. Returns None if there are too few values, or
    neither several seeds nor several repeats.
    """
    repeats = len(draws)
    means = observed(draws.mean(axis=0))
    if means.shape[1] < 2:
        return None
    sampling = float(np.nanmean(draws.var(axis=0, ddof=1))) if repeats > 1 else np.nan
    sampling_in_means = sampling / repeats if repeats > 1 else 0.0
    if parts := components(means):
        seeds, examples, remainder = parts.deviations**2
        return Spread(seeds, examples, max(remainder - sampling_in_means, 0), sampling)
    if len(means) > 1 or repeats == 1:
        return None
    return Spread(np.nan, max(float(means.var(ddof=1)) - sampling_in_means, 0), np.nan, sampling)


def seed_variance(tables: list[Table], stability: pd.DataFrame) -> pd.DataFrame:
    """The rows of `seed_variance.csv`, for each method and metric. `stability` holds the rows of `stability.csv`."""
    similarity = {
        (row.dataset, row.model, row.method): row.mean
        for row in stability.itertuples()
        if row.between == "seeds" and row.measure == "rank_correlation"
    }
    rows = [row for table in tables if table.is_compared for row in _rows(table, similarity)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _rows(table: Table, similarity: dict[tuple[str, str, str], float]) -> Iterator[tuple[object, ...]]:
    if len(table.seeds) == 1 and not table.repeats:
        return
    means = {key: seed_means(table.cells[key]) for key in table.mains}
    for key in table.mains:
        draws = np.stack([table.cells[key], *table.repeats.get(key[0], ())])
        spread = spread_of(draws)
        if spread is None:
            continue
        place = table.dataset, table.model, key[0]
        by_seed = pd.Series(means[key])
        *deviations, sampling = np.sqrt([spread.seeds, spread.examples, spread.remainder, spread.sampling])
        changes = order_changes(means[key], [other for other_key, other in means.items() if other_key != key])
        between_seeds = by_seed.count(), *deviations, changes, similarity.get(place, np.nan)
        yield *place, table.metric, *between_seeds, len(draws), sampling, *spread.shares, by_seed.std()


def have_fewer_seeds(means: pd.DataFrame, methods: Collection[str]) -> pd.Series:
    """A mask of the `means` that must not be ranked with the rest, since they are of fewer trained models.

    `means` are the rows of `summary.csv` for one data set, model and metric. `methods` are those with `max_seeds`.
    """
    return means["method"].isin(list(methods)) & (means["n_seeds"] < means["n_seeds"].max())


def seed_means(cells: np.ndarray) -> np.ndarray:
    """Each seed's mean over the examples of `cells` (seeds, examples). It is NaN for a seed without any value."""
    return pd.DataFrame(cells).mean(axis=1).to_numpy()


def order_changes(means: np.ndarray, other_means: Sequence[np.ndarray]) -> float:
    """The share of comparisons in which two seeds disagree on whether a method is ahead of another, or NaN if none.

    `means` holds the method's mean under each seed, and `other_means` the same for each other method. There is one
    comparison for each other method and pair of seeds.
    """
    products = np.array([a * b for other in other_means for a, b in combinations(means - other, 2)])
    products = products[~np.isnan(products)]
    return float(np.mean(products < 0)) if len(products) else np.nan
