"""How far the order of the methods depends on the seed."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from attriflow.analysis.concordance import with_ties
from attriflow.analysis.seeds import seed_means
from attriflow.analysis.tables import ROUNDING, SIGNS, Table

COLUMNS = [
    *("dataset", "model", "metric", "method", "rank", "seed_ranks", "first_in_resamples"),
    *("n_seeds", "concordance", "seeds_with_another_winner"),
]
_RESAMPLES = 2000


def rank_stability(tables: list[Table], controls: Collection[str]) -> pd.DataFrame:
    """For the headline metrics. The controls stay out, since every seed would agree on them."""
    headline = (table for table in tables if table.is_judged and table.declared.role == "headline")
    return pd.DataFrame([row for table in headline for row in _rows(table, controls)], columns=COLUMNS)


def _rows(table: Table, controls: Collection[str]) -> Iterator[tuple[object, ...]]:
    keys = [key for key in table.contenders if key[0] not in controls and not table.flag(key)]
    if len(keys) < 2:
        return
    merits = SIGNS[table.direction] * np.stack([table.cells[key] for key in keys])
    merits = merits[:, ~np.isnan(merits).all(axis=(0, 2))]
    if merits.shape[1] < 2:
        return
    by_seed = np.array([_ranks(means) for means in np.transpose([seed_means(own) for own in merits])])
    overall = _ranks(np.nanmean(merits, axis=(1, 2)))
    # A seed whose winners tie has named another one only if none of them is the study's.
    is_first = by_seed == by_seed.min(axis=1, keepdims=True)
    others = int((~is_first[:, overall == overall.min()].any(axis=1)).sum())
    of_table = len(by_seed), kendalls_w(by_seed), others
    firsts = first_in_resamples(merits, table.clusters)
    for key, rank, own, first in zip(keys, overall, by_seed.T, firsts, strict=True):
        seed_ranks = " ".join(f"{one:g}" for one in own)
        yield table.dataset, table.model, table.metric, key[0], rank, seed_ranks, first, *of_table


def _ranks(merits: np.ndarray) -> np.ndarray:
    """The best is 1, and ties share the mean of their places."""
    tied = with_ties({str(at): merit for at, merit in enumerate(merits)})
    return pd.Series([tied[str(at)] for at in range(len(merits))]).rank(ascending=False).to_numpy()


def kendalls_w(ranks: np.ndarray) -> float:
    """For ranks (seeds, methods): 1 if all seeds agree, and about 1 / seeds by chance. Ties are allowed for."""
    centred = ranks - ranks.mean()
    total = len(ranks) * (centred**2).sum()
    return float((centred.sum(axis=0) ** 2).sum() / total) if total else np.nan


def first_in_resamples(merits: np.ndarray, clusters: np.ndarray | None = None) -> np.ndarray:
    """How often each method of (methods, seeds, examples) is best, when seeds and clusters are drawn anew.

    All methods have values in the same cells, so their sums order them as their means do. Ties share the first place.
    """
    rng, (methods, seeds, examples) = np.random.default_rng(0), merits.shape
    positions = np.arange(examples) if clusters is None else np.unique(clusters, return_inverse=True)[1]
    by_seed, by_cluster = (rng.multinomial(n, np.full(n, 1 / n), _RESAMPLES) for n in (seeds, positions.max() + 1))
    by_example = by_cluster[:, positions]
    seed_sums = by_example.astype(float) @ np.nan_to_num(merits).reshape(-1, examples).T
    scaled = np.einsum("rms,rs->rm", seed_sums.reshape(-1, methods, seeds), by_seed) / (seeds * examples)
    is_first = scaled >= scaled.max(axis=1, keepdims=True) - ROUNDING
    return (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0)
