"""Which means differ between two studies, and which of them by more than noise.

Examples pair by their content, whatever their ids and order, under the seeds that both have. Where not all are shared,
Welch's unpaired test is made too, and the smaller p-value is doubled. With fewer than ten shared ones, it is the only
test.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import LEVEL, MIN_SEEDS, Estimate
from attriflow.analysis.tables import MIN_EXAMPLES, Key, Table, paired
from attriflow.results.comparing.sides import ComparedStudy, Matches

TOLERANCE = 1e-4
"""Values this close, relative to max(1, their size), are equal: other batches move the last digits."""
EQUAL, WITHIN_NOISE, MOVED, UNTESTED = "equal", "within noise", "moved", "not tested"
EQUAL_WHERE_PAIRED = "equal where paired"
PLACE = ["dataset", "model", "metric", "method", "variant"]
COLUMNS = [
    *(*PLACE, "mean_a", "mean_b", "change", "difference", "ci_low", "ci_high", "p_value", "p_adjusted"),
    *("paired", "interval_over", "n_values_a", "n_values_b", "n_values_paired", "largest_difference"),
]


@dataclass
class _Pairing:
    """Where the same examples lie in two tables, with the seeds that are set against each other."""

    first: tuple[np.ndarray, ...]
    second: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, a: Table, b: Table, contents_a: dict[str, str], contents_b: dict[str, str]) -> "_Pairing":
        in_b = {contents_b[name]: at for at, name in enumerate(b.examples) if name in contents_b}
        shared = [(at, in_b[own]) for at, name in enumerate(a.examples) if (own := contents_a.get(name)) in in_b]
        # Seeds of one number may share their luck. Any others are independent, so their order will do.
        seeds = [(at, b.seeds.index(seed)) for at, seed in enumerate(a.seeds) if seed in b.seeds]
        seeds = seeds or [(at, at) for at in range(min(len(a.seeds), len(b.seeds)))]
        first, second = (np.ix_([pair[n] for pair in seeds], [pair[n] for pair in shared]) for n in (0, 1))
        return cls(first, second)


def compare_means(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> pd.DataFrame:
    """A row for each mean that both have, under the second study's names. Differences are the second less the first."""
    found = pd.DataFrame(_all_rows(a, b, matches), columns=[name for name in COLUMNS if not name.startswith("mean_")])
    first = matches.renamed(a.means)[[*PLACE, "mean"]]
    rows = first.merge(b.means[[*PLACE, "mean"]], on=PLACE, suffixes=("_a", "_b")).merge(found, on=PLACE)[COLUMNS]
    if (is_tested := rows["p_value"].notna()).any():
        from scipy.stats import false_discovery_control

        # Over all of them, or one of a study's hundreds of means would always seem to move.
        rows.loc[is_tested, "p_adjusted"] = false_discovery_control(rows["p_value"][is_tested].astype(float))
        rows.loc[rows["p_adjusted"] < LEVEL, "change"] = MOVED
    return rows


def _all_rows(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[dict[str, object]]:
    for dataset, model in a.means[["dataset", "model"]].drop_duplicates().to_numpy():
        if dataset not in matches.datasets or model not in matches.models:
            continue
        place = {"dataset": matches.datasets[dataset], "model": matches.models[model]}
        first, second = a.tables(dataset, model), b.tables(**place)
        contents = a.origins.examples.get(dataset, {}), b.origins.examples.get(place["dataset"], {})
        for metric in first.keys() & second.keys():
            pairing = _Pairing.of(first[metric], second[metric], *contents)
            for method, variant in first[metric].cells:
                if (key := (matches.methods.get(method, ""), variant)) in second[metric].cells:
                    row = _row(first[metric], second[metric], (method, variant), key, pairing)
                    yield place | {"metric": metric, "method": key[0], "variant": variant} | row


def _row(a: Table, b: Table, key_a: Key, key_b: Key, pairing: _Pairing) -> dict[str, object]:
    old, new = a.cells[key_a][pairing.first], b.cells[key_b][pairing.second]
    gaps = np.abs(new - old)
    counts = [int((~np.isnan(cells)).sum()) for cells in (a.cells[key_a], b.cells[key_b], gaps)]
    largest = float(gaps.max(initial=0, where=~np.isnan(gaps)))
    row: dict[str, object] = dict(zip(("n_values_a", "n_values_b", "n_values_paired"), counts, strict=True))
    row |= {"largest_difference": largest, "p_adjusted": np.nan}
    is_whole = len(set(counts)) == 1
    is_equal = not (gaps > TOLERANCE * np.maximum(1, np.abs(old))).any()
    if is_whole and is_equal:
        return row | {"change": EQUAL}
    # Examples that only one study has can shift its mean, which the paired ones would not show.
    # An older study knows no clusters, but its examples lie in those of the newer one.
    clusters = a.clusters_of(pairing.first[1][0]) if b.clusters is None else b.clusters_of(pairing.second[1][0])
    tests = {True: paired(new, old, b.declared, clusters)} | (
        {} if is_whole else {False: _unpaired(a.mean(key_a), b.mean(key_b))}
    )
    tests = {how: test for how, test in tests.items() if test.n_clusters >= MIN_EXAMPLES and not np.isnan(test.p_value)}
    if not tests or not b.is_judged:
        return row | {"change": EQUAL_WHERE_PAIRED if is_equal and counts[2] else UNTESTED}
    is_paired, test = min(tests.items(), key=lambda item: item[1].p_value)
    row |= {"difference": test.mean, "ci_low": test.low, "ci_high": test.high, "paired": is_paired}
    over = "seeds and examples" if test.n_seeds >= MIN_SEEDS else "examples"
    row["change"] = EQUAL_WHERE_PAIRED if is_equal and counts[2] else WITHIN_NOISE
    return row | {"p_value": min(1.0, len(tests) * test.p_value), "interval_over": over}


def _unpaired(a: Estimate, b: Estimate) -> Estimate:
    """Welch's interval. Where ties or skew have widened a mean's own interval, its standard error follows."""
    variances = np.array([one.effective_error**2 for one in (a, b)])
    sizes = min(a.n_seeds, b.n_seeds), min(a.n_examples, b.n_examples), min(a.n_clusters, b.n_clusters)
    df = variances.sum() ** 2 / (variances**2 / [a.df, b.df]).sum() if variances.sum() > 0 else np.nan
    return Estimate(b.mean - a.mean, float(np.sqrt(variances.sum())), df, *sizes)
