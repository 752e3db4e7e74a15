"""Working out which MLflow runs a study's finished jobs amount to. Nothing here connects to MLflow.

A run is recognised by its key, a hash that must stay the same from release to release. Other settings or metric values
give another key, and so a new run. Only supporting artifacts, such as a run's config and the rationales in a model's
run, are replaced within an existing run. Each method's run keeps the rationales that it was scored against.
"""

import hashlib
import io
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attriflow.analysis.tables import split_tables
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.cache.provenance import FORMAT_VERSION, Coordinates, Spec
from attriflow.declarations.metric import Metric, find_declaration
from attriflow.files import portable, sha256_json
from attriflow.metrics.registry import METRICS
from attriflow.study.plan.checkpoints import weights_key
from attriflow.study.plan.stage_settings import TrackSettings
from attriflow.study.plan.study_plan import PAGES, PLAN_FILE, TABLES
from attriflow.study.plan.tuning import lead_on

_WHOLE_STUDY_KEYS = {
    "synthetic": True,
    "tracking": True,
    "display_names": True,
    "ours": True,
    "evaluation": {"lead", "slices"},
}
"""The config keys that concern the study as a whole, and are left out of a single run's config."""
_UNDECLARED_METRIC = Metric(name="", label="", direction="higher", description="A plug-in's, or one of Quantus's.")


class MetricPoint(NamedTuple):
    """One value of an MLflow metric, with its step and its time in seconds since the epoch."""

    name: str
    value: float
    step: int
    time: float


@dataclass(kw_only=True)
class TrackedRun:
    """One MLflow run, as the store should have it: of a trained model, of a method on that model, or of the study."""

    name: str
    key: str
    """A hash of the run's settings and values, by which the run is recognised in the store."""
    former_key: str | None = None
    """The `key` that this run had under attriflow's first result format, by which it is found in an older store."""
    params: Spec
    points: list[MetricPoint] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    jobs: list[FinishedJob]
    """The finished jobs whose output folders are stored as the MLflow run's artifacts."""
    splits: list[FinishedJob] = field(default_factory=list)
    """The jobs that drew the data splits, which are logged as the MLflow run's input data sets."""
    state: Spec
    """The content of the run's artifact `run.json`."""
    files: dict[str, bytes | Path] = field(default_factory=dict)
    """Further artifacts by name, each as its content or as the file or folder to copy."""
    children: list["TrackedRun"] = field(default_factory=list)

    @property
    def content(self) -> str:
        """A hash of `run.json` and the jobs' outputs, which tells whether the run's artifacts must be logged again.

        They can change while `key` stays the same.
        """
        return sha256_json([self.state, {job.key: job.provenance.digest for job in self.jobs}])


def tracked_runs(settings: TrackSettings, finished: FinishedJobs, root: Path) -> list[TrackedRun]:
    """The MLflow runs of these jobs: one for each data set, model and seed, with a child run for each method.

    A study whose report is written gets one more run, which holds the tables and the report.
    """
    records = [job.provenance for job in finished.select() if job.provenance.seed is not None]
    places = dict.fromkeys((record.dataset, record.model, record.seed) for record in records)
    runs = [
        _model_run(settings, finished, Coordinates(dataset=data, model=model, seed=seed))
        for data, model, seed in places
    ]
    return [*runs, _study_run(settings, finished, root)] if "report" in finished.by_key else runs


def _model_run(settings: TrackSettings, finished: FinishedJobs, place: Coordinates) -> TrackedRun:
    """The MLflow run of one model on one data set under one seed, with a child run for each method."""
    coordinates = place.model_dump(exclude_defaults=True)
    run_jobs = finished.select(**coordinates)
    trained = finished.select("finetune", **coordinates)
    shared = [
        job
        for job in finished.upstream(run_jobs)
        if job.provenance.seed is None and job.provenance.stage != "download_data"
    ]
    splits = [job for job in shared if job.provenance.stage == "prepare"]
    weights = finished.by_key[weights_key(place.model, settings.study.models[place.model], place.seed)]
    model = weights.read("model.json")
    spec = run_jobs[0].provenance.spec
    params = coordinates | {"model_id": model["id"], "model_revision": model["revision"] or "local"}
    params |= {"classifier": spec["classifier"], "finetune": spec.get("finetune", {})}
    params["data"] = {key: value for job in splits for key, value in job.provenance.spec["dataset"].items()}
    all_splits = [job.provenance.first_spec for job in finished.select("prepare", dataset=place.dataset)]
    run = TrackedRun(
        name=f"{place.dataset}/{place.model}/seed-{place.seed}",
        key=sha256_json([params, weights.provenance.first_spec, _digests(splits + trained)]),
        former_key=sha256_json([params | {"data": None}, all_splits, weights.provenance.first_spec, _digests(trained)]),
        params=params,
        points=[point for job in trained for point in _training_points(job)],
        jobs=[*shared, *trained, *finished.select("predict", **coordinates)],
        splits=splits,
        state=_run_state(settings, place),
    )
    methods = dict.fromkeys(job.provenance.method for job in run_jobs if job.provenance.stage == "explain")
    common_means = _means_on_common_examples(finished.select("evaluate", **coordinates))
    run.children = [
        _method_run(settings, finished, place.model_copy(update={"method": name}), run, common_means.get(name, {}))
        for name in methods
    ]
    return run


def _training_points(job: FinishedJob) -> list[MetricPoint]:
    """The loss at each step of a training, and the accuracy before and after it."""
    training = job.read("training.json")
    time = job.provenance.started
    points = [MetricPoint("loss", loss, step, time) for step, loss in enumerate(training["losses"])]
    return points + [MetricPoint(name, training[name], 0, time) for name in ("accuracy_before", "accuracy_after")]


def _means_on_common_examples(evaluated: list[FinishedJob]) -> dict[str, dict[str, float]]:
    """The means that are not plain averages of a method's values, as {method: {MLflow metric's name: mean}}.

    Where some values are missing, the study's tables average all methods over the same examples. MLflow is to show the
    same means.
    """
    parts = [pq.read_table(job.folder / "values.parquet") for job in evaluated]
    if not any(part["value"].null_count for part in parts):
        return {}
    values = pa.concat_tables(parts).to_pandas(strings_to_categorical=True).assign(dataset="", model="", seed=0)
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    declared = {name: find_declaration(name, built_in) or _UNDECLARED_METRIC for name in values["metric"].unique()}
    counts = values.groupby(["metric", "method", "variant"], observed=True)["value"].count()
    means: dict[str, dict[str, float]] = {}
    for table in split_tables(values, declared):
        for key, cells in table.cells.items():
            if key in table.as_random or (~np.isnan(cells)).sum() != counts[table.metric, *key]:
                means.setdefault(key[0], {})[_point_name(key[1], table.metric)] = table.mean(key).mean
    return means


def _method_run(
    settings: TrackSettings,
    finished: FinishedJobs,
    place: Coordinates,
    parent: TrackedRun,
    common_means: dict[str, float],
) -> TrackedRun:
    """The MLflow run of one method, a child of the model's run `parent`.

    `common_means` has the means to log in place of plain averages, for metrics in which some values are missing.
    """
    coordinates = place.model_dump(exclude_defaults=True)
    explained = finished.select("explain", **coordinates)
    explained_keys = {job.key for job in explained}
    all_evaluated = finished.select("evaluate", dataset=place.dataset, model=place.model, seed=place.seed)
    evaluated = [job for job in all_evaluated if not explained_keys.isdisjoint(job.provenance.inputs)]
    values = pa.concat_tables(pq.read_table(job.folder / "values.parquet") for job in explained + evaluated)
    values = values.filter(pc.field("method") == place.method)
    spec = explained[0].provenance.spec
    params = {
        "method": place.method,
        "implementation": spec["method"],
        "options": explained[0].read("notes.json")["variants"]["main"],  # With those chosen on validation examples.
        "code": spec["code"],
    }
    params["evaluation"] = {
        name: value for job in evaluated for name, value in job.provenance.spec["evaluation"].items()
    }
    params["metrics"] = {job.provenance.metric: job.provenance.spec["options"] for job in evaluated}
    params |= parent.params
    # The parent holds only the newest references, and a rerun needs those that these values were scored against.
    input_keys = {key for job in evaluated for key in job.provenance.inputs}
    jobs = [job for job in finished.select("rationales") if job.key in input_keys]
    jobs += [*finished.select("calibrate", **coordinates), *explained]
    values_file = io.BytesIO()
    pq.write_table(values, values_file)
    evaluations = {job.key: job.provenance.model_dump(exclude_unset=True) for job in evaluated}
    values_hash = hashlib.sha256(pd.util.hash_pandas_object(values.to_pandas(), index=False).to_numpy()).hexdigest()
    return TrackedRun(
        name=place.method,
        key=sha256_json(
            [parent.key, params, spec["variants"], _digests(jobs), values_hash, *map(str, common_means.items())]
        ),
        params=params,
        points=_mean_points(values, common_means, max(job.provenance.started for job in explained + evaluated)),
        jobs=jobs,
        splits=[job for job in parent.splits if job.provenance.split == "test"],
        state=_run_state(settings, place) | {"evaluated": [job.provenance.inputs for job in evaluated]},
        files={"values.parquet": values_file.getvalue(), "evaluation.json": json.dumps(evaluations, indent=1).encode()},
    )


def _mean_points(values: pa.Table, common_means: dict[str, float], time: float) -> list[MetricPoint]:
    """The mean of each metric of one method, as MLflow metrics. `common_means` replace the plain averages.

    The means under another set of the method's options than `main` are named `VARIANT/METRIC`.
    """
    rows = values.group_by(["variant", "metric"], use_threads=False).aggregate([("value", "mean")]).to_pandas()
    means = {_point_name(row.variant, row.metric): row.value_mean for row in rows.itertuples()} | common_means
    return [MetricPoint(name, mean, 0, time) for name, mean in means.items() if pd.notna(mean)]


def _point_name(variant: str, metric: str) -> str:
    return metric if variant == "main" else f"{variant}/{metric}"


def _study_run(settings: TrackSettings, finished: FinishedJobs, root: Path) -> TrackedRun:
    """The MLflow run of the study as a whole, with its tables and report as artifacts and its findings as tags."""
    tables, report = finished.by_key["aggregate"], finished.by_key["report"]
    results = [tables.provenance.published, report.provenance.published]
    return TrackedRun(
        name="study",
        key=sha256_json(["study", report.provenance.spec["study"], results]),
        params=settings.study.model_dump(include={"seeds", "evaluation"}),
        tags=report.read("findings.json"),
        jobs=[*finished.select("synthetic"), tables],
        state={"results": results},
        files={name: root / name for name in (*TABLES, *PAGES, PLAN_FILE)},
    )


def _run_state(settings: TrackSettings, place: Coordinates) -> Spec:
    """The content of an MLflow run's `run.json`: a config for this run alone, and the plug-ins' source code.

    `attriflow rerun` rebuilds the run from it.
    """
    study = settings.study
    on_any_dataset = {"datasets": None}
    methods = [
        choice
        for choice in study.methods
        if choice.runs_on(place.dataset) and place.seed in study.seeds_of(choice) and place.method in ("", choice.label)
    ]
    single_run = {
        "seeds": [place.seed],
        "datasets": {place.dataset: study.datasets[place.dataset]},
        "models": {place.model: study.models[place.model].model_copy(update=on_any_dataset)},
        "methods": [choice.model_copy(update=on_any_dataset) for choice in methods],
        "metrics": [
            choice.model_copy(update=on_any_dataset) for choice in study.metrics if choice.runs_on(place.dataset)
        ],
    }
    modules = {
        portable(plugin): {Path(file).relative_to(Path(plugin).parent).as_posix(): source_text(file) for file in files}
        for plugin, files in settings.plugin_modules.items()
    }
    config = study.model_copy(update=single_run).model_dump(context=portable, exclude=_WHOLE_STUDY_KEYS)  # type: ignore[arg-type]
    if any(choice.tune for choice in study.methods):  # The main metric then decides a method's options.
        config["evaluation"]["lead"] = lead_on(study, place.dataset)
    return {
        "format_version": FORMAT_VERSION,
        "config": config,
        "plugins": {portable(plugin): source_text(plugin) for plugin in study.plugins},
        "plugin_modules": modules,
    }


def source_text(file: str | Path) -> str:
    """The source code of a plug-in or one of its modules, as it is stored in MLflow. Invalid UTF-8 is replaced."""
    return Path(file).read_text(encoding="utf-8", errors="replace")


def _digests(jobs: list[FinishedJob]) -> list[str]:
    return [job.provenance.digest for job in jobs]
