"""The two studies of a comparison, and which of their data sets, models and methods belong together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from attriflow.analysis.tables import Table, split_tables
from attriflow.cache.provenance import Provenance, Spec
from attriflow.declarations.metric import SECONDS, Metric, diagnostic
from attriflow.results.study import StoredStudy
from attriflow.settings import validate
from attriflow.study.config.study import Study

Names = dict[str, str]
"""From the names in the first study to those in the second."""


class ComparedStudy:
    """One of the two studies."""

    def __init__(self, stored: StoredStudy, name: str) -> None:
        self.name, self.origins, self._stored = name, stored._origins, stored
        self.means = stored.summary.query("`class` == 'all' and metric != @SECONDS.name")
        self.verdicts = self.table("verdicts", ["dataset", "model", "metric", "method", "verdict"])

    @cached_property
    def config(self) -> Spec:
        """With today's defaults for the keys that its release lacked. No plug-in is loaded."""
        study = validate(Study, self.origins.config, f"The config of {self._stored._place}")
        return study.model_dump(mode="json", context=lambda path: Path(path).name)

    def table(self, name: str, columns: list[str]) -> pd.DataFrame:
        """Empty where an earlier release had no such table."""
        return (self._stored.table(name) if f"{name}.csv" in self.origins.files else pd.DataFrame()).reindex(
            columns=columns
        )

    def records(self, stage: str, **at: object) -> list[Provenance]:
        return [record for record in self.origins.jobs.values() if record.is_at(stage=stage, **at)]

    def computations(self) -> list[Provenance]:
        """The records of the jobs that train, predict, explain or score."""
        return [record for record in self.origins.jobs.values() if record.seed is not None]

    def names(self, column: str) -> list[str]:
        return list(self.means[column].unique())

    def tables(self, dataset: str, model: str) -> dict[str, Table]:
        """By metric. Times differ at each run, and are left out."""
        own = [("dataset", "=", dataset), ("model", "=", model), ("metric", "!=", SECONDS.name)]
        values = pq.read_table(self._stored._current() / "metrics.parquet", filters=own)
        frame, known = values.to_pandas(strings_to_categorical=True), self.origins.metrics.get(dataset, {})
        declared = {name: known.get(name) or diagnostic(name, name, "") for name in frame["metric"].unique()}
        return {table.metric: table for table in split_tables(frame, declared, self._clusters(dataset))}

    def _clusters(self, dataset: str) -> dict[str, int]:
        """Empty where every example stands alone, and for a study from before clusters were counted."""
        rows = self.table("clusters", ["dataset", "example_id", "cluster"])
        rows = rows[rows["dataset"] == dataset]
        return dict(zip(rows["example_id"], rows["cluster"], strict=True))

    def metric(self, dataset: str, name: str) -> Metric:
        """One that the study does not declare is taken for a diagnostic."""
        return self.origins.metrics.get(dataset, {}).get(name) or diagnostic(name, name, "")

    def contents(self, dataset: str) -> set[str]:
        return set(self.origins.examples.get(dataset, {}).values())

    def method(self, name: str) -> list[object]:
        """What the method is, whatever its name."""
        return [[one.spec["method"], one.spec["options"]] for one in self.records("explain", method=name)[:1]]


@dataclass
class Matches:
    datasets: Names
    models: Names
    methods: Names

    @classmethod
    def of(cls, a: ComparedStudy, b: ComparedStudy) -> "Matches":
        """By name first. Of the rest, those that hold the same; and a data set or a model that is left alone."""

        def weights(side: ComparedStudy, model: str) -> list[object]:
            return [one.spec for one in side.records("download_model", model=model)]

        datasets = _paired(a.names("dataset"), b.names("dataset"), lambda x, y: bool(a.contents(x) & b.contents(y)))
        models = _paired(a.names("model"), b.names("model"), lambda x, y: weights(a, x) == weights(b, y))
        methods = _paired(a.names("method"), b.names("method"), lambda x, y: a.method(x) == b.method(y) != [])
        return cls(_with_last(datasets, a, b, "dataset"), _with_last(models, a, b, "model"), methods)

    def by_column(self) -> dict[str, Names]:
        return {"dataset": self.datasets, "model": self.models, "method": self.methods}

    def renamed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The first study's rows that have a match, under the second's names."""
        columns = {name: names for name, names in self.by_column().items() if name in rows}
        renamed = rows.assign(**{name: rows[name].map(names) for name, names in columns.items()})
        # Where nothing matches, pandas would make the names a column of floats, which merges with no text.
        return renamed.dropna(subset=[*columns]).astype(dict.fromkeys(columns, str))


def _paired(first: Iterable[str], second: list[str], is_same: Callable[[str, str], bool]) -> Names:
    names = {name: name for name in first if name in second}
    for name in (name for name in first if name not in second):
        if other := next((other for other in second if other not in names.values() and is_same(name, other)), None):
            names[name] = other
    return names


def _with_last(names: Names, a: ComparedStudy, b: ComparedStudy, column: str) -> Names:
    """Only where nothing else matches, since a model that replaces one of several is rarely meant as the same."""
    first, second = a.names(column), b.names(column)
    return names or ({first[0]: second[0]} if len(first) == len(second) == 1 else {})
