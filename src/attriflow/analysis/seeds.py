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
    ranked = [_unit_ranks({name: scores for name, (_, scores) in seed.items()}) for seed in by_seed]
    correlations = [
        first[name] @ second[name]
        for (first, a), (second, b) in combinations(zip(ranked, by_seed, strict=True), 2)
        for name in first
        if name in second and a[name][0] == b[name][0]
    ]
    return float(np.mean(correlations)) if correlations else np.nan


def _unit_ranks(scores: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Centred ranks of length one, whose dot product is Spearman's correlation. Constant scores are left out."""
    if not scores:
        return {}
    lengths = np.array([len(own) for own in scores.values()])
    is_used = np.arange(lengths.max()) < lengths[:, None]
    padded = np.full(is_used.shape, np.inf)  # Padding ranks last, and so moves no other rank.
    padded[is_used] = np.concatenate(list(scores.values()))
    ranks = (rankdata(padded, axis=1) - (lengths[:, None] + 1) / 2) * is_used
    rows = zip(scores, ranks, lengths, np.linalg.norm(ranks, axis=1), strict=True)
    return {name: row[:length] / norm for name, row, length, norm in rows if norm > 0}
