"""The stage that collects every job's values, runs the statistics and writes the study's tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from attriflow.analysis import robustness
from attriflow.analysis.statistics import Statistics
from attriflow.analysis.value_table import METRICS_SCHEMA
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.config import Dataset
from attriflow.declarations.metric import SECONDS, Metric
from attriflow.files import write_json
from attriflow.methods.registry import CONTROLS
from attriflow.metrics.registry import METRICS
from attriflow.report.csv_files import write_csv
from attriflow.stages.collecting.design import read_design
from attriflow.stages.collecting.measurements import read_measurements
from attriflow.stages.collecting.references import REFERENCE_COLUMNS, reference_rows
from attriflow.stages.collecting.tuning import tuning_table
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.checkpoints import refuse_equal_outputs
from attriflow.study.plan.stage_settings import SummarySettings

Catalogue = dict[str, dict[str, Metric]]
"""Each computed metric's description, such as its label and direction, by data set and then by the metric's name."""


@dataclass
class AggregateInputs:
    results: list[FinishedJob]
    """The jobs that the tables are made from."""


def run(settings: SummarySettings, inputs: AggregateInputs, job: RunningJob) -> None:
    catalogue = write_tables(settings, FinishedJobs(inputs.results), job.published, missing={})
    dumped = {
        dataset: {name: metric.model_dump() for name, metric in metrics.items()}
        for dataset, metrics in catalogue.items()
    }
    write_json(job.out / "metrics.json", dumped)
    write_json(job.out / "inputs.json", {result.key: result.provenance.digest for result in inputs.results})


def aggregated_jobs(root: Path, aggregate_job: FinishedJob) -> FinishedJobs:
    """The jobs from which `aggregate_job` made the tables of the study in the folder `root`."""
    return FinishedJobs(FinishedJob.checked(root, root / key) for key in aggregate_job.read("inputs.json"))


def write_tables(settings: SummarySettings, finished: FinishedJobs, folder: Path, missing: dict[str, str]) -> Catalogue:
    """Write `metrics.parquet` and the CSV tables into `folder`, and return the descriptions of the metrics in them.

    `missing` gives the reason for each job that has no result, if the study is incomplete.
    """
    study = settings.study
    refuse_equal_outputs(study, finished)
    statistics = Statistics(read_design(settings, finished))
    catalogue: Catalogue = {}
    models: list[dict[str, object]] = []
    with pq.ParquetWriter(folder / "metrics.parquet", METRICS_SCHEMA, store_schema=False) as writer:
        for measured in read_measurements(settings, finished):
            dataset = measured.setting.dataset
            writer.write_table(measured.values)
            statistics.add(measured)
            catalogue.setdefault(dataset, {}).update(measured.setting.declared)
            models += _model_rows(finished, measured.values.to_pandas(), study.datasets[dataset])
    skipped = [*_skipped_rows(finished), *(row.model_dump() for row in settings.skipped)]
    skipped += robustness.idle_alternatives(statistics.tables)
    skipped += [
        {"dataset": dataset, "model": "all", "method": "all", "reason": slicing.skipped}
        for dataset, slicings in statistics.design.slices.items()
        for slicing in slicings
        if slicing.skipped
    ]
    frames = statistics.frames() | {
        "slices": statistics.frame("slices"),
        "models": pd.DataFrame(models, columns=_MODEL_COLUMNS),
        "references": pd.DataFrame(reference_rows(finished, study.evaluation), columns=REFERENCE_COLUMNS),
        "skipped": pd.DataFrame(skipped, columns=["dataset", "model", "method", "reason"]).drop_duplicates(),
        "missing": pd.DataFrame(missing.items(), columns=["job", "reason"]),
        "tuning": tuning_table(finished),
    }
    for name, table in frames.items():
        write_csv(table, folder / f"{name}.csv")
    return catalogue


_MODEL_COLUMNS = [
    *("dataset", "model", "seed", "accuracy_before", "accuracy_after", "n_validation", "test_accuracy", "n_test"),
    *(note for family in METRICS.built_in for note in family.model_notes),
]


def _model_rows(finished: FinishedJobs, values: pd.DataFrame, dataset_settings: Dataset) -> Iterator[dict[str, object]]:
    """The rows of `models.csv`: each seed's accuracy, and what its training and evaluations noted about the model."""
    # The first control explains every example, and so has one time for each.
    explained = values[(values["metric"] == SECONDS.name) & (values["method"] == CONTROLS[0])]
    for (dataset, model, seed), rows in explained.groupby(["dataset", "model", "seed"], observed=True):
        row = {"dataset": dataset, "model": model, "seed": seed}
        notes = [job.read("training.json") for job in finished.select("finetune", **row)]
        notes += [job.read("notes.json") for job in finished.select("evaluate", **row)]
        correct = rows["label"].astype(str) == rows["predicted"].astype(str)
        row |= {"test_accuracy": correct.mean() if dataset_settings.is_judged else None, "n_test": len(rows)}
        yield row | {key: value for note in notes for key, value in note.items()}


def _skipped_rows(finished: FinishedJobs) -> Iterator[dict[str, str]]:
    """The rows of `skipped.csv` for the methods that found, in their job, that they cannot explain the model."""
    for job in finished.select("explain"):
        if reason := job.read("notes.json")["skipped"]:
            yield job.provenance.model_dump(include={"dataset", "model", "method"}) | {"reason": reason}
