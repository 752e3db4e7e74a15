"""What the report is made from."""

from dataclasses import dataclass

import pandas as pd

from attriflow.analysis.checks import NOT_CONVERGED
from attriflow.analysis.tables import THESE_MODELS_ONLY
from attriflow.cache import drift
from attriflow.cache.copies import describe_copies
from attriflow.cache.finished import FinishedJobs
from attriflow.declarations.metric import Metric, Role, headlines, is_named
from attriflow.methods.explanation import Explanation
from attriflow.study.config.study import Study

MINUS = "\u2212"
CORRECTIONS = (
    "Tests are paired, with Holm's correction at 5% over all methods, data sets and models. The main table's metric "
    "is one family of tests, and each other metric is corrected by itself."
)
_NAME_COLUMNS = ("dataset", "model", "method", "control", "against")
_METRIC_COLUMNS = ("metric", "metric_a", "metric_b")


@dataclass
class Sample:
    """One example, with each method's explanation of it."""

    dataset: str
    model: str
    id: str
    label: str | None
    """The true class, if the task has classes."""
    rationales: dict[str, str]
    """Each reference's words."""
    explanations: dict[str, Explanation]


@dataclass
class Content:
    """A study's results, and the questions that the report asks about them."""

    study: Study
    finished: FinishedJobs
    tables: dict[str, pd.DataFrame]
    """The result files, by their names without `.csv`."""
    metrics: dict[str, dict[str, Metric]]
    """For each data set: the declaration behind each name in the column `metric`."""
    samples: list[Sample]
    left_out: list[str]
    is_rehearsal: bool

    def summary(self, dataset: str, model: str | None = None) -> pd.DataFrame:
        rows = self.tables["summary"]
        return rows[(rows["dataset"] == dataset) & ((rows["model"] == model) | (model is None))]

    def datasets(self) -> list[str]:
        return [name for name in self.study.datasets if len(self.summary(name))]

    def models(self, dataset: str) -> list[str]:
        return [name for name in self.study.models if len(self.summary(dataset, name))]

    def drift(self) -> list[str]:
        """Which results are from other code or libraries than those that are installed, and which were copied."""
        unaccepted, accepted = drift.describe(self.finished.select())
        accepted = [f"{sentence} The study's owner has accepted that." for sentence in accepted]
        return [*unaccepted, *accepted, *describe_copies(job.provenance for job in self.finished.select())]

    def warnings(self) -> list[tuple[str, str, str]]:
        """The data set, the model and the text of each warning."""
        records = [job.provenance for job in self.finished.select()]
        warnings = {(record.dataset, record.model, text) for record in records for text in record.warnings}
        for row in self.rows("references", quantity="evidence_cut").itertuples():
            cut = f"In {row.value:.0f} of the examples, evidence of '{row.reference}' does not fit the model."
            warnings.add((row.dataset, row.model, f"{cut} No method can find it. 'max_words' leaves long inputs out."))
        # A rehearsal's other flags come from its size.
        for row in self.rows("flags", flag=NOT_CONVERGED, variant="main").itertuples() if self.is_rehearsal else ():
            expected = f"The full study will likely flag {row.method} as not converged, and give it no verdict."
            warnings.add((row.dataset, row.model, f"{expected} {row.message}"))
        warnings |= {("the study", "", text) for text in (*self.study.idle_seeds(), *self._absent_lead())}
        return sorted(warnings)

    def _absent_lead(self) -> list[str]:
        lead, names = self.study.evaluation.lead, (self.headline_metrics(name)[:1] for name in self.datasets())
        if lead is None or any(is_named(name, lead) for first in names for name in first):
            return []
        return [f"'evaluation.lead' is '{lead}', which has no values. Another metric leads in its place."]

    def few_seeds(self, dataset: str | None = None, model: str | None = None) -> str:
        """A sentence that names the fine-tuned models with too few seeds, if this data set or model has any."""
        at = {name: value for name, value in (("dataset", dataset), ("model", model)) if value}
        models = set(self.rows("summary", holds_for=THESE_MODELS_ONLY, **at)["model"])
        if not models:
            return ""
        names = listed([self.shown(name) for name in self.study.models if name in models])
        return (
            f"With fewer than three seeds, the results for {names} hold for {THESE_MODELS_ONLY}. "
            "Another training may give other verdicts."
        )

    def figure_note(self, dataset: str, model: str | None = None) -> str:
        """The same as `few_seeds`, in one short line."""
        return f"Fewer than three seeds: this holds for {THESE_MODELS_ONLY}." if self.few_seeds(dataset, model) else ""

    def clustering(self, dataset: str | None = None) -> str:
        """A sentence on each data set whose examples form clusters."""
        clusters = self.rows("clusters", dataset=dataset) if dataset else self.tables["clusters"]
        return " ".join(
            f"The {len(rows):,} examples of {self.shown(str(name))} lie in {rows['cluster'].nunique():,} clusters "
            "(examples that share a group, a context or a document), and intervals and tests count the clusters."
            for name, rows in clusters.groupby("dataset", sort=False)
        )

    def caveats(self, dataset: str | None = None, model: str | None = None) -> str:
        """What a table's caption must add, since the table will stand alone."""
        text = "".join(f" {part}" for part in (self.clustering(dataset), self.few_seeds(dataset, model)) if part)
        text += " The study is incomplete; see missing.csv." if len(self.tables["missing"]) else ""
        text += " A rehearsal, not evidence." if self.is_rehearsal else ""
        return text + (
            " An illustration, not evidence." if dataset and self.study.datasets[dataset].illustration else ""
        )

    def named(self, dataset: str, *roles: Role) -> list[str]:
        """The data set's metrics in these roles, the leading one first."""
        declared = self.metrics[dataset]
        names = [name for name in self.summary(dataset)["metric"].unique() if declared[name].role in roles]
        return sorted(names, key=lambda name: (-declared[name].lead, name))

    def headline_metrics(self, dataset: str) -> list[str]:
        """Those that get a figure, the leading one first."""
        with_values = self.summary(dataset).dropna(subset="mean")["metric"].unique()
        return headlines({name: self.metrics[dataset][name] for name in with_values})

    def rows(self, table: str, **at: str) -> pd.DataFrame:
        rows = self.tables[table]
        return rows[(rows[list(at)] == list(at.values())).all(axis="columns")]

    def means(self, **at: str) -> pd.DataFrame:
        """The summary's rows for each method's main variant, over all classes."""
        return self.rows("summary", variant="main", **{"class": "all"}, **at).dropna(subset="mean")

    def is_flagged(self, dataset: str, model: str, method: str, variant: str, metric: str) -> bool:
        """An empty cell in `flags.csv` stands for all."""
        flags = self.rows("flags", dataset=dataset, model=model)
        about = {"method": method, "variant": variant, "metric": metric}
        return bool((flags[list(about)].isna() | (flags[list(about)] == list(about.values()))).all(axis=1).any())

    def fault(self, dataset: str, model: str) -> str:
        """The flag of the whole model, if it has one."""
        flags = self.rows("flags", dataset=dataset, model=model)
        return next(iter(flags[flags["method"].isna() & flags["metric"].isna()]["flag"]), "")

    def shown(self, name: str) -> str:
        return self.study.shown(name)

    def metric_shown(self, dataset: str, name: str) -> str:
        declared = self.metrics.get(dataset, {}).get(name)
        label = declared.label_of(name) if declared else name
        return self.study.display_names.get(name) or label[:1].upper() + label[1:]

    def displayed(self, rows: pd.DataFrame, dataset: str) -> pd.DataFrame:
        """The same rows of a data set, with display names in place of the results' own."""
        maps = dict.fromkeys(_NAME_COLUMNS, self.shown)
        maps |= dict.fromkeys(_METRIC_COLUMNS, lambda name: self.metric_shown(dataset, name))
        return rows.assign(**{name: rows[name].map(show, "ignore") for name, show in maps.items() if name in rows})

    def first_explanations(self, dataset: str, methods: list[str]) -> list[tuple[str, str, Explanation]]:
        """The model, the method and the explanation, for the data set's first example."""
        samples = [sample for sample in self.samples if sample.dataset == dataset]
        firsts = [sample for sample in samples if sample.id == samples[0].id]
        return [
            (one.model, method, found)
            for one in firsts
            for method, found in one.explanations.items()
            if method in methods
        ]


def number(value: float) -> str:
    if pd.isna(value):
        return "\u2013"
    size = abs(value)
    digits = ".2g" if 0 < size < 5e-4 or size >= 1e6 else "z.3f" if size < 10 else ".1f" if size < 1000 else ".0f"
    return format(value, digits).replace("-", MINUS)


def listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def with_interval(value: float, low: float, high: float) -> str:
    if pd.isna(low):
        return number(value)
    if high - low >= 0.01:  # Digits far below the interval's width say nothing.
        value, low, high = (round(one, 3) for one in (value, low, high))
    return f"{number(value)} [{number(low)}, {number(high)}]"
