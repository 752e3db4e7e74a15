"""How alike one example's explanations are: between training seeds, and between runs of a method on one model.

The two measures are the rank correlation, and the overlap of the k words (or tokens or sentences) with the highest
scores. Ties share their places in the top k, and the overlap leaves out texts of at most k words. Constant scores are
left out of both. A picture's heat map is thinned to every eighth row and column, and k is a tenth of those pixels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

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
"""Stands in for the explained class of an example that one run of a method has not explained."""
Draw = Mapping[str, tuple[int, np.ndarray]]
"""One run of a method on one trained model: for each example's id, the explained class and the scores."""


@dataclass
class _RankedDraw:
    """The ranks of one method run's scores, as arrays (examples, words or pixels).

    An example whose scores are constant or absent has a row of NaN.
    """

    targets: np.ndarray
    unit_ranks: np.ndarray
    """The scores' ranks, centred and scaled to length one, so that two rows' dot product is Spearman's correlation."""
    in_top: np.ndarray
    """1 for a word or pixel among the top k, and else 0. Those that tie for the last places get equal fractions of
    them."""

    @classmethod
    def of(cls, draw: Draw, lengths: dict[str, int], k: int) -> "_RankedDraw":
        sizes = np.array(list(lengths.values()))
        # Padding ranks last, and so moves no other rank.
        costs = np.full((len(sizes), max(sizes.max(), k)), np.inf)
        targets = np.full(len(sizes), _ABSENT)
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
    """Each example's mean rank correlation and top-k overlap, over the pairs of a method's runs within each group.

    A group holds runs that differ only in the training seed, or only in the method's random draws. A pair counts only
    where both runs explain the same class. The others are counted in `n_other_class`.
    """
    lengths = {name: len(scores) for draw in chain(*groups) for name, (_, scores) in draw.items()}
    pairs, other_class, correlations, overlaps = [], [], [], []
    for group in groups:
        for a, b in combinations([_RankedDraw.of(draw, lengths, k) for draw in group], 2):
            has_both = (a.targets != _ABSENT) & (b.targets != _ABSENT)
            is_same = a.targets == b.targets
            pairs.append(has_both)
            other_class.append(has_both & ~is_same)
            correlations.append(np.where(is_same, np.einsum("ij,ij->i", a.unit_ranks, b.unit_ranks), np.nan))
            overlaps.append(np.where(is_same, np.minimum(a.in_top, b.in_top).sum(axis=1) / k, np.nan))
    counts = {"n_pairs": np.sum(pairs, axis=0), "n_other_class": np.sum(other_class, axis=0)}
    means = {"rank_correlation": pd.DataFrame(correlations).mean(), "top_overlap": pd.DataFrame(overlaps).mean()}
    return pd.DataFrame({"k": k, "example_id": list(lengths)} | counts | means)


def summarise(by_example: pd.DataFrame, clusters: Mapping[str, Clusters]) -> pd.DataFrame:
    """The rows of `stability.csv`: each method's mean similarity with its interval, beside the random control's.

    `by_example` has the `EXAMPLE_COLUMNS`, and `clusters` holds each data set's clusters of examples.
    """
    rows = pd.DataFrame(
        _means(by_example, clusters), columns=[name for name in COLUMNS if not name.startswith("random")]
    )
    place = ["dataset", "model", "between", "measure"]
    chance = rows.loc[rows["method"] == "random", [*place, "mean", "ci_low", "ci_high"]]
    return rows.merge(chance.set_axis([*place, "random", "random_low", "random_high"], axis=1), "left", place)[COLUMNS]


def _means(by_example: pd.DataFrame, clusters: Mapping[str, Clusters]) -> Iterator[tuple[object, ...]]:
    # Indexing arrays is many times faster than cutting a frame for each method.
    columns = {name: by_example[name].to_numpy() for name in by_example}
    groups = by_example.groupby(["dataset", "model", "method", "between"], sort=False).indices
    for place, rows in sorted(groups.items(), key=lambda group: group[1][0]):
        example_clusters = cluster_numbers(columns["example_id"][rows], clusters.get(place[0], {}))
        pair_counts = columns["n_pairs"][rows].sum(), columns["n_other_class"][rows].sum()
        for measure, ends in _RANGES.items():
            similarity = estimate(
                columns[measure][rows].astype(float)[None].clip(*ends), ends, clusters=example_clusters
            )
            k = columns["k"][rows[0]] if measure == "top_overlap" else None
            numbers = similarity.mean, similarity.low, similarity.high, similarity.n_examples
            yield *place, measure, k, *numbers, *pair_counts
