"""Summaries and paired comparisons of the per-example metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import MIN_SEEDS, Estimate, estimate, holm
from attriflow.metric import SECONDS

Key = tuple[str, str]
METRIC_COLUMNS = [
    "dataset",
    "model",
    "seed",
    "method",
    "variant",
    "example_id",
    "label",
    "predicted",
    "metric",
    "value",
]
SUMMARY_COLUMNS = [
    *("dataset", "model", "method", "variant", "class", "metric", "mean", "ci_low", "ci_high"),
    *("seed_sd", "n_examples", "n_seeds", "n_undefined"),
]
COMPARISON_COLUMNS = [
    *("dataset", "model", "metric", "method_a", "variant_a", "method_b", "variant_b", "difference", "ci_low"),
    *("ci_high", "p_value", "p_adjusted", "better", "n_examples", "n_seeds", "interval_over"),
]
_MOST_CLASSES = 20
SIGNS = {"higher": 1, "lower": -1}


@dataclass
class Table:
    """One metric on one data set and model: for each method and variant, its values (seeds, examples)."""

    dataset: str
    model: str
    metric: str
    direction: str
    cells: dict[Key, np.ndarray]
    scored: dict[Key, np.ndarray]
    """Where a value was attempted. NaN there is undefined; NaN elsewhere is an example that the metric does not use."""
    labels: np.ndarray

    @property
    def mains(self) -> list[Key]:
        return [key for key in self.cells if key[1] == "main"]

    def of_class(self, label: str) -> "Table":
        chosen = self.labels == label
        cells, scored = ({key: rows[:, chosen] for key, rows in part.items()} for part in (self.cells, self.scored))
        return replace(self, cells=cells, scored=scored, labels=self.labels[chosen])

    def difference(self, first: Key, second: Key) -> Estimate:
        return estimate(self.cells[first] - self.cells[second])


def split_tables(metrics: pd.DataFrame, directions: dict[str, str]) -> Iterator[Table]:
    for (dataset, model, metric), rows in metrics.groupby(["dataset", "model", "metric"], observed=True):
        (methods, method_at), (variants, variant_at) = _distinct(rows["method"]), _distinct(rows["variant"])
        pairs, key_at = np.unique(method_at * len(variants) + variant_at, return_inverse=True)
        keys = [(methods[pair // len(variants)], variants[pair % len(variants)]) for pair in pairs]
        (seeds, seed_at), (examples, example_at) = _distinct(rows["seed"]), _distinct(rows["example_id"])
        cells = np.full((len(keys), len(seeds), len(examples)), np.nan)
        scored, labels = np.zeros(cells.shape, bool), np.empty(len(examples), object)
        cells[key_at, seed_at, example_at], scored[key_at, seed_at, example_at] = rows["value"], True
        labels[example_at] = rows["label"]
        by_key = (dict(zip(keys, array, strict=True)) for array in (cells, scored))
        yield Table(dataset, model, metric, directions.get(metric, "lower"), *by_key, labels)  # type: ignore[call-arg, arg-type]


def _distinct(values: pd.Series) -> tuple[list, np.ndarray]:
    positions, distinct = values.factorize(sort=True)
    return list(distinct), positions


def summarise(tables: list[Table]) -> pd.DataFrame:
    rows = []
    for table in tables:
        names = sorted(set(table.labels))
        classes = [("all", np.ones(len(table.labels), bool))]
        # With few examples a class, as in ImageNet, rows by class would say nothing.
        if len(names) <= min(_MOST_CLASSES, len(table.labels) / 2):
            classes += [(f"{name} (label)" if name == "all" else name, table.labels == name) for name in names]
        for key, cells in table.cells.items():
            for name, chosen in classes:
                found = estimate(cells[:, chosen])
                undefined = int((table.scored[key] & np.isnan(cells))[:, chosen].sum())
                numbers = (found.mean, found.low, found.high, found.seed_sd, found.n_examples, found.n_seeds, undefined)
                rows.append((table.dataset, table.model, *key, name, table.metric, *numbers))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def compare(tables: list[Table]) -> pd.DataFrame:
    """Every pair of methods, and each variant against its own method, with Holm's correction within a table."""
    rows = []
    for table in tables:
        if table.direction not in SIGNS or table.metric == SECONDS.name:
            continue
        pairs = list(combinations(table.mains, 2))
        pairs += [((m, "main"), (m, v)) for m, v in table.cells if v != "main" and (m, "main") in table.cells]
        differences = [table.difference(*pair) for pair in pairs]
        adjusted = holm(np.array([found.p_value for found in differences]))
        for (a, b), found, p in zip(pairs, differences, adjusted, strict=True):
            better = ("a" if found.mean * SIGNS[table.direction] > 0 else "b") if p < 0.05 else "undecided"
            over = "seeds and examples" if found.n_seeds >= MIN_SEEDS else "examples"
            numbers = (found.mean, found.low, found.high, found.p_value, p, better, found.n_examples, found.n_seeds)
            rows.append((table.dataset, table.model, table.metric, *a, *b, *numbers, over))
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
