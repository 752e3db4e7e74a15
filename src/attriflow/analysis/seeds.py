"""How much a result depends on the training seed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from attriflow.analysis.intervals import components, observed
from attriflow.analysis.tables import Table

COLUMNS = [
    *("dataset", "model", "method", "metric", "n_seeds", "sd_seeds", "sd_examples", "sd_remainder"),
    *("order_changes", "explanation_similarity"),
]


def seed_variance(tables: list[Table], similarity: dict[tuple[str, str, str], float]) -> pd.DataFrame:
    rows = []
    for table in (table for table in tables if table.is_compared):
        means = {key: pd.DataFrame(table.cells[key]).mean(axis=1).to_numpy() for key in table.mains}
        for key in table.mains:
            cells = observed(table.cells[key])
            if parts := components(cells):
                changes = order_changes(means[key], [other for name, other in means.items() if name != key])
                alike = similarity.get((table.dataset, table.model, key[0]), np.nan)
                rows.append(
                    (table.dataset, table.model, key[0], table.metric, len(cells), *parts.deviations, changes, alike)
                )
    return pd.DataFrame(rows, columns=COLUMNS)


def order_changes(own: np.ndarray, others: Sequence[np.ndarray]) -> float:
    """Over other methods and pairs of seeds: how often the two seeds disagree on which method is ahead."""
    products = [a * b for other in others for a, b in combinations(own - other, 2) if not np.isnan(a * b)]
    return float(np.mean(np.array(products) < 0)) if products else np.nan


def explanation_similarity(by_seed: Sequence[dict[str, tuple[int, np.ndarray]]]) -> float:
    """The mean rank correlation of one example's scores under two seeds, where both explain the same class."""
    lengths = {name: len(scores) for seed in by_seed for name, (_, scores) in seed.items()}
    if not lengths:
        return np.nan
    ranked = [_unit_ranks(seed, lengths) for seed in by_seed]
    correlations = np.concatenate(
        [np.einsum("ij,ij->i", first, second)[a == b] for (a, first), (b, second) in combinations(ranked, 2)]
    )
    defined = correlations[~np.isnan(correlations)]
    return float(defined.mean()) if len(defined) else np.nan


def _unit_ranks(explained: dict[str, tuple[int, np.ndarray]], lengths: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each example's class, and its centred ranks of length one, whose dot product is Spearman's correlation.

    Scores that are constant or absent give NaN.
    """
    sizes = np.array(list(lengths.values()))
    targets, padded = np.full(len(sizes), -1), np.full((len(sizes), sizes.max()), np.inf)
    for row, (name, size) in enumerate(lengths.items()):
        targets[row], padded[row, :size] = explained.get(name, (-1, 0.0))
    # Padding ranks last, and so moves no other rank.
    ranks = (rankdata(padded, axis=1) - (sizes[:, None] + 1) / 2) * (np.arange(sizes.max()) < sizes[:, None])
    with np.errstate(invalid="ignore"):
        return targets, ranks / np.linalg.norm(ranks, axis=1, keepdims=True)
