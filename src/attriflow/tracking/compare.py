"""Comparing a rerun with the run that was tracked.

Built-in methods are scored in shared batches, which shows in the last digits. A rerun of one method therefore takes the
others' explanations from the store, and uses the recorded number of threads. On the same machine it matches exactly. A
metric that the tracked run lacks is not compared.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.hardware import hardware_as_cause
from attriflow.cache.opened import Opened
from attriflow.cache.provenance import Provenance, read_provenance
from attriflow.cache.upgrade import has_value
from attriflow.declarations.metric import SECONDS
from attriflow.files import sha256_file
from attriflow.study.config.study import Study
from attriflow.tracking.fetch import Tracked, evaluations

_ROW = ["method", "variant", "example_id", "metric"]
Pair = tuple[str, Provenance, Provenance]
"""A job's key, its tracked record and its new one."""


class Artifact(BaseModel):
    name: str
    status: Literal["matches", "differs"]
    difference: float | None
    """The largest difference in a number. None if the two are not alike in shape."""


class Comparison(BaseModel):
    """A rerun's `rerun.json`."""

    reproduced: bool
    largest_difference: float
    """In a metric."""
    differing_metrics: list[str]
    artifacts: list[Artifact]
    drift: dict[str, list[str]]
    """What has changed in the code, the data, the model and the packages."""
    hardware: list[str] = []
    """Where trained weights differ, whether other hardware can be the cause."""


def compare_runs(tracked: Tracked, root: Path, tolerance: float, study: Study | None = None) -> Comparison:
    """With the rerun's `study`, local files that an earlier release hashed in another way are known again."""

    def paired(records: dict[str, Provenance]) -> list[Pair]:
        return [(key, old, read_provenance(root / key)) for key, old in records.items() if (root / key).exists()]

    differences: dict[str, float] = {}
    retrained: list[tuple[Provenance, Provenance]] = []
    pairs = paired({key: tracked.record(key) for key in tracked.jobs})
    for key, old, new in pairs:
        if old.stage in ("prepare", "rationales"):
            differences[key] = 0.0 if old.outputs == new.outputs else math.inf
        for name in old.outputs:
            if name.endswith((".safetensors", "attributions.parquet")):
                differences[f"{key}/{name}"] = _difference(tracked.jobs[key] / name, root / key / name)
                if old.stage == "finetune" and differences[f"{key}/{name}"] > 0:
                    retrained.append((old, new))
    metrics, by_method = pd.read_parquet(root / "metrics.parquet"), {}
    differing: set[str] = set()
    for method, folder in tracked.methods.items():
        own = metrics[metrics["method"] == method]
        by_metric = _metric_differences(pd.read_parquet(folder / "values.parquet"), own)
        by_method[f"metrics of {method}"] = max(by_metric.values(), default=0.0)
        differing |= {metric for metric, size in by_metric.items() if size > tolerance}
        pairs += paired(evaluations(folder))
    artifacts = [
        Artifact(
            name=name,
            status="matches" if size <= tolerance else "differs",
            difference=size if math.isfinite(size) else None,
        )
        for name, size in (differences | by_method).items()
    ]
    return Comparison(
        reproduced=all(artifact.status == "matches" for artifact in artifacts),
        largest_difference=max(by_method.values(), default=0.0),
        differing_metrics=sorted(differing),
        artifacts=artifacts,
        drift=_drift(pairs, _local_files(study, root)),
        hardware=hardware_as_cause(retrained),
    )


def _difference(old: Path, new: Path) -> float:
    """The largest difference between two files' numbers; infinite if they are not alike in shape."""
    if sha256_file(old) == sha256_file(new):
        return 0.0
    first, second = _arrays(old), _arrays(new)
    if {name: array.shape for name, array in first.items()} != {name: array.shape for name, array in second.items()}:
        return math.inf
    return max((float(np.abs(first[name] - second[name]).max(initial=0)) for name in first), default=0.0)


def _arrays(path: Path) -> dict[object, np.ndarray]:
    if path.suffix == ".parquet":
        return {(row.example_id, row.variant, row.target): row.scores for row in pd.read_parquet(path).itertuples()}
    from safetensors.torch import load_file

    return {name: tensor.double().numpy() for name, tensor in load_file(path).items()}


def _metric_differences(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, float]:
    """The largest difference in each of the tracked metrics. A later release may add others."""
    tracked = set(old["metric"]) - {SECONDS.name}
    return {name: _value_difference(old[old["metric"] == name], new[new["metric"] == name]) for name in tracked}


def _value_difference(old: pd.DataFrame, new: pd.DataFrame) -> float:
    first, second = (rows.set_index(_ROW)["value"].sort_index() for rows in (old, new))
    if not first.index.equals(second.index) or not first.isna().equals(second.isna()):
        return math.inf
    return float((first - second).abs().fillna(0).to_numpy().max(initial=0))


def _local_files(study: Study | None, root: Path) -> FileHashes:
    hashes = FileHashes(root)
    for path in [*(m.id for m in study.models.values()), *(d.path for d in study.datasets.values())] if study else []:
        hashes.of_content(path)
    return hashes


def _drift(pairs: list[Pair], hashes: FileHashes) -> dict[str, list[str]]:
    drift: dict[str, set[str]] = {"code": set(), "data": set(), "model": set(), "packages": set()}
    for key, old, new in pairs:
        if any(old.spec.get(name) != new.spec.get(name) for name in ("code", "version")):
            drift["code"].add(f"{old.stage} {old.method or old.metric}".strip())
        drift["code"] |= {f"{name}, which a plug-in reads" for name in _edited(old.opened, new.opened)}
        if old.stage == "prepare" and old.outputs != new.outputs:
            drift["data"].add(f"{key} holds other examples")
        if _has_changed(old, new, "content", hashes):
            drift["data"].add(f"the source file of {key.rsplit('/', 1)[0]} has changed")
        if old.stage == "download_model" and _has_changed(old, new, "id", hashes):
            drift["model"].add(f"the files of {old.model or old.reference} have changed")
        before, after = (r.packages | r.model_dump(include={"attriflow", "python", "device"}) for r in (old, new))
        drift["packages"] |= {
            f"{n} {v} to {after[n]}" for n, v in before.items() if v and after.get(n) not in (None, v)
        }
    return {kind: sorted(changes) for kind, changes in drift.items()}


def _edited(old: Opened, new: Opened) -> Iterator[str]:
    """A rerun has another working directory, so files are known by their last names."""
    now = {(Path(name).name, found) for name, found in new.items()}
    return (name for name, found in old.items() if (Path(name).name, found) not in now)


def _has_changed(old: Provenance, new: Provenance, name: str, hashes: FileHashes) -> bool:
    """Whether the local file behind this hash is there, and holds something else."""
    found = new.spec.get(name)
    return found is not None and not has_value(old, name, found, hashes)
