"""The two studies of a comparison, and which of their data sets, models and methods belong together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from attriflow.analysis.tables import Table, split_tables
from attriflow.cache.provenance import Provenance, Spec
from attriflow.data.config import without_ignored_keys
from attriflow.declarations.metric import SECONDS, Metric, diagnostic
from attriflow.results.study import StoredStudy
from attriflow.settings import validate
from attriflow.study.config.study import Study

NameMap = dict[str, str]
"""Maps names in the first study of a comparison to the matching names in the second."""


class ComparedStudy:
    """One of two compared studies, with its means, its tests against the controls and its jobs' provenance."""

    def __init__(self, stored: StoredStudy, name: str) -> None:
        """`name` is what the comparison's text calls the study, such as `A`."""
        self.name = name
        self.origins = stored._origins
        self._stored = stored
        self.means = stored.summary.query("`class` == 'all' and metric != @SECONDS.name")
        self.verdicts = self.table("verdicts", ["dataset", "model", "metric", "method", "verdict"])

    @cached_property
    def _study(self) -> Study:
        return validate(Study, without_ignored_keys(self.origins.config), f"The config of {self._stored._place}")

    @cached_property
    def config(self) -> Spec:
        """The study's config, with today's defaults for the keys that its release lacked. No plug-in is loaded."""
        return self._study.model_dump(mode="json", context=lambda path: Path(path).name)

    @cached_property
    def method_seeds(self) -> dict[str, list[int]]:
        """The seeds of each method that ran under only some of the study's seeds."""
        return self._study.methods_on_fewer_seeds()

    def table(self, name: str, columns: list[str]) -> pd.DataFrame:
        """These columns of one of the study's CSV tables. The frame is empty if its release had no such table."""
        rows = self._stored.table(name) if f"{name}.csv" in self.origins.files else pd.DataFrame()
        return rows.reindex(columns=columns)

    def records(self, stage: str, **coordinates: object) -> list[Provenance]:
        """The provenance of the study's jobs of one stage, such as `explain`, filtered as by `model="bert"`."""
        return [record for record in self.origins.jobs.values() if record.is_at(stage=stage, **coordinates)]

    def computations(self) -> list[Provenance]:
        """The provenance of the jobs that have a seed: those that train, predict, calibrate, explain or evaluate."""
        return [record for record in self.origins.jobs.values() if record.seed is not None]

    def names(self, column: str) -> list[str]:
        """The names of the study's data sets, models or methods, for the column `dataset`, `model` or `method`."""
        return list(self.means[column].unique())

    def tables(self, dataset: str, model: str) -> dict[str, Table]:
        """The per-example values on one data set and model, by metric. Run times always differ, and are left out."""
        filters = [("dataset", "=", dataset), ("model", "=", model), ("metric", "!=", SECONDS.name)]
        values = pq.read_table(self._stored._tables_folder() / "metrics.parquet", filters=filters)
        frame = values.to_pandas(strings_to_categorical=True)
        declared = {name: self.metric(dataset, name) for name in frame["metric"].unique()}
        tables = split_tables(frame, declared, self._clusters(dataset), self.method_seeds)
        return {table.metric: table for table in tables}

    def _clusters(self, dataset: str) -> dict[str, int]:
        """The number of each example's cluster, by the example's id. A cluster is a set of related examples.

        They may share a source document, for example. Empty if no examples are related, or the study predates clusters.
        """
        rows = self.table("clusters", ["dataset", "example_id", "cluster"])
        rows = rows[rows["dataset"] == dataset]
        return dict(zip(rows["example_id"], rows["cluster"], strict=True))

    def metric(self, dataset: str, name: str) -> Metric:
        """The study's description of the metric `name`, with its direction and role.

        An unknown name is taken for a diagnostic: a number like the run time, by which no method is judged.
        """
        return self.origins.metrics.get(dataset, {}).get(name) or diagnostic(name, name, "")

    def example_hashes(self, dataset: str) -> set[str]:
        """The hashes of the contents of a data set's test examples."""
        return set(self.origins.examples.get(dataset, {}).values())

    def method_identity(self, name: str) -> list[object]:
        """`[[method, options]]` for the config entry called `name`, by which to recognise it under another name.

        The list is empty if the study has no explain job for that entry.
        """
        return [[record.spec["method"], record.spec["options"]] for record in self.records("explain", method=name)[:1]]


@dataclass
class Matches:
    """Which data set, model and method of the second study corresponds to each of the first."""

    datasets: NameMap
    models: NameMap
    methods: NameMap

    @classmethod
    def between(cls, a: ComparedStudy, b: ComparedStudy) -> "Matches":
        """Pair the two studies' data sets, models and methods: first by name, and the remaining ones by content.

        Data sets then pair if they share test examples, models if they have the same base weights, and methods if they
        have the same implementation and options. If no data sets pair and each study has just one, those two are
        paired. The same holds for models.
        """

        def weights(study: ComparedStudy, model: str) -> list[object]:
            return [record.spec for record in study.records("download_model", model=model)]

        datasets = _matched_names(
            a.names("dataset"), b.names("dataset"), lambda x, y: bool(a.example_hashes(x) & b.example_hashes(y))
        )
        models = _matched_names(a.names("model"), b.names("model"), lambda x, y: weights(a, x) == weights(b, y))
        methods = _matched_names(
            a.names("method"), b.names("method"), lambda x, y: a.method_identity(x) == b.method_identity(y) != []
        )
        return cls(_or_the_only_pair(datasets, a, b, "dataset"), _or_the_only_pair(models, a, b, "model"), methods)

    def by_column(self) -> dict[str, NameMap]:
        return {"dataset": self.datasets, "model": self.models, "method": self.methods}

    def renamed(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows of a table of the first study that have a match, under the second study's names."""
        columns = {name: names for name, names in self.by_column().items() if name in rows}
        renamed = rows.assign(**{name: rows[name].map(names) for name, names in columns.items()})
        # Where nothing matches, pandas would make the names a column of floats, which merges with no text.
        return renamed.dropna(subset=[*columns]).astype(dict.fromkeys(columns, str))


def _matched_names(first: list[str], second: list[str], is_same: Callable[[str, str], bool]) -> NameMap:
    """Map names in `first` to names in `second`: equal names first, then any unused name for which `is_same` holds."""
    names = {name: name for name in first if name in second}
    for name in first:
        if name in second:
            continue
        for other in second:
            if other not in names.values() and is_same(name, other):
                names[name] = other
                break
    return names


def _or_the_only_pair(names: NameMap, a: ComparedStudy, b: ComparedStudy, column: str) -> NameMap:
    """Return `names`, or if that is empty and each study has a single name in `column`, match those two.

    A model that replaces one of several is rarely meant as the same, and stays unmatched.
    """
    first, second = a.names(column), b.names(column)
    if not names and len(first) == len(second) == 1:
        return {first[0]: second[0]}
    return names
