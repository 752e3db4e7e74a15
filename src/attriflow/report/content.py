"""The results that a report is made from, and how their numbers are written."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from attriflow.analysis.checks import NOT_CONVERGED
from attriflow.analysis.conclusions import Conclusion, conclude
from attriflow.analysis.intervals import MIN_SEEDS
from attriflow.analysis.seeds import have_fewer_seeds
from attriflow.analysis.tables import SIGNS, THESE_MODELS_ONLY
from attriflow.analysis.wording import listed, plural
from attriflow.cache import drift
from attriflow.cache.copies import describe_copies
from attriflow.cache.finished import FinishedJobs
from attriflow.declarations.metric import Metric, Role, headlines, matches_main_metric
from attriflow.methods.explanation import Explanation
from attriflow.study.config.stored_scores import shared_scores
from attriflow.study.config.study import Study

CORRECTIONS = (
    "Tests are paired, with Holm's correction at 5% over all methods, data sets and models. The main table's metric "
    "is one family of tests, and each other metric is corrected by itself."
)
"""The sentences on the correction for multiple tests, for the notes under the tables."""
_NAME_COLUMNS = ("dataset", "model", "method", "control", "against")
_METRIC_COLUMNS = ("metric", "metric_a", "metric_b")


@dataclass
class Sample:
    """One test example that the report shows, with each method's explanation of it on one model."""

    dataset: str
    model: str
    id: str
    label: str | None
    """The true class, if the task has classes."""
    rationales: dict[str, str]
    """The words that matter in this example according to each reference, such as people's highlights, by the
    reference's name."""
    explanations: dict[str, Explanation]


@dataclass
class Content:
    """A study's results, with the look-ups and the sentences that several parts of the report share."""

    study: Study
    finished: FinishedJobs
    tables: dict[str, pd.DataFrame]
    """The study's CSV tables, by their file names without `.csv`."""
    metrics: dict[str, dict[str, Metric]]
    """The description of each metric that has values, by data set and then by its name in the column `metric`."""
    samples: list[Sample]
    left_out: list[str]
    """The data sets that were left out, because they need a manual download."""
    is_rehearsal: bool
    _conclusions: dict[tuple[str, str, str], Conclusion] = field(default_factory=dict, init=False, repr=False)

    def conclusion(self, dataset: str, model: str, metric: str) -> Conclusion:
        """Which method is best by this metric, and how sure that is. All pages, tables and the terminal ask here."""
        if (dataset, model, metric) not in self._conclusions:
            place = {"dataset": dataset, "model": model, "metric": metric}
            means = self.rows("summary", **place)
            self._conclusions[dataset, model, metric] = conclude(
                means[~means["method"].isin(self.later_sweep_values)],
                self.rows("comparisons", **place),
                self.rows("verdicts", **place),
                metric,
                self.metrics[dataset][metric].direction,
                alternatives=self.rows("alternatives", **place),
                robustness=self.rows("robustness", **place),
                ours=self.study.our_method,
                tests_of_ours=self.rows("ours", **place),
                on_fewer_seeds=self.method_seeds,
            )
        return self._conclusions[dataset, model, metric]

    @cached_property
    def later_sweep_values(self) -> list[str]:
        """The methods that take any but the first value of a sweep (an option for which the config lists several).

        They cannot be named best, since that would tune the option on the test examples.
        """
        return [choice.label for choice in self.study.methods if choice.swept and choice.swept.position]

    def summary(self, dataset: str, model: str | None = None) -> pd.DataFrame:
        """The rows of `summary.csv` for one data set, and for one model if that is named."""
        if model is None:
            return self.rows("summary", dataset=dataset)
        return self.rows("summary", dataset=dataset, model=model)

    def datasets(self) -> list[str]:
        """The data sets that have results, in the config's order."""
        return [name for name in self.study.datasets if len(self.summary(name))]

    def models(self, dataset: str) -> list[str]:
        """The models that have results on this data set, in the config's order."""
        return [name for name in self.study.models if len(self.summary(dataset, name))]

    def drift(self) -> list[str]:
        """Sentences that say which results came from other code or library versions than those installed now.

        Further sentences say which results were copied from elsewhere, and not computed here.
        """
        unaccepted, accepted = drift.describe_drift(self.finished.select())
        accepted = [f"{sentence} The study's owner has accepted that." for sentence in accepted]
        return [*unaccepted, *accepted, *describe_copies(job.provenance for job in self.finished.select())]

    def warnings(self) -> list[tuple[str, str, str]]:
        """The study's warnings, each as its data set, its model and its text."""
        records = [job.provenance for job in self.finished.select()]
        warnings = {(record.dataset, record.model, text) for record in records for text in record.warnings}
        for row in self.rows("references", quantity="evidence_cut").itertuples():
            cut = f"In {row.value:.0f} of the examples, evidence of '{row.reference}' does not fit the model."
            warnings.add((row.dataset, row.model, f"{cut} No method can find it. 'max_words' leaves long inputs out."))
        if self.is_rehearsal:
            # Only this flag says something about the full study. A rehearsal's other flags come from its small size.
            for row in self.rows("flags", flag=NOT_CONVERGED, variant="main").itertuples():
                expected = f"The full study will likely flag {row.method} as not converged, and give it no verdict."
                warnings.add((row.dataset, row.model, f"{expected} {row.message}"))
        warnings |= {("the study", "", text) for text in (*self.study.idle_seeds(), *self._main_metric_warning())}
        warnings |= {("the study", "", text) for text in shared_scores(self.study)}
        return sorted(warnings)

    def _main_metric_warning(self) -> list[str]:
        """A list of one warning if the metric that `evaluation.lead` names has values on no data set, and else []."""
        lead = self.study.evaluation.lead
        if lead is None or any(
            matches_main_metric(name, lead) for name in map(self.main_metric, self.datasets()) if name
        ):
            return []
        return [f"'evaluation.lead' is '{lead}', which has no values. Another metric leads in its place."]

    @cached_property
    def method_seeds(self) -> dict[str, list[int]]:
        """The seeds of each method that the config runs under only some of the study's seeds."""
        return self.study.methods_on_fewer_seeds()

    def few_seeds_sentence(self, dataset: str | None = None, model: str | None = None) -> str:
        """Sentences that name the fine-tuned models with fewer than three seeds, and the methods with fewer seeds than
        the others, or "" if there are neither.

        They are about the whole study, unless a data set or a model is named.
        """
        models, methods = self._with_few_seeds(dataset, model)
        sentences = []
        if models:
            names = listed([self.shown(name) for name in models])
            sentences.append(
                f"With fewer than three seeds, the results for {names} hold for {THESE_MODELS_ONLY}. "
                "Another training may give other verdicts."
            )
        for method in methods:
            seeds = self.method_seeds[method]
            sentences.append(
                f"{self.study.shown(method)} ran under only {len(seeds)} of the {len(self.study.seeds)} seeds, so its "
                "mean is not ranked with the others. Its tests use those seeds on both sides, and so may not follow "
                "the means that are shown."
            )
            if len(seeds) < MIN_SEEDS:
                sentences.append(f"They hold for {THESE_MODELS_ONLY}.")
            if len(seeds) < MIN_SEEDS <= len(self.study.seeds):
                sentences.append("They are easier to pass than the others' tests, which allow for another training.")
        return " ".join(sentences)

    def figure_note(self, dataset: str, model: str | None = None) -> str:
        """The line under a figure that warns of few seeds, or "" if there are enough."""
        models, methods = self._with_few_seeds(dataset, model)
        if models:
            return f"Fewer than three seeds: this holds for {THESE_MODELS_ONLY}."
        return "A mean of fewer seeds cannot be compared with the others." if methods else ""

    def _with_few_seeds(self, dataset: str | None, model: str | None) -> tuple[list[str], list[str]]:
        """The fine-tuned models with fewer than three seeds, and the methods with fewer seeds than the others."""
        filters = {name: value for name, value in (("dataset", dataset), ("model", model)) if value}
        rows = self.rows("summary", **filters)
        narrow = rows[(rows["holds_for"] == THESE_MODELS_ONLY) & ~rows["method"].isin(self.method_seeds)]
        methods = set(rows[have_fewer_seeds(rows, self.method_seeds)]["method"])
        models = [name for name in self.study.models if name in set(narrow["model"])]
        return models, [name for name in self.method_seeds if name in methods]

    def best_first(self, means: pd.DataFrame, direction: str) -> pd.DataFrame:
        """The rows of `summary.csv` for one data set, model and metric, from the best mean to the worst.

        The means of fewer seeds than the others come last, and are marked in the new column `has_fewer_seeds`.
        """
        lower_is_better = SIGNS.get(direction, 1) < 0
        marked = means.assign(has_fewer_seeds=have_fewer_seeds(means, self.method_seeds))
        return marked.sort_values(["has_fewer_seeds", "mean"], ascending=[True, lower_is_better], kind="stable")

    def clusters_sentence(self, dataset: str | None = None) -> str:
        """A sentence that says how many clusters of related examples `dataset` has, or one such for each data set.

        It is "" where all examples are independent.
        """
        clusters = self.rows("clusters", dataset=dataset) if dataset else self.tables["clusters"]
        return " ".join(
            f"The {len(rows):,} examples of {self.shown(str(name))} lie in {rows['cluster'].nunique():,} clusters "
            "(examples that share a group, a context or a document), and intervals and tests count the clusters."
            for name, rows in clusters.groupby("dataset", sort=False)
        )

    def caveats(self, dataset: str | None = None, model: str | None = None) -> str:
        """The sentences that end a table's caption, such as that there are too few seeds, or "".

        Each starts with a space. They are in the caption because a paper shows the table without the report.
        """
        sentences = [self.clusters_sentence(dataset), self.few_seeds_sentence(dataset, model)]
        if len(self.tables["missing"]):
            sentences.append("The study is incomplete; see missing.csv.")
        if self.is_rehearsal:
            sentences.append("A rehearsal, not evidence.")
        if dataset and self.study.datasets[dataset].illustration:
            sentences.append("An illustration, not evidence.")
        return "".join(f" {sentence}" for sentence in sentences if sentence)

    def metrics_in_roles(self, dataset: str, *roles: Role) -> list[str]:
        """The names of the data set's metrics whose `Metric.role` is one of these.

        They are in order of priority, which puts the main metric first, and then of name.
        """
        declared = self.metrics[dataset]
        names = [name for name in self.summary(dataset)["metric"].unique() if declared[name].role in roles]
        return sorted(names, key=lambda name: (-declared[name].lead, name))

    def headline_metrics(self, dataset: str) -> list[str]:
        """The names of the data set's headline metrics: those that each get a figure in the report.

        The main metric, by which the report ranks the methods, comes first.
        """
        with_values = self.summary(dataset).dropna(subset="mean")["metric"].unique()
        return headlines({name: self.metrics[dataset][name] for name in with_values})

    def main_metric(self, dataset: str) -> str | None:
        """The name of the metric by which the report ranks the methods on this data set. None if none has values."""
        return next(iter(self.headline_metrics(dataset)), None)

    def rows(self, table: str, **filters: str) -> pd.DataFrame:
        """The rows of `self.tables[table]` in which each column named in `filters` has the given value."""
        rows = self.tables[table]
        # A report asks this hundreds of times, and comparing in pandas costs ten times as much on small tables.
        matches = np.ones(len(rows), bool)
        for column, value in filters.items():
            matches &= rows[column].to_numpy(object, na_value=None) == value
        return rows[matches]

    def means(self, **filters: str) -> pd.DataFrame:
        """The rows of `summary.csv` that match `filters` and hold a mean over all classes.

        Only methods with their own options (the variant "main") count, and not their runs with other options.
        """
        return self.rows("summary", variant="main", **{"class": "all"}, **filters).dropna(subset="mean")

    def is_flagged(self, dataset: str, model: str, method: str, variant: str, metric: str) -> bool:
        """Whether `flags.csv` gives a reason not to trust this result, such as a method that has not converged.

        In that file, an empty method, variant (set of options) or metric stands for all.
        """
        flags = self.rows("flags", dataset=dataset, model=model)
        subject = (method, variant, metric)
        return any(
            all(pd.isna(cell) or cell == name for cell, name in zip(flagged, subject, strict=True))
            for flagged in zip(flags["method"], flags["variant"], flags["metric"], strict=True)
        )

    def model_flag(self, dataset: str, model: str) -> str:
        """The reason not to trust any result of a model on a data set, such as "collapsed", or "" if there is none."""
        flags = self.rows("flags", dataset=dataset, model=model)
        return next(iter(flags[flags["method"].isna() & flags["metric"].isna()]["flag"]), "")

    def shown(self, name: str) -> str:
        """The display name of a method, a model or a data set. That of a method with fewer seeds says so."""
        if name not in self.method_seeds:
            return self.study.shown(name)
        count = len(self.method_seeds[name])
        # A model that does not vary by seed has only one.
        at_most = (
            "up to " if count > 1 and not all(model.varies_by_seed for model in self.study.models.values()) else ""
        )
        return f"{self.study.shown(name)} ({at_most}{count} {plural('seed', count)})"

    def metric_shown(self, dataset: str, name: str) -> str:
        """The display name of one of a data set's metrics."""
        declared = self.metrics.get(dataset, {}).get(name)
        label = declared.label_of(name) if declared else name
        return self.study.display_names.get(name) or label[:1].upper() + label[1:]

    def with_display_names(self, rows: pd.DataFrame, dataset: str) -> pd.DataFrame:
        """A copy of a data set's `rows`, with display names in the columns that name methods, models, data sets or
        metrics."""
        namers = dict.fromkeys(_NAME_COLUMNS, self.shown)
        namers |= dict.fromkeys(_METRIC_COLUMNS, lambda name: self.metric_shown(dataset, name))
        return rows.assign(**{name: rows[name].map(show, "ignore") for name, show in namers.items() if name in rows})

    def first_explanations(self, dataset: str, methods: list[str]) -> list[tuple[str, str, Explanation]]:
        """These methods' explanations of the data set's first shown example, as tuples (model, method, explanation)."""
        samples = [sample for sample in self.samples if sample.dataset == dataset]
        return [
            (sample.model, method, explanation)
            for sample in samples
            for method, explanation in sample.explanations.items()
            if sample.id == samples[0].id and method in methods
        ]

    def model_samples(self, dataset: str, model: str) -> list[Sample]:
        """The examples that the report shows for one model on one data set."""
        return [sample for sample in self.samples if (sample.dataset, sample.model) == (dataset, model)]
