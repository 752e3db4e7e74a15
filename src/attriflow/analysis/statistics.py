"""From the per-example values to every table that is computed from them."""

from collections.abc import Iterable

import pandas as pd

from attriflow.analysis import checks, claims, concordance, published, robustness, seeds, stability, sweeps, verdicts
from attriflow.analysis.clusters import Clusters
from attriflow.analysis.main_table import main_table, mark_leading
from attriflow.analysis.measured import Design, Measured
from attriflow.analysis.pairs import compare
from attriflow.analysis.rank_stability import rank_stability
from attriflow.analysis.tables import THESE_MODELS_ONLY, Table, split_tables, summarise
from attriflow.methods.registry import CONTROLS

_WITH_REACH = (
    *("summary", "verdicts", "comparisons", "claims", "robustness", "alternatives", "main_table", "ours"),
    *("method_ranks", "metric_agreement", "rank_stability"),
)


class Statistics:
    """It takes one model at a time, since a paper's millions of rows would take gigabytes at once."""

    def __init__(self, design: Design, measured: Iterable[Measured] = ()) -> None:
        self.design = design
        self.tables: list[Table] = []
        self._flags: list[checks.Row] = []
        self._similarities: list[pd.DataFrame] = []
        for one in measured:
            self.add(one)

    def add(self, measured: Measured) -> None:
        setting, model = measured.setting, measured.setting.model
        tables = _with_alternatives(measured, self.design.clusters.get(setting.dataset, {}))
        ablations = _later_members(self.design, of_models=False)
        for table in (version for main in tables for version in (main, *main.alternatives.values())):
            table.set_aside(self.design.repeats, ablations)
            table.ours, table.is_finetuned = self.design.ours, model in self.design.finetuned
            table.is_ablation = model in _later_members(self.design, of_models=True)
        if tables:
            self._flags += checks.flag_tables(tables, setting.fault, self.design.remedies, setting.fixed_maps)
        self.tables += tables
        self._similarities += [measured.similarities] if len(measured.similarities) else []

    def similarities(self) -> pd.DataFrame:
        return pd.concat(self._similarities or [pd.DataFrame(columns=stability.EXAMPLE_COLUMNS)], ignore_index=True)

    def frames(self) -> dict[str, pd.DataFrame]:
        """By the names of their files, less `.csv`."""
        design, tables = self.design, self.tables
        of_main_models = [table for table in tables if not table.is_ablation]
        mark_leading(tables)
        summary = summarise(tables)
        summary = summary[(summary["class"] == "all") | ~summary["dataset"].isin(design.without_classes)]
        method_ranks, metric_agreement = concordance.between_metrics(tables, CONTROLS)
        judged_claims = self._claims()
        standings, ranks = robustness.judge_again(tables, CONTROLS, judged_claims)
        alike = stability.summarise(self.similarities(), design.clusters)
        frames = {
            "flags": pd.DataFrame(self._flags, columns=checks.COLUMNS),
            "verdicts": verdicts.against_controls(tables, CONTROLS),
            "method_ranks": method_ranks,
            "metric_agreement": metric_agreement,
            "sweeps": sweeps.compare_values(tables, design.swept_models, design.swept_methods),
            "summary": summary,
            "published": published.beside_ours(summary, design.subjects, design.labels, tables),
            "comparisons": compare(tables),
            "claims": judged_claims,
            "robustness": standings,
            "alternatives": ranks,
            "seed_variance": seeds.seed_variance(tables, alike),
            "stability": alike.astype({"k": "Int64"}),
            "rank_stability": rank_stability(tables, CONTROLS),
            "main_table": main_table(of_main_models, design.illustrations),
            "ours": verdicts.against_rivals(tables, CONTROLS),
            "clusters": pd.DataFrame(
                [(dataset, *member) for dataset, clusters in design.clusters.items() for member in clusters.items()],
                columns=["dataset", "example_id", "cluster"],
            ),
        }
        return frames | {name: self._with_reach(frames[name]) for name in _WITH_REACH}

    def _with_reach(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the column `holds_for`. It is empty in a row that is about none of the study's tables."""
        columns = [name for name in ("dataset", "model", "metric") if name in rows]
        reach: dict[tuple[str, ...], str] = {}
        # A row about several metrics reaches as far as the narrowest of them, which therefore comes last.
        for table in sorted(self.tables, key=lambda table: table.holds_for == THESE_MODELS_ONLY):
            reach[(table.dataset, table.model, table.metric)[: len(columns)]] = table.holds_for
        places = rows[columns].itertuples(index=False, name=None)
        return rows.assign(holds_for=[reach.get(place) for place in places])

    def _claims(self) -> pd.DataFrame:
        design = self.design
        if design.is_rehearsal:
            return claims.judge([], {}, design.subjects)
        evidence = [table for table in self.tables if table.dataset not in design.illustrations]
        synthetic = {name: pd.DataFrame(rows).fillna(float("nan")) for name, rows in design.synthetic.items()}
        return claims.judge(evidence, synthetic, design.subjects)


def _later_members(design: Design, of_models: bool) -> set[str]:
    """A sweep's first value was chosen beforehand, and stands for it. The others are ablations."""
    members = design.swept_models if of_models else design.swept_methods
    return {name for name, swept in members.items() if swept.position}


def _with_alternatives(measured: Measured, clusters: Clusters) -> list[Table]:
    setting = measured.setting
    tables = {table.metric: table for table in split_tables(measured.values.to_pandas(), setting.declared, clusters)}
    for metric, table in tables.items():
        table.choices = setting.choices.get(metric, {})
    for alternative, stored in zip(setting.alternatives, measured.under_alternatives, strict=True):
        values = stored.to_pandas()
        for other in split_tables(values[values["metric"].isin(tables)], setting.declared, clusters):
            main = tables[other.metric]
            other.choices = main.choices | {alternative.setting: alternative.value}
            other.n_explained, other.n_explained_clusters = main.n_explained, main.n_explained_clusters
            main.alternatives[alternative.name] = other
    return list(tables.values())
