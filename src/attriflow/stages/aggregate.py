"""Collect every job's values into the study's tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from attriflow.analysis import robustness
from attriflow.analysis.references import agreement_between
from attriflow.analysis.statistics import Statistics
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.config import Dataset
from attriflow.declarations.metric import SECONDS, Metric
from attriflow.files import write_json
from attriflow.methods.registry import CONTROLS
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.report.exports import write_csv
from attriflow.stages import result_files
from attriflow.stages.cut_evidence import cut_evidence
from attriflow.stages.measuring import design_of, measurements
from attriflow.stages.running_job import RunningJob
from attriflow.stages.subjects import clusters_of
from attriflow.stages.values import SCHEMA
from attriflow.study.plan.stage_settings import SummarySettings

Catalogue = dict[str, dict[str, Metric]]
"""For each data set: the declaration behind each name in the column `metric`."""


@dataclass
class AggregateInputs:
    results: list[FinishedJob]


def run(settings: SummarySettings, inputs: AggregateInputs, job: RunningJob) -> None:
    catalogue = write_tables(settings, FinishedJobs(inputs.results), job.published, missing={})
    dumped = {
        dataset: {name: metric.model_dump() for name, metric in own.items()} for dataset, own in catalogue.items()
    }
    write_json(job.out / "metrics.json", dumped)
    write_json(job.out / "inputs.json", {result.key: result.provenance.digest for result in inputs.results})


def aggregated(root: Path, tables: FinishedJob) -> FinishedJobs:
    """The jobs that these tables were made from."""
    return FinishedJobs(FinishedJob.checked(root, root / key) for key in tables.read("inputs.json"))


def write_tables(settings: SummarySettings, finished: FinishedJobs, folder: Path, missing: dict[str, str]) -> Catalogue:
    study, statistics = settings.study, Statistics(design_of(settings, finished))
    catalogue: Catalogue = {}
    models: list[dict[str, object]] = []
    with pq.ParquetWriter(folder / "metrics.parquet", SCHEMA, store_schema=False) as writer:
        for measured in measurements(settings, finished):
            dataset = measured.setting.dataset
            writer.write_table(measured.values)
            statistics.add(measured)
            catalogue.setdefault(dataset, {}).update(measured.setting.declared)
            models += _models(finished, measured.values.to_pandas(), study.datasets[dataset])
    skipped = [*_skipped(finished), *(row.model_dump() for row in settings.skipped)]
    skipped += robustness.idle_alternatives(statistics.tables)
    frames = statistics.frames() | {
        "models": pd.DataFrame(models, columns=_MODEL_COLUMNS),
        "references": pd.DataFrame(_references(finished, study.evaluation), columns=_REFERENCE_COLUMNS),
        "skipped": pd.DataFrame(skipped, columns=["dataset", "model", "method", "reason"]).drop_duplicates(),
        "missing": pd.DataFrame(missing.items(), columns=["job", "reason"]),
    }
    for name, table in frames.items():
        write_csv(table, folder / f"{name}.csv")
    return catalogue


_MODEL_COLUMNS = [
    *("dataset", "model", "seed", "accuracy_before", "accuracy_after", "n_validation", "test_accuracy", "n_test"),
    *(note for family in METRICS.built_in for note in family.model_notes),
]


def _models(finished: FinishedJobs, values: pd.DataFrame, data: Dataset) -> Iterator[dict[str, object]]:
    # The first control explains every example, and so has one time for each.
    explained = values[(values["metric"] == SECONDS.name) & (values["method"] == CONTROLS[0])]
    for (dataset, model, seed), rows in explained.groupby(["dataset", "model", "seed"], observed=True):
        row = {"dataset": dataset, "model": model, "seed": seed}
        notes = [job.read("training.json") for job in finished.select("finetune", **row)]
        notes += [job.read("notes.json") for job in finished.select("evaluate", **row)]
        correct = rows["label"].astype(str) == rows["predicted"].astype(str)
        row |= {"test_accuracy": correct.mean() if data.is_judged else None, "n_test": len(rows)}
        yield row | {key: value for note in notes for key, value in note.items()}


_REFERENCE_COLUMNS = [
    "dataset",
    "reference",
    "against",
    "quantity",
    "value",
    "ci_low",
    "ci_high",
    "n_examples",
    "model",
]


def _references(finished: FinishedJobs, evaluation: Evaluation) -> Iterator[tuple[object, ...]]:
    for test in finished.select("prepare", split="test"):
        dataset, found = test.provenance.dataset, {}
        for job in finished.select("rationales", dataset=dataset):
            name = job.provenance.reference
            found[name] = result_files.read_rationales(job.folder)
            for quantity, count in {"rationales": len(found[name]), **job.read("reference.json")["counts"]}.items():
                yield dataset, name, None, quantity, count, None, None, None, None
            for model, count in cut_evidence(finished, dataset, found[name]):
                yield dataset, name, None, "evidence_cut", count, None, None, None, model
        texts = {record.id: record.text or "" for record in test.examples()} if len(found) > 1 else {}
        for a, b in combinations(found, 2):
            between = agreement_between(
                found[a], found[b], texts, evaluation.drop_stop_words, evaluation.rbo_p, clusters_of(test)
            )
            yield from ((dataset, a, b, name, e.mean, e.low, e.high, e.n_examples, None) for name, e in between.items())


def _skipped(finished: FinishedJobs) -> Iterator[dict[str, str]]:
    for job in finished.select("explain"):
        if reason := job.read("notes.json")["skipped"]:
            yield job.provenance.model_dump(include={"dataset", "model", "method"}) | {"reason": reason}
