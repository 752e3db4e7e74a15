"""Comparing the results of `attriflow rerun` with those of the original MLflow run, the "tracked run".

Built-in methods are scored in shared batches, so each affects the last digits of the others' metric values. A rerun of
one method therefore takes the others' explanations from MLflow, and uses the recorded number of threads. On the same
machine it matches exactly. A metric that the tracked run lacks is not compared.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from attriflow.cache.differences import changed_keys, changed_values
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.hardware import hardware_as_cause
from attriflow.cache.provenance import Provenance, read_provenance
from attriflow.cache.reads.plugin_files import Opened
from attriflow.cache.upgrade import has_value
from attriflow.declarations.metric import SECONDS
from attriflow.files import sha256_file
from attriflow.study.config.study import Study
from attriflow.tracking.fetch import FetchedRun, evaluation_records

_ROW_KEY = ["method", "variant", "example_id", "metric"]
RecordPair = tuple[str, Provenance, Provenance]
"""A job's folder within the study's folder, its provenance in the original MLflow run, and that in the rerun."""


class ArtifactComparison(BaseModel):
    """Whether one result of a rerun, such as its weights or a method's values, matches that of the tracked run."""

    name: str
    status: Literal["matches", "differs"]
    difference: float | None
    """The largest absolute difference in a number, or None if the two results have other shapes or examples."""


class RerunComparison(BaseModel):
    """How a rerun differs from the tracked run. This is the content of the rerun's `rerun.json`."""

    reproduced: bool
    largest_difference: float
    """The largest absolute difference in any value of a metric."""
    differing_metrics: list[str]
    artifacts: list[ArtifactComparison]
    drift: dict[str, list[str]]
    """What has changed since the tracked run, under the keys `code`, `data`, `model` and `packages`."""
    hardware: list[str] = []
    """Sentences that say whether other hardware can explain why the trained weights differ, if they do."""


def compare_runs(tracked: FetchedRun, root: Path, tolerance: float, study: Study | None = None) -> RerunComparison:
    """Compare the rerun whose results lie in `root` with the original MLflow run. Numbers within `tolerance` match.

    `study` is the rerun's config. With it, an unchanged local file is not reported as changed merely because an earlier
    release hashed it in another way.
    """

    def paired(records: dict[str, Provenance]) -> list[RecordPair]:
        return [(key, old, read_provenance(root / key)) for key, old in records.items() if (root / key).exists()]

    by_artifact: dict[str, float] = {}
    differing_trainings: list[tuple[Provenance, Provenance]] = []
    pairs = paired({key: tracked.record(key) for key in tracked.jobs})
    for key, old, new in pairs:
        if old.stage in ("prepare", "rationales"):
            by_artifact[key] = 0.0 if old.outputs == new.outputs else math.inf
        for name in old.outputs:
            if name.endswith((".safetensors", "attributions.parquet")):
                size = _file_difference(tracked.jobs[key] / name, root / key / name)
                by_artifact[f"{key}/{name}"] = size
                if old.stage == "finetune" and size > 0:
                    differing_trainings.append((old, new))
    rerun_values = pd.read_parquet(root / "metrics.parquet")
    by_method: dict[str, float] = {}
    differing_metrics: set[str] = set()
    for method, folder in tracked.methods.items():
        tracked_values = pd.read_parquet(folder / "values.parquet")
        by_metric = _metric_differences(tracked_values, rerun_values[rerun_values["method"] == method])
        by_method[f"metrics of {method}"] = max(by_metric.values(), default=0.0)
        differing_metrics |= {metric for metric, size in by_metric.items() if size > tolerance}
        pairs += paired(evaluation_records(folder))
    artifacts = [
        ArtifactComparison(
            name=name,
            status="matches" if size <= tolerance else "differs",
            difference=size if math.isfinite(size) else None,
        )
        for name, size in (by_artifact | by_method).items()
    ]
    return RerunComparison(
        reproduced=all(artifact.status == "matches" for artifact in artifacts),
        largest_difference=max(by_method.values(), default=0.0),
        differing_metrics=sorted(differing_metrics),
        artifacts=artifacts,
        drift=_drift(pairs, _hashes_of_local_files(study, root)),
        hardware=hardware_as_cause(differing_trainings),
    )


def _file_difference(old: Path, new: Path) -> float:
    """The largest difference between the numbers of two files of weights or scores.

    It is infinite if their shapes differ, or if a file holds NaN.
    """
    if sha256_file(old) == sha256_file(new):
        return 0.0
    first, second = _arrays(old), _arrays(new)
    if {name: array.shape for name, array in first.items()} != {name: array.shape for name, array in second.items()}:
        return math.inf
    largest = np.max([np.abs(first[name] - second[name]).max(initial=0) for name in first], initial=0)
    return math.inf if np.isnan(largest) else float(largest)


def _arrays(path: Path) -> dict[object, np.ndarray]:
    """The scores of each explanation in a Parquet file, or the tensors in a safetensors file."""
    if path.suffix == ".parquet":
        return {(row.example_id, row.variant, row.target): row.scores for row in pd.read_parquet(path).itertuples()}
    from safetensors.torch import load_file

    return {name: tensor.double().numpy() for name, tensor in load_file(path).items()}


def _metric_differences(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, float]:
    """The largest difference in each metric of the tracked run. A metric that only the rerun has is left out."""
    tracked = set(old["metric"]) - {SECONDS.name}
    return {name: _value_difference(old[old["metric"] == name], new[new["metric"] == name]) for name in tracked}


def _value_difference(old: pd.DataFrame, new: pd.DataFrame) -> float:
    """The largest difference between two tables of one metric's values. Infinite if one has a value the other lacks."""
    first, second = (rows.set_index(_ROW_KEY)["value"].sort_index() for rows in (old, new))
    if not first.index.equals(second.index) or not first.isna().equals(second.isna()):
        return math.inf
    return float((first - second).abs().fillna(0).to_numpy().max(initial=0))


def _hashes_of_local_files(study: Study | None, root: Path) -> FileHashes:
    """Hash the study's local models and data, and return the `FileHashes` that remembers each hash's path.

    `has_value` needs those paths to hash the files again as an earlier release did. Without `study`, nothing is hashed.
    """
    hashes = FileHashes(root)
    if study:
        for model in study.models.values():
            hashes.of_content(model.id)
        for dataset in study.datasets.values():
            hashes.of_content(dataset.path)
    return hashes


def _drift(pairs: list[RecordPair], hashes: FileHashes) -> dict[str, list[str]]:
    """Say what has changed between the tracked jobs and the rerun's, under `code`, `data`, `model` and `packages`."""
    drift: dict[str, set[str]] = {"code": set(), "data": set(), "model": set(), "packages": set()}
    for key, old, new in pairs:
        if changed_keys(_code_identity(old), _code_identity(new)):
            drift["code"].add(f"{old.stage} {old.method or old.metric}".strip())
        drift["code"] |= {f"{name}, which a plug-in reads" for name in _edited_files(old.opened, new.opened)}
        if old.stage == "prepare" and old.outputs != new.outputs:
            drift["data"].add(f"{key} holds other examples")
        if _has_changed(old, new, "content", hashes):
            drift["data"].add(f"the source file of {key.rsplit('/', 1)[0]} has changed")
        if old.stage == "download_model" and _has_changed(old, new, "id", hashes):
            drift["model"].add(f"the files of {old.model or old.reference} have changed")
        for change in changed_values(_versions(old), _versions(new)):
            drift["packages"].add(f"{change.key} {change.old} to {change.new}")
    return {subject: sorted(changes) for subject, changes in drift.items()}


def _code_identity(record: Provenance) -> dict[str, object]:
    return {name: record.spec.get(name) for name in ("code", "version")}


def _versions(record: Provenance) -> dict[str, str]:
    """The versions of attriflow, Python and the packages that a job ran with, and its device, where they were noted."""
    versions = record.packages | record.model_dump(include={"attriflow", "python", "device"})
    return {name: version for name, version in versions.items() if version}


def _edited_files(old: Opened, new: Opened) -> Iterator[str]:
    """The files that a plug-in read in the original MLflow run, and that the rerun did not read with the same content.

    A rerun has another working directory, so files are matched by name, without their folders.
    """
    read_again = {(Path(name).name, digest) for name, digest in new.items()}
    return (name for name, digest in old.items() if (Path(name).name, digest) not in read_again)


def _has_changed(old: Provenance, new: Provenance, name: str, hashes: FileHashes) -> bool:
    """Whether a local file has other content in the rerun's job `new` than it had in the original job `old`.

    `name` is the key under which the jobs' settings hold the file's hash. False if the rerun has no such hash.
    """
    new_hash = new.spec.get(name)
    return new_hash is not None and not has_value(old, name, new_hash, hashes)
