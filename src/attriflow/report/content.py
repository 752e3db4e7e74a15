"""What the report is made from."""

from dataclasses import dataclass

import pandas as pd

from attriflow.methods.explanation import Explanation
from attriflow.metric import Metric, Role
from attriflow.study.config import Study
from attriflow.study.finished import Finished


@dataclass
class Sample:
    """One example, with each method's explanation of it."""

    dataset: str
    model: str
    id: str
    explanations: dict[str, Explanation]


@dataclass
class Content:
    """A study's results, and the questions that the report asks about them."""

    study: Study
    finished: Finished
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

    def warnings(self) -> list[tuple[str, str, str]]:
        """The data set, the model and the text of each warning from a job."""
        records = [job.record for job in self.finished.select()]
        return sorted({(record.dataset, record.model, text) for record in records for text in record.warnings})

    def named(self, dataset: str, *roles: Role) -> list[str]:
        """The data set's metrics in these roles, the leading one first."""
        declared = self.metrics[dataset]
        names = [name for name in self.summary(dataset)["metric"].unique() if declared[name].role in roles]
        return sorted(names, key=lambda name: (-declared[name].lead, name))

    def headline_metrics(self, dataset: str) -> list[str]:
        """Those that get a figure. Of one metric at several k, the smallest, where chance does least."""
        with_values = set(self.summary(dataset).dropna(subset="mean")["metric"])
        declared, names = (
            self.metrics[dataset],
            [name for name in self.named(dataset, "headline") if name in with_values],
        )

        def least_k(metric: Metric) -> int:
            return min(metric.k_in(name) for name in names if declared[name] == metric)

        return [name for name in names if declared[name].k_in(name) == least_k(declared[name])]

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
    return f"{value:.3f}" if value == 0 or 5e-4 <= abs(value) < 100 else f"{value:.3g}"


def with_interval(value: float, low: float, high: float) -> str:
    return number(value) if pd.isna(low) else f"{number(value)} [{number(low)}, {number(high)}]"
