"""How alike one example's explanations are: between training seeds, and between a method's repeats on one model.

Ties share their places in the top k, and texts of at most k words are left out. So are constant scores. A pixel map is
thinned to every eighth row and column, and its top is a tenth of that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from attriflow.analysis.clusters import Clusters, cluster_numbers
from attriflow.analysis.intervals import Range, estimate

EXAMPLE_COLUMNS = [
    *("dataset", "model", "method", "between", "k", "example_id"),
    *("n_pairs", "n_other_class", "rank_correlation", "top_overlap"),
]
COLUMNS = [
    *("dataset", "model", "method", "between", "measure", "k", "mean", "ci_low", "ci_high"),
    *("random", "random_low", "random_high", "n_examples", "n_pairs", "n_other_class"),
]
_RANGES: dict[str, Range] = {"rank_correlation": (-1, 1), "top_overlap": (0, 1)}
_ABSENT = -1
Draw = Mapping[str, tuple[int, np.ndarray]]
"""Each example's explained class and scores, under one seed and one repeat."""


@dataclass
class _Ranked:
    """One draw, as arrays (examples, units). An example whose scores are constant or absent is NaN."""

    targets: np.ndarray
    unit_ranks: np.ndarray
    """Centred and of length one, so that a dot product is Spearman's correlation."""
    in_top: np.ndarray
    """Whether a unit is among the top k. Units that tie for the last places share them."""

    @classmethod
    def of(cls, draw: Draw, lengths: dict[str, int], k: int) -> "_Ranked":
        sizes = np.array(list(lengths.values()))
        # Padding ranks last, and so moves no other rank.
        targets, costs = np.full(len(sizes), _ABSENT), np.full((len(sizes), max(sizes.max(), k)), np.inf)
        for row, (name, size) in enumerate(lengths.items()):
            targets[row], scores = draw.get(name, (_ABSENT, np.zeros(size)))
            costs[row, :size] = -scores
        ranks = (rankdata(costs, axis=1) - (sizes[:, None] + 1) / 2) * np.isfinite(costs)
        norms = np.linalg.norm(ranks, axis=1, keepdims=True)
        norms[norms == 0] = np.nan
        last = np.partition(costs, k - 1, axis=1)[:, k - 1 : k]
        above, tied = costs < last, costs == last
        in_top = above + tied * (k - above.sum(axis=1, keepdims=True)) / tied.sum(axis=1, keepdims=True)
        # With at most k units, any two explanations would agree.
        return cls(targets, ranks / norms, np.where((sizes[:, None] > k) & (norms > 0), in_top, np.nan))


def similarities(groups: Sequence[Sequence[Draw]], k: int) -> pd.DataFrame:
    """For each example, the means over all pairs of draws within a group that explain the same class."""
    lengths = {name: len(scores) for group in groups for draw in group for name, (_, scores) in draw.items()}
    pairs, other_class, correlations, overlaps = [], [], [], []
    for group in groups:
        for a, b in combinations([_Ranked.of(draw, lengths, k) for draw in group], 2):
            has_both, is_same = (a.targets != _ABSENT) & (b.targets != _ABSENT), a.targets == b.targets
            pairs.append(has_both)
            other_class.append(has_both & ~is_same)
            correlations.append(np.where(is_same, np.einsum("ij,ij->i", a.unit_ranks, b.unit_ranks), np.nan))
            overlaps.append(np.where(is_same, np.minimum(a.in_top, b.in_top).sum(axis=1) / k, np.nan))
    counts = {"n_pairs": np.sum(pairs, axis=0), "n_other_class": np.sum(other_class, axis=0)}
    means = {"rank_correlation": pd.DataFrame(correlations).mean(), "top_overlap": pd.DataFrame(overlaps).mean()}
    return pd.DataFrame({"k": k, "example_id": list(lengths)} | counts | means)


def summarise(by_example: pd.DataFrame, clusters: Mapping[str, Clusters]) -> pd.DataFrame:
    """Each method's means, with intervals over the clusters, beside the random control's. `clusters` is by data set."""
    rows = pd.DataFrame(
        _means(by_example, clusters), columns=[name for name in COLUMNS if not name.startswith("random")]
    )
    place = ["dataset", "model", "between", "measure"]
    chance = rows.query("method == 'random'")[[*place, "mean", "ci_low", "ci_high"]]
    return rows.merge(chance.set_axis([*place, "random", "random_low", "random_high"], axis=1), "left", place)[COLUMNS]


def _means(by_example: pd.DataFrame, clusters: Mapping[str, Clusters]) -> Iterator[tuple[object, ...]]:
    for place, of_method in by_example.groupby(["dataset", "model", "method", "between"], sort=False):
        numbers = cluster_numbers(of_method["example_id"], clusters.get(place[0], {}))
        for measure, ends in _RANGES.items():
            similarity = estimate(of_method[measure].to_numpy(float)[None].clip(*ends), ends, clusters=numbers)
            k = of_method["k"].iloc[0] if measure == "top_overlap" else None
            counts = similarity.n_examples, of_method["n_pairs"].sum(), of_method["n_other_class"].sum()
            yield *place, measure, k, similarity.mean, similarity.low, similarity.high, *counts
