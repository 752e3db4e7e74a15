"""Working out which MLflow runs a study's finished jobs amount to. Nothing here connects to MLflow.

A run is recognised by its key, a hash that must stay the same from release to release. Other settings or metric values
give another key, and so a new run. Only supporting artifacts, such as a run's config and the rationales in a model's
run, are replaced within an existing run. Each method's run keeps the rationales that it was scored against.
"""

import hashlib
import io
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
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
from attriflow.files import canonical_json, portable, read_json, sha256_json
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.study.plan.checkpoints import weights_key
from attriflow.study.plan.stage_settings import TrackSettings
from attriflow.study.plan.study_plan import PAGES, PLAN_FILE, TABLES
from attriflow.study.plan.tuning import lead_on
from attriflow.tracking.model_description import ModelDescription
from attriflow.tracking.secret_options import withheld_in

_WHOLE_STUDY_KEYS = {
    "synthetic": True,
    "tracking": True,
    "display_names": True,
    "ours": True,
    "evaluation": {"lead", "slices"},
}
"""The config keys that concern the study as a whole, and are left out of a single run's config."""
_UNDECLARED_METRIC = Metric(name="", label="", direction="higher", description="A plug-in's, or one of Quantus's.")
_PARAM_CHARACTERS = 6000


class MetricPoint(NamedTuple):
    """One value of an MLflow metric, with its step and its time in seconds since the epoch."""

    name: str
    value: float
    step: int
    time: float


class TrainedModel(NamedTuple):
    """A fine-tuning job, and what else it takes to load the model that it trained."""

    job: FinishedJob
    description: ModelDescription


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
    work: list[FinishedJob]
    """The jobs whose running time is the MLflow run's duration."""
    trained: TrainedModel | None = None
    """The model that this run has fine-tuned, if any. It is stored as a logged model."""
    state: Spec
    """The content of the run's artifact `run.json`."""
    files: dict[str, bytes | Path] = field(default_factory=dict)
    """Further artifacts by name, each as its content or as the file or folder to copy."""
    children: list["TrackedRun"] = field(default_factory=list)

    @property
    def flat_params(self) -> dict[str, str]:
        return flattened(self.params)

    @property
    def started(self) -> float:
        """When the run's work began, in seconds since the epoch."""
        return min(job.provenance.started for job in self.work)

    @property
    def seconds(self) -> float:
        """For how long at least one of the run's jobs was at work. Waiting for a core or in a queue does not count."""
        total, busy_until = 0.0, 0.0
        for start, seconds in sorted((job.provenance.started, job.provenance.seconds) for job in self.work):
            total += max(0.0, start + seconds - max(start, busy_until))
            busy_until = max(busy_until, start + seconds)
        return total

    @cached_property
    def content(self) -> str:
        """A hash of `run.json`, the jobs' outputs and the duration, which tells whether they must be logged again.

        They can change while `key` stays the same.
        """
        return sha256_json([self.state, {job.key: job.provenance.digest for job in self.jobs}, self.seconds])


def run_name(params: Spec) -> str:
    """The name of the MLflow run with these params: a model's run, or a method's if they name one."""
    model, seed = f"{params['dataset']}/{params['model']}", f"seed-{params['seed']}"
    # MLflow's tables and charts show only a name's start, so what differs most between methods' runs comes first.
    return f"{params['method']} {seed} {model}" if "method" in params else f"{model}/{seed}"


def metric_name(name: str) -> str:
    """Turn a name into one that MLflow allows, since one illegal name would make it reject the whole batch."""
    return re.sub(r"\.{2,}|/{2,}|[^\w\-. /]", "_", name).strip("./")[:250]


def flattened(value: object, prefix: str = "") -> dict[str, str]:
    """Turn nested settings into MLflow's flat parameters, whose names are the keys joined by dots."""
    if not isinstance(value, dict):
        text = value if isinstance(value, str) else canonical_json(value)
        return {metric_name(prefix): text[:_PARAM_CHARACTERS]}
    flat: dict[str, str] = {}
    for key, item in value.items():
        flat |= flattened(item, f"{prefix}.{key}".lstrip("."))
    return flat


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
    predicted = finished.select("predict", **coordinates)
    run = TrackedRun(
        name=run_name(params),
        key=sha256_json([params, weights.provenance.first_spec, _digests(splits + trained)]),
        former_key=sha256_json([params | {"data": None}, all_splits, weights.provenance.first_spec, _digests(trained)]),
        params=params,
        points=[point for job in trained for point in _training_points(job)],
        jobs=[*shared, *trained, *predicted],
        work=[*trained, *predicted] or run_jobs,  # In a failed study, only a calibration may have finished.
        splits=splits,
        state=_run_state(settings, place),
    )
    if trained:
        (train_split,) = (job for job in splits if job.provenance.split == "train")
        run.trained = TrainedModel(trained[0], ModelDescription.of(settings.study, trained[0], weights, train_split))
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
    work = [*finished.select("calibrate", **coordinates), *explained]
    jobs += work
    values_file = io.BytesIO()
    pq.write_table(values, values_file)
    evaluations = {job.key: withheld_in(job.provenance.model_dump(exclude_unset=True)) for job in evaluated}
    values_hash = hashlib.sha256(pd.util.hash_pandas_object(values.to_pandas(), index=False).to_numpy()).hexdigest()
    return TrackedRun(
        name=run_name(params),
        key=sha256_json(
            [parent.key, params, spec["variants"], _digests(jobs), values_hash, *map(str, common_means.items())]
        ),
        params=_as_shown(params, settings, evaluated),
        points=_mean_points(values, common_means, max(job.provenance.started for job in explained + evaluated)),
        jobs=jobs,
        work=work,
        splits=[job for job in parent.splits if job.provenance.split == "test"],
        state=_run_state(settings, place) | {"evaluated": [job.provenance.inputs for job in evaluated]},
        files={"values.parquet": values_file.getvalue(), "evaluation.json": json.dumps(evaluations, indent=1).encode()},
    )


def _as_shown(params: Spec, settings: TrackSettings, evaluated: list[FinishedJob]) -> Spec:
    """The params of a method's run, with each plug-in's default options added and its secrets withheld.

    The run's key is a hash of the params before this change, so that it is the same as in earlier releases.
    """

    def shown(kind: str, name: str, defaults: dict[str, Options], options: Options) -> object:
        return withheld_in({kind: name, "options": defaults.get(name, {}) | options})["options"]

    families = {job.provenance.metric: job.provenance.spec["metric"] for job in evaluated}
    return params | {
        "options": shown("method", params["implementation"], settings.method_defaults, params["options"]),
        "metrics": {
            label: shown("metric", families[label], settings.metric_defaults, options)
            for label, options in params["metrics"].items()
        },
    }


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
    """The MLflow run of the study as a whole, with its means as metrics, its findings as tags, and its report."""
    tables, report = finished.by_key["aggregate"], finished.by_key["report"]
    results = [tables.provenance.published, report.provenance.published]
    plan = json.dumps(withheld_in(read_json(root / PLAN_FILE)), indent=1).encode()
    return TrackedRun(
        name="study",
        key=sha256_json(["study", report.provenance.spec["study"], results]),
        params=settings.study.model_dump(include={"seeds", "evaluation"}),
        points=_means_over_seeds(root / "summary.csv", tables.provenance.started),
        tags=report.read("findings.json"),
        jobs=[*finished.select("synthetic"), tables],
        work=finished.select(),
        state={"results": results},
        files={PLAN_FILE: plan, **{name: root / name for name in (*TABLES, *PAGES)}},
    )


def _means_over_seeds(summary_file: Path, time: float) -> list[MetricPoint]:
    """The means in `summary.csv` over all classes, as MLflow metrics named `DATASET/MODEL/METHOD/METRIC`.

    As in a method's run, a variant's name stands before the metric's.
    """
    summary = pd.read_csv(summary_file, dtype=str, keep_default_na=False)
    rows = summary[(summary["class"] == "all") & (summary["mean"] != "")].itertuples()
    return [
        MetricPoint(
            f"{row.dataset}/{row.model}/{row.method}/{_point_name(row.variant, row.metric)}", float(row.mean), 0, time
        )
        for row in rows
    ]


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
        "config": withheld_in(config),
        "plugins": {portable(plugin): source_text(plugin) for plugin in study.plugins},
        "plugin_modules": modules,
    }


def source_text(file: str | Path) -> str:
    """The source code of a plug-in or one of its modules, as it is stored in MLflow. Invalid UTF-8 is replaced."""
    return Path(file).read_text(encoding="utf-8", errors="replace")


def _digests(jobs: list[FinishedJob]) -> list[str]:
    return [job.provenance.digest for job in jobs]
