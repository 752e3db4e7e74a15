"""Reading each test example with all methods' scores and metric values, for the report's example page."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.declarations.metric import Role
from attriflow.methods.registry import CONTROLS
from attriflow.metrics.values import has_failed
from attriflow.report.content import Content
from attriflow.report.example_entries import ExplainedExample, MethodScores
from attriflow.report.example_page import ExampleRun, MethodHeading, MetricHeading, RunHeading
from attriflow.stages.common import result_files

_ROLES: tuple[Role, ...] = ("headline", "minor", "property", "check", "curve", "diagnostic")
"""The order in which the page lists the metrics."""


def read_example_runs(content: Content, values_file: Path) -> Iterator[ExampleRun]:
    """Yield the examples of each data set, model and seed. `values_file` is the study's `metrics.parquet`."""
    for dataset in content.datasets():
        reader = _DatasetReader(content, dataset, values_file)
        for model in content.models(dataset):
            predict_jobs = content.finished.select("predict", dataset=dataset, model=model)
            for position, job in enumerate(sorted(predict_jobs, key=lambda job: job.provenance.seed or 0)):
                if jobs_by_method := reader.explain_jobs(job):
                    yield ExampleRun(
                        heading=reader.heading(job, list(jobs_by_method)),
                        read=partial(reader.examples, job, jobs_by_method),
                        n_examples=reader.count_examples(job),
                        seed_position=position,
                        size=(job.folder / result_files.OUTLINES).stat().st_size,
                    )


@dataclass
class _DatasetReader:
    """Reads one data set's examples under each trained model. A model is named by its finished `predict` job."""

    content: Content
    dataset: str
    values_file: Path

    @cached_property
    def _is_pictures(self) -> bool:
        return self.content.study.datasets[self.dataset].inputs == "image"

    @cached_property
    def _records(self) -> dict[str, Record]:
        """The test texts by their ids. Pictures are not read, since the page shows them as the model saw them."""
        (test,) = self.content.finished.select("prepare", dataset=self.dataset, split="test")
        return {} if self._is_pictures else {record.id: record for record in test.examples()}

    @cached_property
    def _references(self) -> dict[str, dict[str, Rationale]]:
        jobs = self.content.finished.select("rationales", dataset=self.dataset)
        return {job.provenance.reference: result_files.read_rationales(job.folder) for job in jobs}

    @cached_property
    def _metrics(self) -> list[str]:
        return [name for role in _ROLES for name in self.content.metrics_in_roles(self.dataset, role)]

    def count_examples(self, predict_job: FinishedJob) -> int:
        return len(self._records or predict_job.read("predictions.json"))

    def explain_jobs(self, predict_job: FinishedJob) -> dict[str, list[FinishedJob]]:
        """The jobs of each method that can explain the model, in the order of their examples. Controls come last."""
        place = predict_job.provenance.model_dump(include={"dataset", "model", "seed"})
        jobs_by_method = {}
        for choice in sorted(self.content.study.methods, key=lambda choice: choice.label in CONTROLS):
            jobs = self.content.finished.select("explain", **place, method=choice.label)
            if jobs := [job for job in jobs if not job.read("notes.json")["skipped"]]:
                jobs_by_method[choice.label] = sorted(jobs, key=lambda job: job.provenance.spec["rows"])
        return jobs_by_method

    def heading(self, predict_job: FinishedJob, methods: list[str]) -> RunHeading:
        study, declared = self.content.study, self.content.metrics[self.dataset]
        settings = study.datasets[self.dataset]
        return RunHeading(
            dataset=study.shown(self.dataset),
            model=study.shown(predict_job.provenance.model),
            seed=predict_job.provenance.seed or 0,
            unit=settings.unit,
            has_classes=settings.kind.has_classes,
            is_judged=settings.is_judged,
            methods=[MethodHeading(name=study.shown(name), is_control=name in CONTROLS) for name in methods],
            metrics=[
                MetricHeading(
                    name=name,
                    label=self.content.metric_shown(self.dataset, name),
                    direction=declared[name].direction,
                    description=declared[name].description,
                )
                for name in self._metrics
            ],
        )

    def examples(
        self, predict_job: FinishedJob, jobs_by_method: dict[str, list[FinishedJob]]
    ) -> Iterator[ExplainedExample]:
        """Yield the examples that some method has explained, in the test split's order.

        All methods' files are read in step, since their heat maps would not fit the memory.
        """
        rows_by_id, values = self._metric_values(predict_job, list(jobs_by_method))
        streams = [self._scores(jobs) for jobs in jobs_by_method.values()]
        upcoming = [next(stream, None) for stream in streams]
        for example_id, rows in result_files.read_attributions(predict_job.folder, result_files.OUTLINES):
            scores: list[MethodScores | None] = [None] * len(streams)
            for number, id_and_scores in enumerate(upcoming):
                if id_and_scores and id_and_scores[0] == example_id:
                    scores[number], upcoming[number] = id_and_scores[1], next(streams[number], None)
            if not any(scores):
                continue
            _, _, outline = rows[0]
            yield ExplainedExample(
                id=example_id,
                label=outline.details["outline"]["label"],
                predicted=outline.details["outline"]["predicted"],
                outline=outline,
                record=self._records.get(example_id),
                rationales={name: by_id[example_id] for name, by_id in self._references.items() if example_id in by_id},
                scores=scores,
                metric_values=values[rows_by_id.get(example_id, -1)],
            )

    def _scores(self, jobs: list[FinishedJob]) -> Iterator[tuple[str, MethodScores]]:
        """Yield (example id, scores) from one method's jobs, with its own options. Failures are left out."""
        for job in jobs:
            if self._is_pictures:  # `read_scores` is quicker on words, but would hold hundreds of maps at once.
                for example_id, explained in result_files.read_attributions(job.folder):
                    explanation = next(explanation for variant, _, explanation in explained if variant == "main")
                    if not has_failed(explanation.scores):
                        yield example_id, MethodScores(explanation.scores, explanation.signed)
                continue
            rows = pq.read_table(job.folder / result_files.ATTRIBUTIONS, columns=["example_id", "variant", "signed"])
            is_signed = {row["example_id"]: row["signed"] for row in rows.to_pylist() if row["variant"] == "main"}
            for example_id, _, _, scores in result_files.read_scores(job.folder, ["main"]):
                yield example_id, MethodScores(scores, is_signed[example_id])

    def _metric_values(self, predict_job: FinishedJob, methods: list[str]) -> tuple[dict[str, int], np.ndarray]:
        """Each example's row, and the values (examples + 1, metrics, methods). The last row has only NaN."""
        place = predict_job.provenance.model_dump(include={"dataset", "model", "seed"}) | {"variant": "main"}
        conditions = [(name, "=", value) for name, value in place.items()]
        conditions += [("method", "in", methods), ("metric", "in", self._metrics)]
        columns = ["example_id", "metric", "method", "value"]
        table = pq.read_table(self.values_file, columns=columns, filters=conditions).to_pandas()
        rows, example_ids = pd.factorize(table["example_id"])
        values = np.full((len(example_ids) + 1, len(self._metrics), len(methods)), np.nan)
        metric_numbers = pd.Index(self._metrics).get_indexer(table["metric"])
        values[rows, metric_numbers, pd.Index(methods).get_indexer(table["method"])] = table["value"]
        return {example_id: row for row, example_id in enumerate(example_ids)}, values
