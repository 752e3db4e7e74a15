"""Which means differ between two studies, and which of them by more than noise.

A paired test compares the examples that have the same content, whatever their ids and order, under the seeds that both
studies have. If they share no seed, the seeds pair in order. If some values have no partner, Welch's unpaired test is
made too, and the smaller p-value is doubled. With fewer than ten shared examples, only Welch's test is made.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import LEVEL, MIN_SEEDS, Estimate
from attriflow.analysis.tables import MIN_EXAMPLES, Key, Table, paired
from attriflow.results.comparing.matching import ComparedStudy, Matches

TOLERANCE = 1e-4
"""Two values count as equal within this tolerance, times max(1, |value|). Batching can change the last digits."""
# The values of the column `change`.
EQUAL = "equal"
WITHIN_NOISE = "within noise"
MOVED = "moved"
UNTESTED = "not tested"
EQUAL_WHERE_PAIRED = "equal where paired"
PLACE = ["dataset", "model", "metric", "method", "variant"]
COLUMNS = [
    *(*PLACE, "mean_a", "mean_b", "change", "difference", "ci_low", "ci_high", "p_value", "p_adjusted"),
    *("paired", "interval_over", "n_values_a", "n_values_b", "n_values_paired", "largest_difference"),
]


@dataclass
class _Pairing:
    """Indices into two studies' (seeds, examples) arrays. `a[first]` and `b[second]` line up the paired values."""

    first: tuple[np.ndarray, ...]
    second: tuple[np.ndarray, ...]

    @classmethod
    def between(cls, a: Table, b: Table, hashes_a: dict[str, str], hashes_b: dict[str, str]) -> "_Pairing":
        """Pair the examples that have the same content. The hashes of the contents are given by example id."""
        column_in_b = {hashes_b[name]: column for column, name in enumerate(b.examples) if name in hashes_b}
        columns_a = [column for column, name in enumerate(a.examples) if hashes_a.get(name) in column_in_b]
        columns_b = [column_in_b[hashes_a[a.examples[column]]] for column in columns_a]
        # Seeds of the same number may share their luck, so they pair. Any others are independent, and pair in order.
        rows_a = [row for row, seed in enumerate(a.seeds) if seed in b.seeds]
        rows_b = [b.seeds.index(a.seeds[row]) for row in rows_a]
        if not rows_a:
            rows_a = rows_b = list(range(min(len(a.seeds), len(b.seeds))))
        return cls(np.ix_(rows_a, columns_a), np.ix_(rows_b, columns_b))


def compare_means(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> pd.DataFrame:
    """A table with a row for each mean that both studies have, under the second study's names.

    Its column `change` says whether the mean is equal, within noise, moved significantly or not tested. A difference is
    the second study's value minus the first's.
    """
    changes = pd.DataFrame(_all_rows(a, b, matches), columns=[name for name in COLUMNS if not name.startswith("mean_")])
    first = matches.renamed(a.means)[[*PLACE, "mean"]]
    rows = first.merge(b.means[[*PLACE, "mean"]], on=PLACE, suffixes=("_a", "_b")).merge(changes, on=PLACE)[COLUMNS]
    if (is_tested := rows["p_value"].notna()).any():
        from scipy.stats import false_discovery_control

        # Without this correction, one of a study's hundreds of means would always seem to move.
        rows.loc[is_tested, "p_adjusted"] = false_discovery_control(rows["p_value"][is_tested].astype(float))
        rows.loc[rows["p_adjusted"] < LEVEL, "change"] = MOVED
    return rows


def _all_rows(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[dict[str, object]]:
    for dataset, model in a.means[["dataset", "model"]].drop_duplicates().to_numpy():
        if dataset not in matches.datasets or model not in matches.models:
            continue
        place = {"dataset": matches.datasets[dataset], "model": matches.models[model]}
        first, second = a.tables(dataset, model), b.tables(**place)
        hashes = a.origins.examples.get(dataset, {}), b.origins.examples.get(place["dataset"], {})
        for metric in first.keys() & second.keys():
            pairing = _Pairing.between(first[metric], second[metric], *hashes)
            for method, variant in first[metric].cells:
                if (key := (matches.methods.get(method, ""), variant)) in second[metric].cells:
                    row = _compare_mean(first[metric], second[metric], (method, variant), key, pairing)
                    yield place | {"metric": metric, "method": key[0], "variant": variant} | row


def _compare_mean(a: Table, b: Table, key_a: Key, key_b: Key, pairing: _Pairing) -> dict[str, object]:
    """Test whether one method's values of one metric differ between two studies. Returns that row's values by column.

    `change` is never `MOVED` here: `compare_means` decides that later, from the p-values of all rows.
    """
    old, new = a.cells[key_a][pairing.first], b.cells[key_b][pairing.second]
    gaps = np.abs(new - old)
    n_a, n_b, n_paired = (int((~np.isnan(cells)).sum()) for cells in (a.cells[key_a], b.cells[key_b], gaps))
    row: dict[str, object] = {
        "n_values_a": n_a,
        "n_values_b": n_b,
        "n_values_paired": n_paired,
        "largest_difference": float(gaps.max(initial=0, where=~np.isnan(gaps))),
        "p_adjusted": np.nan,
    }
    all_are_paired = n_a == n_b == n_paired
    is_equal = not (gaps > TOLERANCE * np.maximum(1, np.abs(old))).any()
    if all_are_paired and is_equal:
        return row | {"change": EQUAL}
    # An older study knows no clusters, but its examples lie in those of the newer one.
    clusters = a.clusters_of(pairing.first[1][0]) if b.clusters is None else b.clusters_of(pairing.second[1][0])
    paired_test = paired(new, old, b.declared, clusters)
    tests = [paired_test]
    if not all_are_paired:
        # Examples that only one study has can shift its mean, which the paired ones would not show.
        tests.append(_unpaired_test(a.mean(key_a), b.mean(key_b)))
    tests = [test for test in tests if test.n_clusters >= MIN_EXAMPLES and not np.isnan(test.p_value)]
    if not tests or not b.is_judged:
        return row | {"change": EQUAL_WHERE_PAIRED if is_equal and n_paired else UNTESTED}
    test = min(tests, key=lambda test: test.p_value)
    return row | {
        "change": EQUAL_WHERE_PAIRED if is_equal and n_paired else WITHIN_NOISE,
        "difference": test.mean,
        "ci_low": test.low,
        "ci_high": test.high,
        "paired": test is paired_test,
        "p_value": min(1.0, len(tests) * test.p_value),
        "interval_over": "seeds and examples" if test.n_seeds >= MIN_SEEDS else "examples",
    }


def _unpaired_test(a: Estimate, b: Estimate) -> Estimate:
    """Welch's estimate of `b.mean - a.mean`, for two independent means.

    If a mean's confidence interval was widened for ties or skew, the standard error used here is widened to match.
    """
    variances = np.array([estimate.effective_error**2 for estimate in (a, b)])
    sizes = min(a.n_seeds, b.n_seeds), min(a.n_examples, b.n_examples), min(a.n_clusters, b.n_clusters)
    dfs = [a.effective_df, b.effective_df]
    df = variances.sum() ** 2 / (variances**2 / dfs).sum() if variances.sum() > 0 else np.nan
    return Estimate(b.mean - a.mean, float(np.sqrt(variances.sum())), df, *sizes)
