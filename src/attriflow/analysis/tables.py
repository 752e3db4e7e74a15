"""The per-example values of one metric on one data set and model, and their summary."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from attriflow.analysis.clusters import Clusters, cluster_numbers, count_clusters
from attriflow.analysis.intervals import MIN_SEEDS, Estimate, estimate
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
    *("seed_sd", "n_examples", "n_seeds", "n_undefined", "n_as_random", "n_clusters"),
]
_MOST_CLASSES = 20
SIGNS = {"higher": 1, "lower": -1}
ROUNDING = 1e-6
"""Relative to max(1, the values' mean size)."""
MIN_EXAMPLES = 10
"""A verdict needs so many examples, each from another cluster."""
JUDGED_ROLES = ("headline", "minor", "curve")
TOO_FEW = "too few examples"
THIS_MODEL, THESE_MODELS_ONLY, ANY_SEED = "this model", "these trained models only", "any training seed"
"""The values of the column `holds_for`, which says how far a result reaches."""
_RANDOM = ("random", "main")


@dataclass(frozen=True)
class Family:
    """Names the tables whose tests are corrected together."""

    metric: str | None
    """None stands for the main table, which has each data set's leading metric."""
    is_ablation: bool = False
    """A sweep's later values are corrected apart, so that adding one changes no other verdict."""


@dataclass(frozen=True)
class StudySize:
    examples: int
    clusters: int
    seeds: int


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
    clusters: np.ndarray | None = None
    """The number of each example's cluster, or None if every example stands alone."""
    n_explained_clusters: int | None = None
    """How many clusters all the explained examples lie in, if there are clusters."""
    is_finetuned: bool = False
    """Whether the study trained the model, so that another seed would give another model."""
    ours: str | None = None
    """The study's own method, which is tested against each rival."""
    is_leading: bool = False
    """Whether this is the metric of the main table."""
    is_ablation: bool = False
    """Whether the model is a sweep's later value."""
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
    _differences: dict[tuple[Key, Key], Estimate] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.is_judged and not self.declared.skips_undefined:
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
        return self.is_compared and self.declared.role in JUDGED_ROLES

    @property
    def mains(self) -> list[Key]:
        return [key for key in self.cells if key[1] == "main"]

    @property
    def contenders(self) -> list[Key]:
        return [key for key in self.mains if key[0] not in self.ablations]

    def family_of(self, *keys: Key) -> Family:
        """The family to which a test of these methods belongs."""
        is_ablation = self.is_ablation or any(method in self.ablations for method, _ in keys)
        return Family(None if self.is_leading else self.metric, is_ablation)

    @property
    def holds_for(self) -> str:
        """How far the results reach. Too few seeds cannot show how much another training would change them."""
        if not self.is_finetuned:
            return THIS_MODEL
        seeds = max(((~np.isnan(cells)).any(axis=1).sum() for cells in self.cells.values()), default=0)
        return ANY_SEED if seeds >= MIN_SEEDS else THESE_MODELS_ONLY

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
            clusters=self.clusters_of(chosen),
            repeats={},
            alternatives={name: table.of_class(label) for name, table in self.alternatives.items()},
        )

    def clusters_of(self, chosen: np.ndarray) -> np.ndarray | None:
        return None if self.clusters is None else self.clusters[chosen]

    def difference(self, first: Key, second: Key) -> Estimate:
        """The first method's mean less the second's. It is kept, since verdicts, pairs and claims all ask for it."""
        if (first, second) not in self._differences:
            difference = paired(self.cells[first], self.cells[second], self.declared, self.clusters)
            self._differences[first, second] = difference
        return self._differences[first, second]

    def mean(self, key: Key) -> Estimate:
        return estimate(self.cells[key], self.declared.range, clusters=self.clusters)

    def evidence(self, key: Key) -> int:
        """In how many clusters the method has a value that is not the random control's."""
        has_value = ~(np.isnan(self.cells[key]) | self.as_random.get(key, False))
        return count_clusters(has_value.any(axis=0), self.clusters)

    def flag(self, *keys: Key) -> str:
        """Why these methods cannot be judged against each other, if there is a reason."""
        too_few = TOO_FEW if min(map(self.evidence, keys)) < MIN_EXAMPLES else ""
        return next((self.flags[key] for key in keys if key in self.flags), too_few)

    def size_for(self, advice: Advice) -> StudySize:
        """The whole study's size under this advice."""
        counts = self.n_explained, self.n_explained_clusters or self.n_explained
        examples, clusters = (_grown(count, advice.growth) for count in counts)
        return StudySize(examples, clusters, advice.seeds)


def _grown(count: int, growth: float) -> int:
    """Rounded up to two digits, since the growth is rough."""
    grown = math.ceil(growth * count)
    step = 10 ** max(len(str(grown)) - 2, 0)
    return grown if grown == count else math.ceil(grown / step) * step


def paired(first: np.ndarray, second: np.ndarray, metric: Metric, clusters: np.ndarray | None = None) -> Estimate:
    """The mean difference. One that rounding could have made is zero, however steady it is."""
    differences, (least, most) = first - second, metric.range
    span = None if least is None or most is None else most - least
    # A further example may go either way by as much as any has so far.
    reach = float(np.abs(differences).max(initial=0, where=~np.isnan(differences))) or span or 0
    gap = estimate(differences, (span and -span, span), (-reach, reach), clusters)
    if gap.n_examples and abs(gap.mean) <= ROUNDING * max(1, float(np.abs(first[~np.isnan(first)]).mean())):
        return replace(gap, mean=0.0)
    return gap


def split_tables(
    metrics: pd.DataFrame, declared: dict[str, Metric], clusters: Clusters | None = None
) -> Iterator[Table]:
    """A table for each model and metric. `clusters` is for the one data set that `metrics` must then be about."""
    for (dataset, model), rows in metrics.groupby(["dataset", "model"], observed=True):
        values = rows.drop(columns=["dataset", "model", "predicted"])
        yield from _tables_of_model(dataset, model, values, declared, clusters or {})


def _tables_of_model(
    dataset: str, model: str, values: pd.DataFrame, declared: dict[str, Metric], clusters: Clusters
) -> Iterator[Table]:
    explained = values["example_id"].unique()
    n_clusters = len({clusters[name] for name in explained}) if clusters else None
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
        yield Table(
            *(dataset, model, metric, declared[metric], by_key, attempts, labels, ids, seeds, len(explained)),
            clusters=cluster_numbers(examples, clusters),
            n_explained_clusters=n_clusters,
        )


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
                average = estimate(cells[:, chosen], table.declared.range, clusters=table.clusters_of(chosen))
                as_random = int(table.as_random[key][:, chosen].sum()) if key in table.as_random else 0
                undefined = int((table.scored[key] & np.isnan(cells))[:, chosen].sum()) + as_random
                numbers = (
                    average.mean,
                    average.low,
                    average.high,
                    average.seed_sd,
                    average.n_examples,
                    average.n_seeds,
                )
                counts = undefined, as_random, average.n_clusters
                rows.append((table.dataset, table.model, *key, name, table.metric, *numbers, *counts))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)
