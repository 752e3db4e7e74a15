"""`Table`: every method's per-example values of one metric on one data set and model."""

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
"""A method's name and its variant, such as `("omenn", "main")`. A variant is a named set of options with which the
method also runs, and "main" stands for its own options."""
MethodSeeds = Mapping[str, Collection[int]]
"""The seeds of each method that the config runs under only some of the study's seeds, by the method's name."""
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
"""The columns of `metrics.parquet`."""
MOST_CLASSES = 20
"""The most classes, or slices of one kind, that get rows of their own."""
SIGNS = {"higher": 1, "lower": -1}
"""By a metric's direction, the factor that makes higher values the better ones."""
ROUNDING = 1e-6
"""The largest difference between means that is put down to rounding, relative to max(1, the values' mean size)."""
MIN_EXAMPLES = 10
"""The fewest independent examples that a test needs. Related ones, such as the questions on one passage, count as
one."""
JUDGED_ROLES = ("headline", "minor", "curve")
"""The values of `Metric.role` for which methods are tested against the controls, such as random scores."""
TOO_FEW = "too few examples"
THIS_MODEL, THESE_MODELS_ONLY, ANY_SEED = "this model", "these trained models only", "any training seed"
"""The values of the column `holds_for`, which says how widely a result holds. `THIS_MODEL`: the study did not train the
model. `THESE_MODELS_ONLY`: it did, with too few seeds to generalise. `ANY_SEED`: it used three seeds or more."""
_RANDOM = ("random", "main")


@dataclass(frozen=True)
class FamilyOfTests:
    """Identifies a family of tests: the tests that Holm's correction adjusts together."""

    metric: str | None
    """The metric of the tests. None stands for each data set's main metric, since all those tests are corrected
    together."""
    is_ablation: bool = False
    """Whether the tests involve any but the first value of a swept setting. Those are corrected apart, so that adding a
    value changes no other verdict."""


@dataclass(frozen=True)
class StudySize:
    """How many examples, clusters of examples and seeds a study has."""

    examples: int
    clusters: int
    seeds: int


@dataclass
class Table:
    """The per-example values of one metric on one data set and model, for every method and each of its sets of options.

    If the methods are tested on this metric (`is_judged`), all those that have any value have them for the same seeds
    and examples, unless the metric is declared to skip undefined values. A method in `method_seeds` has only its seeds.
    """

    dataset: str
    model: str
    metric: str
    declared: Metric
    cells: dict[Key, np.ndarray]
    """Each method's values of the metric: (seeds, examples). A missing value is NaN."""
    scored: dict[Key, np.ndarray]
    """For each method, a mask (seeds, examples) of where the metric was applied. A NaN in `cells` means an undefined
    value where the mask is true, and elsewhere an example that the metric does not use."""
    labels: np.ndarray
    """Each example's true label."""
    examples: np.ndarray
    """Each example's id."""
    seeds: list[int]
    n_explained: int
    """How many examples the model was explained on, of which this metric may use only some."""
    clusters: np.ndarray | None = None
    """For each example, the number that identifies its cluster, such as the questions on one passage. None if all
    examples are independent."""
    n_explained_clusters: int | None = None
    """How many clusters all the explained examples lie in, if there are clusters."""
    is_finetuned: bool = False
    """Whether the model varies by seed: the study trained it, or has a checkpoint for each seed."""
    ours: str | None = None
    """The method that the config names as `ours`, which is tested against each other method. None if it names none."""
    is_main_metric: bool = False
    """Whether the table's metric is its data set's main metric: the one by which the report ranks the methods."""
    is_ablation: bool = False
    """Whether the model takes any but the first value of a sweep (a setting for which the config lists several
    values)."""
    flags: dict[Key, str] = field(default_factory=dict)
    """For each method whose results cannot be trusted, the reason, such as "not converged". It gets no verdict."""
    as_random: dict[Key, np.ndarray] = field(default_factory=dict)
    """For each method with undefined values, a mask (seeds, examples) of where the method `random`'s value was put in
    their place."""
    choices: Options = field(default_factory=dict)
    """The evaluation settings and the metric's options under which the values were computed, such as `rank_by`."""
    alternatives: dict[str, "Table"] = field(default_factory=dict)
    """This table as computed again with one evaluation setting changed, by the change, such as `rank_by: magnitude`."""
    repeats: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """For each method that was run several times on one model, the values of its runs after the first. Only
    `seed_variance.csv` uses them."""
    ablations: Collection[str] = ()
    """The methods that take any but the first value of a sweep (an option for which the config lists several
    values)."""
    method_seeds: MethodSeeds = field(default_factory=dict)
    """The seeds of each method that was not meant to run under all of them. Its other seeds are not failures."""
    is_slice: bool = False
    """Whether the table holds only a slice of the values, in which each seed may have other examples."""
    _differences: dict[tuple[Key, Key], Estimate] = field(default_factory=dict, init=False)
    _evidence: dict[Key, int] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if self.is_judged and not self.declared.skips_undefined:
            self._fill_undefined()

    def _fill_undefined(self) -> None:
        """Replace a method's undefined values by those of the method `random`, on the same seed and example.

        An explanation that says nothing is as good as a random one. Leaving it out would reward a method for failing.
        Where some method then still lacks a value, all methods get NaN. A method without any value is ignored.
        """
        with_values = {key: cells for key, cells in self.cells.items() if not np.isnan(cells).all()}
        chance = with_values.get(_RANDOM, np.nan)
        failed = {key: self.scored[key] & np.isnan(cells) for key, cells in with_values.items()}
        filled = {key: np.where(failed[key], chance, cells) for key, cells in with_values.items()}
        # A cell that is still NaN has no value for the random control either, or its job has not run.
        is_lacking = np.any([np.isnan(cells) & self._is_planned(key) for key, cells in filled.items()], axis=0)
        self.cells = self.cells | {key: np.where(is_lacking, np.nan, cells) for key, cells in filled.items()}
        replaced = {key: failed[key] & ~is_lacking for key in failed}
        self.as_random = self.as_random | {key: mask for key, mask in replaced.items() if mask.any()}

    def _is_planned(self, key: Key) -> np.ndarray:
        """A mask (seeds, 1) of the seeds under which the config runs this method."""
        return np.array([[seed in self.method_seeds.get(key[0], self.seeds)] for seed in self.seeds])

    def has_fewer_seeds(self, key: Key) -> bool:
        """Whether the config leaves out some of this table's seeds for this method.

        Its mean is then of other trained models than the others' means, so only a paired `difference` compares them.
        """
        return key[0] in self.method_seeds and not self._is_planned(key).all()

    def holds_for_methods(self, *keys: Key) -> str:
        """How widely a result about these methods holds: as `holds_for` says, unless one of them has too few seeds."""
        is_narrow = any(self.has_fewer_seeds(key) and self._is_planned(key).sum() < MIN_SEEDS for key in keys)
        return THESE_MODELS_ONLY if is_narrow else self.holds_for

    def set_aside(self, repeats: Mapping[str, int], ablations: Collection[str]) -> None:
        """Move each method's runs after the first from `cells` to `self.repeats`, and note which methods are ablations.

        `repeats` holds each method's number of runs. `ablations` names the methods that take any but the first value of
        a swept option. Neither then adds to Holm's correction for the other methods.
        """
        self.ablations = ablations
        for method, count in repeats.items():
            if keys := [(method, name) for name in repeat_names(count) if (method, name) in self.cells]:
                self.repeats[method] = [self.cells.pop(key) for key in keys]

    @property
    def direction(self) -> str:
        return self.declared.direction

    @property
    def is_compared(self) -> bool:
        """Whether methods are compared on this metric: higher or lower is better, and it is not the running time."""
        return self.direction in SIGNS and self.metric != SECONDS.name

    @property
    def is_judged(self) -> bool:
        """Whether the metric measures how true explanations are, so that methods are tested against the controls."""
        return self.is_compared and self.declared.role in JUDGED_ROLES

    @property
    def mains(self) -> list[Key]:
        """The keys of the methods with their own options (the variant "main"), and not with other sets of options."""
        return [key for key in self.cells if key[1] == "main"]

    @property
    def contenders(self) -> list[Key]:
        """The keys of the methods that the report's main table ranks: `mains`, without the `ablations`."""
        return [key for key in self.mains if key[0] not in self.ablations]

    def family_of_tests(self, *keys: Key) -> FamilyOfTests:
        """The family of tests, for Holm's correction, to which a test of these methods in this table belongs."""
        is_ablation = self.is_ablation or any(method in self.ablations for method, _ in keys)
        return FamilyOfTests(None if self.is_main_metric else self.metric, is_ablation)

    @property
    def holds_for(self) -> str:
        """How widely the results hold: for "this model", "these trained models only" or "any training seed".

        The first is for a model that the study did not train, and the second for one trained with fewer than three
        seeds.
        """
        if not self.is_finetuned:
            return THIS_MODEL
        seeds = max(((~np.isnan(cells)).any(axis=1).sum() for cells in self.cells.values()), default=0)
        return ANY_SEED if seeds >= MIN_SEEDS else THESE_MODELS_ONLY

    def of_class(self, label: str) -> "Table":
        """This table with only the examples whose true label is `label`."""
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

    def within(self, is_member: np.ndarray) -> "Table":
        """This table with only the methods in `mains`, and their values in the mask `is_member` (seeds, examples)."""
        chosen = np.flatnonzero(is_member.any(axis=0))
        is_kept = is_member[:, chosen]
        return replace(
            self,
            cells={key: np.where(is_kept, self.cells[key][:, chosen], np.nan) for key in self.mains},
            scored={key: is_kept & self.scored[key][:, chosen] for key in self.mains},
            as_random={key: is_kept & mask[:, chosen] for key, mask in self.as_random.items()},
            labels=self.labels[chosen],
            examples=self.examples[chosen],
            clusters=self.clusters_of(chosen),
            repeats={},
            alternatives={},
            is_slice=True,
        )

    def clusters_of(self, chosen: np.ndarray) -> np.ndarray | None:
        """The clusters of the examples that a mask or an index selects, or None if every example stands alone."""
        return None if self.clusters is None else self.clusters[chosen]

    def difference(self, first: Key, second: Key) -> Estimate:
        """The first method's mean minus the second's, paired. It is cached, since verdicts, pairs and claims all need
        it.
        """
        if (first, second) not in self._differences:
            difference = paired(self.cells[first], self.cells[second], self.declared, self.clusters, self.is_slice)
            self._differences[first, second] = difference
        return self._differences[first, second]

    def mean(self, key: Key) -> Estimate:
        """A method's mean over the seeds and examples, with its interval."""
        return estimate(self.cells[key], self.declared.range, clusters=self.clusters, may_be_sparse=self.is_slice)

    def evidence(self, key: Key) -> int:
        """The number of independent examples, or clusters of related ones, on which a method has a value of its own.

        Values that were filled in from the method `random` do not count.
        """
        if key not in self._evidence:  # Every test of a pair asks for it again.
            is_missing = np.isnan(self.cells[key])
            if key in self.as_random:
                is_missing |= self.as_random[key]
            self._evidence[key] = count_clusters(~is_missing.all(axis=0), self.clusters)
        return self._evidence[key]

    def flag(self, *keys: Key) -> str:
        """Why a test of these methods can give no verdict, such as "too few examples", or "" if it can give one."""
        for key in keys:
            if key in self.flags:
                return self.flags[key]
        return TOO_FEW if min(map(self.evidence, keys)) < MIN_EXAMPLES else ""

    def size_for(self, advice: Advice) -> StudySize:
        """The numbers of examples, clusters and seeds that the whole study would have if it followed this advice."""
        counts = self.n_explained, self.n_explained_clusters or self.n_explained
        examples, clusters = (_grown(count, advice.growth) for count in counts)
        return StudySize(examples, clusters, advice.seeds)


def _grown(count: int, growth: float) -> int:
    """Multiply a count by `growth`, and round up to two significant digits, since the growth is a rough figure."""
    grown = math.ceil(growth * count)
    step = 10 ** max(len(str(grown)) - 2, 0)
    return grown if grown == count else math.ceil(grown / step) * step


def paired(
    first: np.ndarray,
    second: np.ndarray,
    metric: Metric,
    clusters: np.ndarray | None = None,
    may_be_sparse: bool = False,
) -> Estimate:
    """The mean of `first` minus `second`, both (seeds, examples), with its interval and p-value.

    A mean so small that rounding could have made it becomes zero, however steady it is.
    """
    differences = first - second
    least, most = metric.range
    span = None if least is None or most is None else most - least
    ends = (None, None) if span is None else (-span, span)
    # A further example may go either way by as much as any has so far.
    reach = float(np.abs(differences).max(initial=0, where=~np.isnan(differences))) or span or 0
    gap = estimate(differences, ends, (-reach, reach), clusters, may_be_sparse)
    sizes = np.abs(first[~np.isnan(first)])
    if gap.n_examples and abs(gap.mean) <= ROUNDING * max(1, float(sizes.sum() / len(sizes))):
        return replace(gap, mean=0.0)
    return gap


def split_tables(
    metrics: pd.DataFrame,
    declared: dict[str, Metric],
    clusters: Clusters | None = None,
    method_seeds: MethodSeeds | None = None,
) -> Iterator[Table]:
    """Cut the rows of `metrics.parquet` into a table for each data set, model and metric.

    With `clusters`, the rows must all be from the one data set that those belong to.
    """
    for (dataset, model), rows in metrics.groupby(["dataset", "model"], observed=True):
        values = rows.drop(columns=["dataset", "model", "predicted"])
        yield from _tables_of_model(dataset, model, values, declared, clusters or {}, method_seeds or {})


def _tables_of_model(
    dataset: str,
    model: str,
    values: pd.DataFrame,
    declared: dict[str, Metric],
    clusters: Clusters,
    method_seeds: MethodSeeds,
) -> Iterator[Table]:
    explained = values["example_id"].unique()
    n_clusters = len({clusters[name] for name in explained}) if clusters else None
    for metric, rows in values.groupby("metric", observed=True):
        methods, method_index = _factorized(rows["method"])
        variants, variant_index = _factorized(rows["variant"])
        seeds, seed_index = _factorized(rows["seed"])
        examples, example_index = _factorized(rows["example_id"])
        key_codes, key_index = np.unique(method_index * len(variants) + variant_index, return_inverse=True)
        keys = [(methods[code // len(variants)], variants[code % len(variants)]) for code in key_codes]
        cells = np.full((len(keys), len(seeds), len(examples)), np.nan)
        cells[key_index, seed_index, example_index] = rows["value"]
        scored = np.zeros(cells.shape, bool)
        scored[key_index, seed_index, example_index] = True
        label_names, label_index = _factorized(rows["label"])
        example_labels = np.zeros(len(examples), int)
        example_labels[example_index] = label_index
        yield Table(
            dataset,
            model,
            metric,
            declared[metric],
            cells=dict(zip(keys, cells, strict=True)),
            scored=dict(zip(keys, scored, strict=True)),
            labels=np.array(label_names, object)[example_labels],
            examples=np.array(examples, object),
            seeds=seeds,
            n_explained=len(explained),
            clusters=cluster_numbers(examples, clusters),
            n_explained_clusters=n_clusters,
            method_seeds=method_seeds,
        )


def _factorized(values: pd.Series) -> tuple[list, np.ndarray]:
    """A column's distinct values in sorted order, and each row's position among them."""
    positions, distinct = values.factorize(sort=True)
    return list(distinct), positions
