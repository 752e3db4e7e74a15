"""Summaries and paired comparisons of the per-example metrics."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.intervals import LEVEL, MIN_SEEDS, Estimate, estimate, holm_within
from attriflow.analysis.power import Advice
from attriflow.declarations.metric import SECONDS, Metric
from attriflow.registry import Options
from attriflow.seeding import repeat_names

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
    *("seed_sd", "n_examples", "n_seeds", "n_undefined", "n_as_random"),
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
_RANDOM = ("random", "main")


@dataclass
class Table:
    """One metric on one data set and model: for each method and variant, its values (seeds, examples).

    In a table that compares methods, all that have any value rest on the same cells.
    """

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
    as_random: dict[Key, np.ndarray] = field(default_factory=dict)
    """For each method that lacked some values: where it has the random control's."""
    choices: Options = field(default_factory=dict)
    """The evaluation's settings and the family's options, under which the values were computed."""
    alternatives: dict[str, "Table"] = field(default_factory=dict)
    """The same explanations, judged under each alternative that applies to this metric."""
    repeats: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """For each method with repeats, the values of its further draws. Only the seed study reads them."""
    ablations: Collection[str] = ()
    """The methods that are a sweep's later values."""

    def __post_init__(self) -> None:
        if self.is_judged:
            self._level()

    def _level(self) -> None:
        """An explanation that says nothing is as good as a random one. Leaving it out would reward failing."""
        rows = {key: cells for key, cells in self.cells.items() if not np.isnan(cells).all()}
        chance = rows.get(_RANDOM, np.nan)
        failed = {key: self.scored[key] & np.isnan(cells) for key, cells in rows.items()}
        rows = {key: np.where(failed[key], chance, cells) for key, cells in rows.items()}
        # What is left has no value for the random control either, or lacks a job.
        is_lacking = np.isnan(sum(rows.values()))
        self.cells = self.cells | {key: np.where(is_lacking, np.nan, cells) for key, cells in rows.items()}
        self.as_random = self.as_random | {key: own for key in failed if (own := failed[key] & ~is_lacking).any()}

    def set_aside(self, repeats: Mapping[str, int], ablations: Collection[str]) -> None:
        """Keep what is no contender out of the comparison of the methods, and out of its corrections."""
        self.ablations = ablations
        for method, count in repeats.items():
            if keys := [(method, name) for name in repeat_names(count) if (method, name) in self.cells]:
                self.repeats[method] = [self.cells.pop(key) for key in keys]

    @property
    def direction(self) -> str:
        return self.declared.direction

    @property
    def is_compared(self) -> bool:
        return self.direction in SIGNS and self.metric != SECONDS.name

    @property
    def is_judged(self) -> bool:
        """Whether the metric measures how true the explanations are, and so gives verdicts."""
        return self.is_compared and self.declared.role in ("headline", "minor", "curve")

    @property
    def mains(self) -> list[Key]:
        return [key for key in self.cells if key[1] == "main"]

    @property
    def contenders(self) -> list[Key]:
        return [key for key in self.mains if key[0] not in self.ablations]

    def of_class(self, label: str) -> "Table":
        chosen = self.labels == label
        cells, scored, as_random = (
            {key: rows[:, chosen] for key, rows in part.items()} for part in (self.cells, self.scored, self.as_random)
        )
        return replace(
            self,
            cells=cells,
            scored=scored,
            as_random=as_random,
            labels=self.labels[chosen],
            examples=self.examples[chosen],
            repeats={},
            alternatives={name: table.of_class(label) for name, table in self.alternatives.items()},
        )

    def difference(self, first: Key, second: Key) -> Estimate:
        return paired(self.cells[first], self.cells[second], self.declared)

    def mean(self, key: Key) -> Estimate:
        return estimate(self.cells[key], self.declared.range)

    def own_examples(self, key: Key) -> int:
        """On how many examples the method has a value of its own."""
        return int((~(np.isnan(self.cells[key]) | self.as_random.get(key, False))).any(axis=0).sum())

    def flag(self, *keys: Key) -> str:
        """Why these methods cannot be judged against each other, if there is a reason."""
        too_few = TOO_FEW if min(map(self.own_examples, keys)) < MIN_EXAMPLES else ""
        return next((self.flags[key] for key in keys if key in self.flags), too_few)

    def examples_for(self, advice: Advice) -> int:
        """Rounded up to two digits, since it is rough."""
        count = math.ceil(advice.growth * self.n_explained)
        step = 10 ** max(len(str(count)) - 2, 0)
        return count if count == self.n_explained else math.ceil(count / step) * step


def paired(first: np.ndarray, second: np.ndarray, metric: Metric) -> Estimate:
    """The mean difference. One that rounding could have made is zero, however steady it is."""
    differences, (least, most) = first - second, metric.range
    span = None if least is None or most is None else most - least
    # A further example may go either way by as much as any has so far.
    reach = float(np.abs(differences).max(initial=0, where=~np.isnan(differences))) or span or 0
    found = estimate(differences, (span and -span, span), unseen=(-reach, reach))
    if found.n_examples and abs(found.mean) <= ROUNDING * max(1, float(np.abs(first[~np.isnan(first)]).mean())):
        return replace(found, mean=0.0)
    return found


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
                found = estimate(cells[:, chosen], table.declared.range)
                as_random = int(table.as_random[key][:, chosen].sum()) if key in table.as_random else 0
                undefined = int((table.scored[key] & np.isnan(cells))[:, chosen].sum()) + as_random
                numbers = (found.mean, found.low, found.high, found.seed_sd, found.n_examples, found.n_seeds)
                rows.append((table.dataset, table.model, *key, name, table.metric, *numbers, undefined, as_random))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def compare(tables: list[Table]) -> pd.DataFrame:
    """Every pair of methods, and each variant against its own method.

    Holm's correction applies within a table, to three families: the contenders, sweeps' later values, and variants.
    """
    rows = []
    for table in (table for table in tables if table.is_compared):
        pairs = list(combinations(table.mains, 2))
        pairs += [((m, "main"), (m, v)) for m, v in table.cells if v != "main" and (m, "main") in table.cells]
        differences = [table.difference(*pair) for pair in pairs]
        flags = [table.flag(*pair) for pair in pairs]
        families = [(b[1] != "main", b[1] == "main" and not {a, b} <= set(table.contenders)) for a, b in pairs]
        p_values = np.where(list(map(bool, flags)), np.nan, [found.p_value for found in differences])
        adjusted = holm_within(families, p_values)
        for (a, b), found, p, flag in zip(pairs, differences, adjusted, flags, strict=True):
            better = ("a" if found.mean * SIGNS[table.direction] > 0 else "b") if p < LEVEL else "undecided"
            over = "seeds and examples" if found.n_seeds >= MIN_SEEDS else "examples"
            numbers = (found.mean, found.low, found.high, found.p_value, p, better, found.n_examples, found.n_seeds)
            rows.append((table.dataset, table.model, table.metric, *a, *b, *numbers, over, flag))
    return pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
