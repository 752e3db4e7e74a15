"""Clusters: examples that share a group, a context or a source document, and so count as one piece of evidence.

Every example keeps its weight in a mean. The mean's error is computed over the clusters, with the small-sample
correction and the degrees of freedom of Bell and McCaffrey (2002), known as CR2. With clusters of one size, that is the
ordinary analysis of the clusters' means.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

Clusters = Mapping[str, int]
"""The number that identifies each example's cluster (such as the questions on one passage), by the example's id. Empty
where all examples are independent."""


def cluster_numbers(example_ids: Iterable[str], clusters: Clusters) -> np.ndarray | None:
    """The number that identifies each of these examples' cluster, or None if every example stands alone."""
    return np.array([clusters[name] for name in example_ids], int) if clusters else None


def count_clusters(is_counted: np.ndarray, numbers: np.ndarray | None) -> int:
    """How many different clusters hold an example for which `is_counted` is true.

    `numbers` gives each example's cluster. With None, each example is a cluster of its own.
    """
    return int(is_counted.sum()) if numbers is None else len(set(numbers[is_counted].tolist()))


@dataclass(frozen=True)
class ByCluster:
    """A method's metric values (seeds, examples), reduced to one for each seed and cluster of related examples."""

    means: np.ndarray
    """The plain mean of each cluster's values: (seeds, clusters)."""
    weighted: np.ndarray
    """Each cluster's mean, with its deviation from the seed's mean multiplied by the cluster's size over the average
    size: (seeds, clusters). Analysed as if they were examples, these give the standard error of the mean over all
    examples."""
    inflation: float
    """A factor on the variance between clusters, to allow for large clusters pulling the mean toward themselves."""
    df: float
    """The clusters' degrees of freedom: one less than their number, or fewer where their sizes differ."""

    @classmethod
    def of(cls, cells: np.ndarray, numbers: np.ndarray | None) -> "ByCluster":
        """Reduce the metric values `cells` (seeds, examples), given each example's cluster in `numbers`.

        No row and no column of `cells` may be all NaN. With `numbers` None, each example is a cluster of its own.
        """
        examples = cells.shape[1]
        cluster_ids = [] if numbers is None else sorted(set(numbers.tolist()))
        if numbers is None or len(cluster_ids) == examples:
            return cls(cells, cells, 1.0, examples - 1)
        positions = np.searchsorted(cluster_ids, numbers)
        present = ~np.isnan(cells)
        counts = np.array([np.bincount(positions, row) for row in present])
        sums = np.array([np.bincount(positions, row) for row in np.where(present, cells, 0)])
        means = sums / np.where(counts > 0, counts, np.nan)
        seed_counts = counts.sum(axis=1, keepdims=True)
        seed_means = sums.sum(axis=1, keepdims=True) / seed_counts
        usual_size = seed_counts / (counts > 0).sum(axis=1, keepdims=True)
        weighted = seed_means + (means - seed_means) * counts / usual_size
        shares = np.bincount(positions) / examples
        if len(shares) == 1:
            return cls(means, weighted, 1.0, 0)
        squares = np.nansum(weighted - seed_means, axis=0) ** 2
        inflation = (1 - 1 / len(shares)) * (squares @ (1 / (1 - shares))) / squares.sum() if squares.any() else 1.0
        leverages = shares**2 / (1 - shares)
        df = 1 / (shares @ shares + leverages.sum() ** 2 - leverages @ leverages)
        return cls(means, weighted, float(inflation), float(df))
