"""How much a result depends on the training seed."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import components, observed
from attriflow.analysis.tables import SIGNS, Table
from attriflow.metrics.cases import spearman

COLUMNS = [
    *("dataset", "model", "method", "metric", "n_seeds", "sd_seeds", "sd_examples", "sd_remainder"),
    *("order_changes", "explanation_similarity"),
]


def seed_variance(tables: list[Table], similarity: dict[tuple[str, str, str], float]) -> pd.DataFrame:
    rows = []
    for table in tables:
        if table.direction not in SIGNS or table.metric == "seconds":
            continue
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
    correlations = [
        spearman(first[name][1], second[name][1])
        for first, second in combinations(by_seed, 2)
        for name in first
        if name in second and first[name][0] == second[name][0]
    ]
    defined = [value for value in correlations if value is not None]
    return float(np.mean(defined)) if defined else np.nan
