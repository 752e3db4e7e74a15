"""Summaries and paired comparisons of the per-example metrics."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import LEVEL, MIN_SEEDS, Estimate, estimate, holm
from attriflow.analysis.power import Advice
from attriflow.metric import SECONDS, Metric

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
    *("ci_high", "p_value", "p_adjusted", "better", "n_examples", "n_seeds", "interval_over", "flag"),
]
_MOST_CLASSES = 20
SIGNS = {"higher": 1, "lower": -1}
ROUNDING = 1e-6
"""Relative to max(1, the values' mean size)."""
MIN_EXAMPLES = 10
TOO_FEW = "too few examples"


@dataclass
class Table:
    """One metric on one data set and model: for each method and variant, its values (seeds, examples)."""

    dataset: str
    model: str
    metric: str
    declared: Metric
    cells: dict[Key, np.ndarray]
    scored: dict[Key, np.ndarray]
    """Where a value was attempted. NaN there is undefined; NaN elsewhere is an example that the metric does not use."""
    labels: np.ndarray
    examples: np.ndarray
    seeds: list[int]
    n_explained: int
    """How many examples the model was explained on, of which this metric may use only some."""
    flags: dict[Key, str] = field(default_factory=dict)
    """Why a method's values here can give no verdict."""

    @property
    def direction(self) -> str:
        return self.declared.direction

    @property
    def is_compared(self) -> bool:
        return self.direction in SIGNS and self.metric != SECONDS.name

    @property
    def mains(self) -> list[Key]:
        return [key for key in self.cells if key[1] == "main"]

    def of_class(self, label: str) -> "Table":
        chosen = self.labels == label
        cells, scored = ({key: rows[:, chosen] for key, rows in part.items()} for part in (self.cells, self.scored))
        return replace(self, cells=cells, scored=scored, labels=self.labels[chosen], examples=self.examples[chosen])

    def difference(self, first: Key, second: Key) -> Estimate:
        return paired(self.cells[first], self.cells[second], self.declared)

    def mean(self, key: Key) -> Estimate:
        return estimate(self.cells[key]).within(self.declared.range)

    def flag(self, first: Key, *others: Key) -> str:
        """Why these methods cannot be judged against each other, if there is a reason."""
        keys = (first, *others)
        usable = (~np.isnan(sum(self.cells[key] for key in keys))).any(axis=0).sum()
        return next((self.flags[key] for key in keys if key in self.flags), TOO_FEW if usable < MIN_EXAMPLES else "")

    def examples_for(self, advice: Advice) -> int:
        """Rounded up to two digits, since it is rough."""
        count = math.ceil(advice.growth * self.n_explained)
        step = 10 ** max(len(str(count)) - 2, 0)
        return count if count == self.n_explained else math.ceil(count / step) * step


def paired(first: np.ndarray, second: np.ndarray, metric: Metric) -> Estimate:
    """The mean difference. One that rounding could have made is zero, however steady it is."""
    found, (least, most) = estimate(first - second), metric.range
    if found.n_examples and abs(found.mean) <= ROUNDING * max(1, float(np.abs(first[~np.isnan(first)]).mean())):
        found = replace(found, mean=0.0)
    return found if least is None or most is None else found.within((least - most, most - least))


def split_tables(metrics: pd.DataFrame, declared: dict[str, Metric]) -> Iterator[Table]:
    for (dataset, model), own in metrics.groupby(["dataset", "model"], observed=True):
        yield from _tables_of_model(dataset, model, own.drop(columns=["dataset", "model", "predicted"]), declared)


def _tables_of_model(dataset: str, model: str, values: pd.DataFrame, declared: dict[str, Metric]) -> Iterator[Table]:
    count = values["example_id"].nunique()
    for metric, rows in values.groupby("metric", observed=True):
        (methods, method_at), (variants, variant_at) = _distinct(rows["method"]), _distinct(rows["variant"])
        pairs, key_at = np.unique(method_at * len(variants) + variant_at, return_inverse=True)
        keys = [(methods[pair // len(variants)], variants[pair % len(variants)]) for pair in pairs]
        (seeds, seed_at), (examples, example_at) = _distinct(rows["seed"]), _distinct(rows["example_id"])
        cells = np.full((len(keys), len(seeds), len(examples)), np.nan)
        scored = np.zeros(cells.shape, bool)
        cells[key_at, seed_at, example_at], scored[key_at, seed_at, example_at] = rows["value"], True
        names, name_at = _distinct(rows["label"])
        label_at = np.zeros(len(examples), int)
        label_at[example_at] = name_at
        labels = np.array(names, object)[label_at]
        by_key, attempts = (dict(zip(keys, array, strict=True)) for array in (cells, scored))
        ids = np.array(examples, object)
        yield Table(dataset, model, metric, declared[metric], by_key, attempts, labels, ids, seeds, count)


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
                found = estimate(cells[:, chosen]).within(table.declared.range)
                undefined = int((table.scored[key] & np.isnan(cells))[:, chosen].sum())
                numbers = (found.mean, found.low, found.high, found.seed_sd, found.n_examples, found.n_seeds, undefined)
                rows.append((table.dataset, table.model, *key, name, table.metric, *numbers))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def compare(tables: list[Table]) -> pd.DataFrame:
    """Every pair of methods, and each variant against its own method, with Holm's correction within a table."""
    rows = []
    for table in (table for table in tables if table.is_compared):
        pairs = list(combinations(table.mains, 2))
        pairs += [((m, "main"), (m, v)) for m, v in table.cells if v != "main" and (m, "main") in table.cells]
        differences = [table.difference(*pair) for pair in pairs]
        flags = [table.flag(*pair) for pair in pairs]
        adjusted = holm(np.where(list(map(bool, flags)), np.nan, [found.p_value for found in differences]))
        for (a, b), found, p, flag in zip(pairs, differences, adjusted, flags, strict=True):
            better = ("a" if found.mean * SIGNS[table.direction] > 0 else "b") if p < LEVEL else "undecided"
            over = "seeds and examples" if found.n_seeds >= MIN_SEEDS else "examples"
            numbers = (found.mean, found.low, found.high, found.p_value, p, better, found.n_examples, found.n_seeds)
            rows.append((table.dataset, table.model, table.metric, *a, *b, *numbers, over, flag))
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
