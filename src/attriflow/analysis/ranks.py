"""Ranking the methods: across data sets and models, from one metric to another, and from one seed to another."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import combinations, groupby

import numpy as np
import pandas as pd

from attriflow.analysis.seeds import seed_means
from attriflow.analysis.tables import ROUNDING, SIGNS, Key, Table
from attriflow.declarations.metric import Metric, headlines

_MEAN_COLUMNS = [
    *("dataset", "model", "metric", "method", "mean", "ci_low", "ci_high", "n_examples", "n_seeds", "flag"),
    "n_clusters",
]
_RANK_COLUMNS = ["dataset", "model", "method", "mean_rank", "sd_rank", "best_rank", "worst_rank", "n_metrics"]
_AGREEMENT_COLUMNS = ["dataset", "model", "metric_a", "metric_b", "rank_correlation", "n_methods"]
_STABILITY_COLUMNS = [
    *("dataset", "model", "metric", "method", "rank", "seed_ranks", "first_in_resamples"),
    *("n_seeds", "concordance", "seeds_with_another_winner"),
]
_FEWEST_METHODS = 3
"""Two metrics get a rank correlation only if at least this many methods have both."""
_RESAMPLES = 2000


def with_ties(means: dict[str, float]) -> dict[str, float]:
    """Make the methods' means equal where they differ only by rounding, so that those methods tie."""
    tied = {}
    level = -np.inf
    for method, mean in sorted(means.items(), key=lambda item: item[1]):
        if mean - level > ROUNDING * max(1, abs(mean)):
            level = mean
        tied[method] = level
    return tied


def _merits(table: Table, keys: list[Key]) -> dict[str, float]:
    """The mean of each method in `keys` that can be ranked, negated if lower is better."""
    return {key[0]: SIGNS[table.direction] * table.mean(key).mean for key in keys if _can_be_ranked(table, key)}


def _can_be_ranked(table: Table, key: Key) -> bool:
    """False for a method that is flagged as untrustworthy, or whose mean is of fewer seeds than the others'."""
    return not (table.flag(key) or table.has_fewer_seeds(key))


def _has_values(table: Table) -> bool:
    return any(map(table.evidence, table.mains))


def mark_main_metric(tables: list[Table]) -> None:
    """Set `is_main_metric` on each table: whether its metric is the one by which the report ranks on its data set."""
    declared: dict[str, dict[str, Metric]] = defaultdict(dict)
    for table in tables:
        if table.is_judged and not table.is_ablation and _has_values(table):
            declared[table.dataset][table.metric] = table.declared
    main_metrics = {dataset: next(iter(headlines(metrics)), None) for dataset, metrics in declared.items()}
    for table in tables:
        for version in (table, *table.alternatives.values()):
            version.is_main_metric = table.metric == main_metrics.get(table.dataset)


def main_table(tables: list[Table], illustrations: list[str]) -> pd.DataFrame:
    """The rows of `main_table.csv`: each method's mean and rank on each data set and model, by the main metric.

    Only methods that have all the seeds, and an unflagged value wherever any method has one, are ranked. The data sets
    in `illustrations` give no ranks.

    A flagged value is one that the study's checks do not trust; see `checks.py`.
    """
    main_tables = [table for table in tables if table.is_main_metric and _has_values(table)]
    rows = pd.DataFrame([row for table in main_tables for row in _mean_rows(table)], columns=_MEAN_COLUMNS)
    merits = {}
    for table in main_tables:
        if table.dataset not in illustrations and (by_method := _merits(table, table.contenders)):
            merits[table.dataset, table.model] = with_ties(by_method)
    ranks = pd.DataFrame(merits, dtype=float).dropna().rank(ascending=False)
    by_place = ranks.to_dict() if len(ranks) > 1 else {}
    row_ranks = [by_place.get((row.dataset, row.model), {}).get(row.method, np.nan) for row in rows.itertuples()]
    rows["rank"] = pd.Series(row_ranks, dtype=float)
    return rows.assign(mean_rank=rows.groupby("method")["rank"].transform("mean"))


def _mean_rows(table: Table) -> Iterator[tuple[object, ...]]:
    for key in table.contenders:
        average = table.mean(key)
        numbers = average.mean, average.low, average.high, average.n_examples, average.n_seeds
        yield table.dataset, table.model, table.metric, key[0], *numbers, table.flag(key), average.n_clusters


def between_metrics(tables: list[Table], controls: Collection[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How far the headline metrics (those that get a figure in the report) agree on the order of the methods.

    Returns the rows of `method_ranks.csv`, with each method's ranks over the metrics, and of `metric_agreement.csv`,
    with the rank correlation of each pair of metrics. Methods that are flagged as untrustworthy stay out. So do the
    controls, such as random scores, since every metric would agree on them.
    """
    rank_rows: list[tuple[object, ...]] = []
    agreement_rows: list[tuple[object, ...]] = []
    for place, model_tables in groupby(tables, lambda table: (table.dataset, table.model)):
        merits = _headline_merits({table.metric: table for table in model_tables if table.is_compared}, controls)
        for a, b in combinations(merits, 2):
            both = merits[[a, b]].dropna().rank()
            if len(both) >= _FEWEST_METHODS:
                correlation = both[a].corr(both[b]) if both.nunique().min() > 1 else np.nan
                agreement_rows.append((*place, a, b, correlation, len(both)))
        # A rank means the same under each metric only among the methods that have them all.
        ranked = merits.dropna().rank(ascending=False)
        if min(ranked.shape) > 1:
            rows = [
                (*place, method, ranks.mean(), ranks.std(), ranks.min(), ranks.max(), len(ranks))
                for method, ranks in ranked.iterrows()
            ]
            rank_rows += sorted(rows, key=lambda row: row[_RANK_COLUMNS.index("mean_rank")])
    return pd.DataFrame(rank_rows, columns=_RANK_COLUMNS), pd.DataFrame(agreement_rows, columns=_AGREEMENT_COLUMNS)


def _headline_merits(tables: dict[str, Table], controls: Collection[str]) -> pd.DataFrame:
    """One model's means, with a row for each method and a column for each metric that gets a figure in the report.

    A mean is negated where lower is better. The `controls` stay out.
    """
    columns = {}
    for name in headlines({name: table.declared for name, table in tables.items()}):
        table = tables[name]
        if by_method := _merits(table, [key for key in table.mains if key[0] not in controls]):
            columns[name] = with_ties(by_method)
    return pd.DataFrame(columns, dtype=float)


def rank_stability(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """The rows of `rank_stability.csv`: how far the order of the methods depends on the seed.

    Only metrics with the role `headline` count. The controls, such as random scores, stay out, since every seed would
    agree on them.
    """
    headline_tables = [table for table in tables if table.is_judged and table.declared.role == "headline"]
    rows = [row for table in headline_tables for row in _stability_rows(table, controls)]
    return pd.DataFrame(rows, columns=_STABILITY_COLUMNS)


def _stability_rows(table: Table, controls: Collection[str]) -> Iterator[tuple[object, ...]]:
    keys = [key for key in table.contenders if key[0] not in controls and _can_be_ranked(table, key)]
    if len(keys) < 2:
        return
    merits = SIGNS[table.direction] * np.stack([table.cells[key] for key in keys])  # (methods, seeds, examples)
    merits = merits[:, ~np.isnan(merits).all(axis=(0, 2))]
    if merits.shape[1] < 2:
        return
    by_seed = np.array([_ranks(means) for means in np.transpose([seed_means(cells) for cells in merits])])
    overall = _ranks(np.nanmean(merits, axis=(1, 2)))
    # A seed whose winners tie has named another winner only if none of them is the study's.
    is_first = by_seed == by_seed.min(axis=1, keepdims=True)
    n_other_winner = int((~is_first[:, overall == overall.min()].any(axis=1)).sum())
    table_cells = len(by_seed), kendalls_w(by_seed), n_other_winner
    first_shares = first_in_resamples(merits, table.clusters)
    for key, rank, seed_ranks, first_share in zip(keys, overall, by_seed.T, first_shares, strict=True):
        written_ranks = " ".join(f"{seed_rank:g}" for seed_rank in seed_ranks)
        yield table.dataset, table.model, table.metric, key[0], rank, written_ranks, first_share, *table_cells


def _ranks(merits: np.ndarray) -> np.ndarray:
    """Rank the methods' means. The highest gets 1, and ties share the mean of their places."""
    tied = with_ties({str(position): merit for position, merit in enumerate(merits)})
    return pd.Series([tied[str(position)] for position in range(len(merits))]).rank(ascending=False).to_numpy()


def kendalls_w(ranks: np.ndarray) -> float:
    """Kendall's coefficient of concordance for ranks (seeds, methods), with the correction for ties.

    It is 1 if all seeds agree on the order of the methods, and about 1 / seeds by chance.
    """
    centred = ranks - ranks.mean()
    total = len(ranks) * (centred**2).sum()
    return float((centred.sum(axis=0) ** 2).sum() / total) if total else np.nan


def first_in_resamples(merits: np.ndarray, clusters: np.ndarray | None = None) -> np.ndarray:
    """For each method, the share of bootstrap resamples of the seeds and clusters of examples in which it is the best.

    `merits` holds metric values (methods, seeds, examples), with higher better. All methods have NaN in the same
    places, so their sums order them as their means do. Ties share the first place.
    """
    rng = np.random.default_rng(0)
    methods, seeds, examples = merits.shape
    positions = np.arange(examples) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    # How often each seed and each cluster is drawn, in each resample.
    by_seed, by_cluster = (rng.multinomial(n, np.full(n, 1 / n), _RESAMPLES) for n in (seeds, positions.max() + 1))
    by_example = by_cluster[:, positions]
    seed_sums = by_example.astype(float) @ np.nan_to_num(merits).reshape(-1, examples).T
    scaled = np.einsum("rms,rs->rm", seed_sums.reshape(-1, methods, seeds), by_seed) / (seeds * examples)
    is_first = scaled >= scaled.max(axis=1, keepdims=True) - ROUNDING
    return (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0)
