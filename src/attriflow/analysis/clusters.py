"""Clusters: examples that share a group, a context or a source document, and so count as one piece of evidence.

Every example keeps its weight in a mean. The mean's error is computed over the clusters, with the small-sample
correction and the degrees of freedom of Bell and McCaffrey (2002), known as CR2. With clusters of one size, that is the
ordinary analysis of the clusters' means.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

Clusters = Mapping[str, int]
"""For each example's id, the number of its cluster. It is empty where every example stands alone."""


def cluster_numbers(example_ids: Iterable[str], clusters: Clusters) -> np.ndarray | None:
    """The cluster of each of these examples, or None if every example stands alone."""
    return np.array([clusters[name] for name in example_ids], int) if clusters else None


def count_clusters(is_counted: np.ndarray, numbers: np.ndarray | None) -> int:
    """How many clusters the examples that are marked in `is_counted` lie in."""
    return int(is_counted.sum()) if numbers is None else len(np.unique(numbers[is_counted]))


@dataclass(frozen=True)
class ByCluster:
    """Values (seeds, examples), reduced to one for each seed and cluster."""

    means: np.ndarray
    """(seeds, clusters): each cluster's plain mean."""
    weighted: np.ndarray
    """(seeds, clusters): the same, with its distance from the seed's mean scaled by the cluster's size. Analysed as if
    they were examples, these give the error of the mean over the examples."""
    inflation: float
    """The factor on the clusters' variance that allows for large clusters pulling the mean toward themselves."""
    df: float
    """The clusters' degrees of freedom: one less than their number, or fewer where their sizes differ."""

    @classmethod
    def of(cls, cells: np.ndarray, numbers: np.ndarray | None) -> "ByCluster":
        """Every seed and every example of `cells` must have a value somewhere."""
        examples = cells.shape[1]
        if numbers is None or len(np.unique(numbers)) == examples:
            return cls(cells, cells, 1.0, examples - 1)
        positions, present = np.unique(numbers, return_inverse=True)[1], ~np.isnan(cells)
        counts = np.array([np.bincount(positions, row) for row in present])
        sums = np.array([np.bincount(positions, row) for row in np.where(present, cells, 0)])
        means = sums / np.where(counts > 0, counts, np.nan)
        seed_means = sums.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
        usual_size = counts.sum(axis=1, keepdims=True) / (counts > 0).sum(axis=1, keepdims=True)
        weighted = seed_means + (means - seed_means) * counts / usual_size
        shares = np.bincount(positions) / examples
        if len(shares) == 1:
            return cls(means, weighted, 1.0, 0)
        squares = np.nansum(weighted - seed_means, axis=0) ** 2
        inflation = (1 - 1 / len(shares)) * (squares @ (1 / (1 - shares))) / squares.sum() if squares.any() else 1.0
        leverages = shares**2 / (1 - shares)
        df = 1 / (shares @ shares + leverages.sum() ** 2 - leverages @ leverages)
        return cls(means, weighted, float(inflation), float(df))
