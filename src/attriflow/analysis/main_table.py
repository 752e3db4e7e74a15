"""The methods on all data sets and models at once."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from attriflow.analysis.concordance import with_ties
from attriflow.analysis.tables import SIGNS, Table
from attriflow.declarations.metric import Metric, headlines

COLUMNS = [
    *("dataset", "model", "metric", "method", "mean", "ci_low", "ci_high", "n_examples", "n_seeds", "flag"),
    *("n_clusters", "rank", "mean_rank"),
]


def main_table(tables: list[Table], illustrations: list[str]) -> pd.DataFrame:
    """By each data set's leading metric. A rank is among the methods that have an unflagged value wherever any has."""
    leading = [table for table in tables if table.is_leading and any(map(table.evidence, table.mains))]
    rows = pd.DataFrame([row for table in leading for row in _means(table)], columns=COLUMNS[:-2])
    merits = {
        (table.dataset, table.model): with_ties(sound)
        for table in leading
        if table.dataset not in illustrations and (sound := _sound_merits(table))
    }
    ranks = pd.DataFrame(merits, dtype=float).dropna().rank(ascending=False)
    by_place = ranks.to_dict() if len(ranks) > 1 else {}
    own = [by_place.get((row.dataset, row.model), {}).get(row.method, np.nan) for row in rows.itertuples()]
    rows["rank"] = pd.Series(own, dtype=float)
    return rows.assign(mean_rank=rows.groupby("method")["rank"].transform("mean"))


def mark_leading(tables: list[Table]) -> None:
    """Mark the tables of each data set's leading metric, which make up the main table."""
    declared: dict[str, dict[str, Metric]] = defaultdict(dict)
    for table in tables:
        if table.is_judged and not table.is_ablation and any(map(table.evidence, table.mains)):
            declared[table.dataset][table.metric] = table.declared
    for table in tables:
        for version in (table, *table.alternatives.values()):
            version.is_leading = [table.metric] == headlines(declared[table.dataset])[:1]


def _means(table: Table) -> Iterator[tuple[object, ...]]:
    for key in table.contenders:
        found = table.mean(key)
        numbers = found.mean, found.low, found.high, found.n_examples, found.n_seeds
        yield table.dataset, table.model, table.metric, key[0], *numbers, table.flag(key), found.n_clusters


def _sound_merits(table: Table) -> dict[str, float]:
    return {key[0]: SIGNS[table.direction] * table.mean(key).mean for key in table.contenders if not table.flag(key)}
