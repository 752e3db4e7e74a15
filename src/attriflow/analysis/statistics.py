"""Computing all of a study's statistical result files, such as `summary.csv`, from its per-example values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial

import pandas as pd

from attriflow.analysis import checks, claims, published, ranks, robustness, seeds, stability, sweeps, verdicts
from attriflow.analysis.clusters import Clusters
from attriflow.analysis.measured import Measurements, StudyDesign
from attriflow.analysis.pairs import compare
from attriflow.analysis.slices import Slice, slices_of_model, summarise_slices
from attriflow.analysis.summary import summarise
from attriflow.analysis.tables import THESE_MODELS_ONLY, MethodSeeds, Table, split_tables
from attriflow.methods.registry import CONTROLS
from attriflow.models.config import Swept

_FILES_WITH_HOLDS_FOR = (
    *("summary", "verdicts", "comparisons", "claims", "robustness", "alternatives", "main_table", "ours"),
    *("method_ranks", "metric_agreement", "rank_stability"),
)


class Statistics:
    """Collects a study's per-example metric values, and computes its result tables from them.

    Values are added one model at a time, since a large study's millions of rows would take gigabytes at once.
    """

    def __init__(self, design: StudyDesign, measured: Iterable[Measurements] = ()) -> None:
        self.design = design
        self.tables: list[Table] = []
        self._flags: list[checks.Row] = []
        self._similarities: list[pd.DataFrame] = []
        self._slices: dict[tuple[str, str], list[Slice]] = {}
        self._computed: _Computed | None = None
        for measurements in measured:
            self.add(measurements)

    def add(self, measured: Measurements) -> None:
        """Take in the metric values of one model on one data set, and flag the results that cannot be trusted."""
        design, setting = self.design, measured.setting
        tables = _tables_with_alternatives(measured, design.clusters.get(setting.dataset, {}), design.method_seeds)
        ablated_methods = _later_values(design.swept_methods)
        for table in tables:
            for version in (table, *table.alternatives.values()):
                version.set_aside(design.repeats, ablated_methods)
                version.ours = design.ours
                version.is_finetuned = setting.model in design.finetuned
                version.is_ablation = setting.model in _later_values(design.swept_models)
        if tables:
            self._flags += checks.flag_tables(tables, setting.fault, design.remedies, setting.fixed_maps)
        self.tables += tables
        self._slices[setting.dataset, setting.model] = slices_of_model(
            design.slices.get(setting.dataset, []), measured.values
        )
        self._computed = None
        if len(measured.similarities):
            self._similarities.append(measured.similarities)

    def similarities(self) -> pd.DataFrame:
        """How alike each example's explanations are between seeds and between runs, for all the models added so far."""
        return pd.concat(self._similarities or [pd.DataFrame(columns=stability.EXAMPLE_COLUMNS)], ignore_index=True)

    def frames(self) -> dict[str, pd.DataFrame]:
        """Compute every result table. The keys are the files' names without `.csv`.

        "slices" is among them only if the design has slices, so that an archive without that file can be verified.
        """
        return {name: self.frame(name) for name in _RECIPES if name != "slices" or self.design.slices}

    def frame(self, name: str) -> pd.DataFrame:
        """Compute one result table, such as "verdicts", and only what that needs. Asking again costs nothing."""
        if self._computed is None:
            ranks.mark_main_metric(self.tables)
            self._computed = _Computed(self.design, self.tables, self._flags, self._slices, self.similarities)
        return self._computed.frame(name)


@dataclass
class _Computed:
    """The result tables that have been asked for so far, and the steps that several of them share."""

    design: StudyDesign
    tables: list[Table]
    flags: list[checks.Row]
    slices: dict[tuple[str, str], list[Slice]]
    similarities: Callable[[], pd.DataFrame]
    _frames: dict[str, pd.DataFrame] = field(default_factory=dict)

    def frame(self, name: str) -> pd.DataFrame:
        if name not in self._frames:
            rows = _RECIPES[name](self)
            self._frames[name] = _with_holds_for(rows, *self._reach) if name in _FILES_WITH_HOLDS_FOR else rows
        return self._frames[name]

    @cached_property
    def _reach(self) -> tuple[dict[tuple[str, ...], str], set[tuple[str, str, str]]]:
        return _holds_for_by_place(self.tables), _methods_with_too_few_seeds(self.tables)

    @cached_property
    def summary(self) -> pd.DataFrame:
        rows = summarise(self.tables)
        return rows[(rows["class"] == "all") | ~rows["dataset"].isin(self.design.without_classes)]

    @cached_property
    def between_metrics(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return ranks.between_metrics(self.tables, CONTROLS)

    @cached_property
    def under_alternatives(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return robustness.judge_again(self.tables, CONTROLS, self.claims)

    @cached_property
    def stability(self) -> pd.DataFrame:
        return stability.summarise(self.similarities(), self.design.clusters)

    @cached_property
    def claims(self) -> pd.DataFrame:
        design = self.design
        if design.is_rehearsal:
            return claims.judge([], {}, design.subjects)
        evidence = [table for table in self.tables if table.dataset not in design.illustrations]
        synthetic = {name: pd.DataFrame(rows).fillna(float("nan")) for name, rows in design.synthetic.items()}
        return claims.judge(evidence, synthetic, design.subjects)

    def published(self) -> pd.DataFrame:
        design = self.design
        # Its rows cannot say that a mean is of fewer trained models than the mean of random scores beside it.
        on_all_seeds = self.summary[~self.summary["method"].isin(design.method_seeds)]
        return published.beside_ours(on_all_seeds, design.subjects, design.labels, self.tables)

    def sweeps(self) -> pd.DataFrame:
        return sweeps.compare_values(self.tables, self.design.swept_models, self.design.swept_methods)

    def main_table(self) -> pd.DataFrame:
        return ranks.main_table([table for table in self.tables if not table.is_ablation], self.design.illustrations)

    def clusters(self) -> pd.DataFrame:
        rows = [(dataset, *member) for dataset, members in self.design.clusters.items() for member in members.items()]
        return pd.DataFrame(rows, columns=["dataset", "example_id", "cluster"])


_RECIPES: dict[str, Callable[[_Computed], pd.DataFrame]] = {
    "flags": lambda study: pd.DataFrame(study.flags, columns=checks.COLUMNS),
    "verdicts": lambda study: verdicts.against_controls(study.tables, CONTROLS),
    "method_ranks": lambda study: study.between_metrics[0],
    "metric_agreement": lambda study: study.between_metrics[1],
    "sweeps": _Computed.sweeps,
    "summary": lambda study: study.summary,
    "published": _Computed.published,
    "comparisons": lambda study: compare(study.tables),
    "claims": lambda study: study.claims,
    "robustness": lambda study: study.under_alternatives[0],
    "alternatives": lambda study: study.under_alternatives[1],
    "seed_variance": lambda study: seeds.seed_variance(study.tables, study.stability),
    "stability": lambda study: study.stability.astype({"k": "Int64"}),
    "rank_stability": lambda study: ranks.rank_stability(study.tables, CONTROLS),
    "main_table": _Computed.main_table,
    "ours": lambda study: verdicts.against_rivals(study.tables, CONTROLS),
    "clusters": _Computed.clusters,
    "slices": lambda study: summarise_slices(study.tables, study.slices, CONTROLS, study.design.remedies),
}
"""How each result table is computed, by its file's name without `.csv`."""


def _holds_for_by_place(tables: list[Table]) -> dict[tuple[str, ...], str]:
    """For which trained models the results hold (`Table.holds_for`), keyed by (data set, model, metric).

    The shorter keys (data set, model) and (data set,) are there too, with the narrowest answer among their tables.
    """
    by_place: dict[tuple[str, ...], str] = {}
    # A row about several metrics holds only as widely as the narrowest of them, which therefore comes last.
    for table in sorted(tables, key=lambda table: table.holds_for == THESE_MODELS_ONLY):
        place = table.dataset, table.model, table.metric
        by_place |= dict.fromkeys((place[:1], place[:2], place), table.holds_for)
    return by_place


def _methods_with_too_few_seeds(tables: list[Table]) -> set[tuple[str, str, str]]:
    """Each (data set, model, method) whose results hold less widely than the model's, since it has fewer seeds."""
    return {
        (table.dataset, table.model, key[0])
        for table in tables
        for key in table.mains
        if table.has_fewer_seeds(key) and table.holds_for_methods(key) == THESE_MODELS_ONLY
    }


def _with_holds_for(
    rows: pd.DataFrame, by_place: dict[tuple[str, ...], str], narrow: set[tuple[str, str, str]]
) -> pd.DataFrame:
    """Add the column `holds_for`, which says whether a result holds for any training seed or only for these models.

    A row that names one of the `narrow` methods holds only for these models. A row that has a value in that column
    already keeps it. The column is empty in a row that is about none of the study's tables.
    """
    columns = [rows[name].tolist() for name in ("dataset", "model", "metric") if name in rows]
    holds_for = [by_place.get(place) for place in zip(*columns, strict=True)]
    for name in {"method", "method_a", "method_b", "against"}.intersection(rows) if narrow else ():
        for position, subject in enumerate(zip(rows["dataset"], rows["model"], rows[name], strict=True)):
            if subject in narrow:
                holds_for[position] = THESE_MODELS_ONLY
    for position, known in enumerate(rows.get("holds_for", ())):
        if pd.notna(known):
            holds_for[position] = known
    return rows.assign(holds_for=holds_for)


def _later_values(swept: dict[str, Swept]) -> set[str]:
    """The names of the models or methods that take any but the first value of a sweep (a setting with several values).

    They count as ablations. The first value was chosen beforehand, and stands for the sweep in the report's main table.
    """
    return {name for name, member in swept.items() if member.position}


def _tables_with_alternatives(measured: Measurements, clusters: Clusters, method_seeds: MethodSeeds) -> list[Table]:
    """One model's `Table` for each metric, with its values under changed evaluation settings in `alternatives`."""
    setting = measured.setting
    split = partial(split_tables, declared=setting.declared, clusters=clusters, method_seeds=method_seeds)
    tables = {table.metric: table for table in split(measured.values.to_pandas())}
    for metric, table in tables.items():
        table.choices = setting.choices.get(metric, {})
    for alternative, stored in zip(setting.alternatives, measured.under_alternatives, strict=True):
        values = stored.to_pandas()
        for other in split(values[values["metric"].isin(tables)]):
            main = tables[other.metric]
            other.choices = main.choices | {alternative.setting: alternative.value}
            other.n_explained, other.n_explained_clusters = main.n_explained, main.n_explained_clusters
            main.alternatives[alternative.name] = other
    return list(tables.values())
