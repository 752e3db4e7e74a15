"""The MLflow runs that a study's finished jobs amount to. Nothing here opens a store.

Only a run's supporting artifacts, such as its config and a parent's references, are renewed in place; each method's run
keeps the references that it was scored against.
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
from attriflow.declarations.metric import Metric, declaration
from attriflow.files import portable, sha256_json
from attriflow.metrics.registry import METRICS
from attriflow.study.plan.jobs import PAGES, PLAN_FILE, TABLES
from attriflow.study.plan.stage_settings import TrackSettings

_OF_THE_WHOLE_STUDY = {"synthetic": True, "tracking": True, "display_names": True, "ours": True, "evaluation": {"lead"}}
_ANY_SCORE = Metric(name="", label="", direction="higher", description="A plug-in's, or one of Quantus's.")


class Point(NamedTuple):
    """One value of a metric."""

    name: str
    value: float
    step: int
    time: float


@dataclass(kw_only=True)
class TrackedRun:
    """One run, as the store should have it."""

    name: str
    key: str
    """The same settings and values give the same key, and any others another one."""
    former_key: str | None = None
    """Its key in format 1."""
    params: Spec
    points: list[Point] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)
    jobs: list[FinishedJob]
    """The jobs whose folders it keeps."""
    splits: list[FinishedJob] = field(default_factory=list)
    state: Spec
    """Its `run.json`."""
    files: dict[str, bytes | Path] = field(default_factory=dict)
    children: list["TrackedRun"] = field(default_factory=list)

    @property
    def content(self) -> str:
        """A hash of the artifacts, which can be renewed while the key stays."""
        return sha256_json([self.state, {job.key: job.provenance.digest for job in self.jobs}])


def tracked_runs(settings: TrackSettings, finished: FinishedJobs, root: Path) -> list[TrackedRun]:
    """One for each data set, model and seed, with its methods below it. A finished study has one more."""
    records = [job.provenance for job in finished.select() if job.provenance.seed is not None]
    places = dict.fromkeys((record.dataset, record.model, record.seed) for record in records)
    runs = [
        _model_run(settings, finished, Coordinates(dataset=data, model=model, seed=seed))
        for data, model, seed in places
    ]
    return [*runs, _study_run(settings, finished, root)] if "report" in finished.by_key else runs


def _model_run(settings: TrackSettings, finished: FinishedJobs, place: Coordinates) -> TrackedRun:
    at = place.model_dump(exclude_defaults=True)
    own, trained = finished.select(**at), finished.select("finetune", **at)
    shared = [
        job for job in finished.upstream(own) if job.provenance.seed is None and job.provenance.stage != "download_data"
    ]
    splits = [job for job in shared if job.provenance.stage == "prepare"]
    (weights,) = finished.select("download_model", model=place.model)
    model, spec = weights.read("model.json"), own[0].provenance.spec
    params = at | {"model_id": model["id"], "model_revision": model["revision"] or "local"}
    params |= {"classifier": spec["classifier"], "finetune": spec.get("finetune", {})}
    params["data"] = {key: value for job in splits for key, value in job.provenance.spec["dataset"].items()}
    all_splits = [job.provenance.first_spec for job in finished.select("prepare", dataset=place.dataset)]
    run = TrackedRun(
        name=f"{place.dataset}/{place.model}/seed-{place.seed}",
        key=sha256_json([params, weights.provenance.first_spec, _digests(splits + trained)]),
        former_key=sha256_json([params | {"data": None}, all_splits, weights.provenance.first_spec, _digests(trained)]),
        params=params,
        points=[point for job in trained for point in _training_points(job)],
        jobs=[*shared, *trained, *finished.select("predict", **at)],
        splits=splits,
        state=_study_of_its_own(settings, place),
    )
    methods = dict.fromkeys(job.provenance.method for job in own if job.provenance.stage == "explain")
    levelled = _levelled_means(finished.select("evaluate", **at))
    run.children = [
        _method_run(settings, finished, place.model_copy(update={"method": name}), run, levelled.get(name, {}))
        for name in methods
    ]
    return run


def _training_points(job: FinishedJob) -> list[Point]:
    training, time = job.read("training.json"), job.provenance.started
    points = [Point("loss", loss, step, time) for step, loss in enumerate(training["losses"])]
    return points + [Point(name, training[name], 0, time) for name in ("accuracy_before", "accuracy_after")]


def _levelled_means(evaluated: list[FinishedJob]) -> dict[str, dict[str, float]]:
    """By method, the means that change once all methods rest on the same examples, as in the study's tables."""
    parts = [pq.read_table(job.folder / "values.parquet") for job in evaluated]
    if not any(part["value"].null_count for part in parts):
        return {}
    values = pa.concat_tables(parts).to_pandas(strings_to_categorical=True).assign(dataset="", model="", seed=0)
    built_in = [metric for family in METRICS.built_in for metric in family.metrics]
    declared = {name: declaration(name, built_in) or _ANY_SCORE for name in values["metric"].unique()}
    counts = values.groupby(["metric", "method", "variant"], observed=True)["value"].count()
    means: dict[str, dict[str, float]] = {}
    for table in split_tables(values, declared):
        for key, cells in table.cells.items():
            if key in table.as_random or (~np.isnan(cells)).sum() != counts[table.metric, *key]:
                means.setdefault(key[0], {})[_point_name(key[1], table.metric)] = table.mean(key).mean
    return means


def _method_run(
    settings: TrackSettings, finished: FinishedJobs, place: Coordinates, parent: TrackedRun, levelled: dict[str, float]
) -> TrackedRun:
    at = place.model_dump(exclude_defaults=True)
    explained = finished.select("explain", **at)
    of_the_run = finished.select("evaluate", dataset=place.dataset, model=place.model, seed=place.seed)
    evaluated = [job for job in of_the_run if any(one.key in job.provenance.inputs for one in explained)]
    values = pa.concat_tables(pq.read_table(job.folder / "values.parquet") for job in explained + evaluated)
    values = values.filter(pc.field("method") == place.method)
    spec = explained[0].provenance.spec
    params = {
        "method": place.method,
        "implementation": spec["method"],
        "options": spec["options"],
        "code": spec["code"],
    }
    params["evaluation"] = {
        name: value for job in evaluated for name, value in job.provenance.spec["evaluation"].items()
    }
    params["metrics"] = {job.provenance.metric: job.provenance.spec["options"] for job in evaluated}
    params |= parent.params
    # The parent holds only the newest references, and a rerun needs those that these values were scored against.
    needed = {key for job in evaluated for key in job.provenance.inputs}
    jobs = [job for job in finished.select("rationales") if job.key in needed]
    jobs += [*finished.select("calibrate", **at), *explained]
    stored = io.BytesIO()
    pq.write_table(values, stored)
    evaluations = {job.key: job.provenance.model_dump(exclude_unset=True) for job in evaluated}
    values_hash = hashlib.sha256(pd.util.hash_pandas_object(values.to_pandas(), index=False).to_numpy()).hexdigest()
    return TrackedRun(
        name=place.method,
        key=sha256_json(
            [parent.key, params, spec["variants"], _digests(jobs), values_hash, *map(str, levelled.items())]
        ),
        params=params,
        points=_means(values, levelled, max(job.provenance.started for job in explained + evaluated)),
        jobs=jobs,
        splits=[job for job in parent.splits if job.provenance.split == "test"],
        state=_study_of_its_own(settings, place) | {"evaluated": [job.provenance.inputs for job in evaluated]},
        files={"values.parquet": stored.getvalue(), "evaluation.json": json.dumps(evaluations, indent=1).encode()},
    )


def _means(values: pa.Table, levelled: dict[str, float], time: float) -> list[Point]:
    rows = values.group_by(["variant", "metric"], use_threads=False).aggregate([("value", "mean")]).to_pandas()
    means = {_point_name(row.variant, row.metric): row.value_mean for row in rows.itertuples()} | levelled
    return [Point(name, mean, 0, time) for name, mean in means.items() if pd.notna(mean)]


def _point_name(variant: str, metric: str) -> str:
    return metric if variant == "main" else f"{variant}/{metric}"


def _study_run(settings: TrackSettings, finished: FinishedJobs, root: Path) -> TrackedRun:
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


def _study_of_its_own(settings: TrackSettings, at: Coordinates) -> Spec:
    """A config for this run alone, with the text of the plug-ins. `attriflow rerun` rebuilds the run from it."""
    study, everywhere = settings.study, {"datasets": None}
    methods = [choice for choice in study.methods if choice.runs_on(at.dataset) and at.method in ("", choice.label)]
    alone = {
        "seeds": [at.seed],
        "datasets": {at.dataset: study.datasets[at.dataset]},
        "models": {at.model: study.models[at.model].model_copy(update=everywhere)},
        "methods": [choice.model_copy(update=everywhere) for choice in methods],
        "metrics": [choice.model_copy(update=everywhere) for choice in study.metrics if choice.runs_on(at.dataset)],
    }
    modules = {
        portable(plugin): {Path(file).relative_to(Path(plugin).parent).as_posix(): source_text(file) for file in files}
        for plugin, files in settings.plugin_modules.items()
    }
    return {
        "format_version": FORMAT_VERSION,
        "config": study.model_copy(update=alone).model_dump(context=portable, exclude=_OF_THE_WHOLE_STUDY),  # type: ignore[arg-type]
        "plugins": {portable(plugin): source_text(plugin) for plugin in study.plugins},
        "plugin_modules": modules,
    }


def source_text(file: str | Path) -> str:
    return Path(file).read_text(encoding="utf-8", errors="replace")


def _digests(jobs: list[FinishedJob]) -> list[str]:
    return [job.provenance.digest for job in jobs]
