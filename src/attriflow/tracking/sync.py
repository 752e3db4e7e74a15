"""Copying finished jobs into MLflow, so that doing it twice adds nothing.

A run's tag `attriflow.key` says what it is, and `attriflow.synced` which artifacts it holds. The tag `current` says
whether the study's files still hold its values. Those two are written last, so a sync that dies leaves no run that
looks current and is incomplete or superseded.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.cache.provenance import FORMAT_VERSION, PROVENANCE_FILE
from attriflow.errors import AttriflowError, first_line
from attriflow.files import canonical_json, write_json
from attriflow.study.config.store_address import SQLITE, tracking_uri, without_password
from attriflow.study.plan.stage_settings import TrackSettings
from attriflow.tracking import database, store
from attriflow.tracking.runs import TrackedRun, tracked_runs

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_LARGEST_SPLIT_BYTES = 200 * 2**20
_LARGEST_COPY_BYTES = 128 * 2**10
_PARAM_CHARACTERS = 6000
Progress = Callable[[int, int], None]


def sync(
    settings: TrackSettings, finished: FinishedJobs, root: Path, progress: Progress = lambda done, total: None
) -> list[str]:
    """Make these jobs the study's current runs, and return the runs' ids."""
    uri = tracking_uri(settings.study, root.parent)
    if problem := store.unreachable(uri):
        raise AttriflowError(problem)
    runs, file = tracked_runs(settings, finished, root), database.file_of(uri)
    try:
        # Two processes that migrate a fresh SQLite store at once can break it for good.
        with FileLock(f"{file}.lock") if file else nullcontext():
            if file and not file.exists():
                _create_database(file)
            return _Mirror(store.client(uri), settings.study.name, file).sync(runs, progress)
    except Exception as error:
        cause = first_line(error).replace(uri, without_password(uri))
        is_damaged = file and any(sign in cause for sign in ("not a database", "malformed"))
        remedy = f" Move the damaged {file} aside, and a new store is made." if is_damaged else ""
        raise AttriflowError(f"MLflow at {without_password(uri)} failed ({cause}).{remedy}") from None


def _create_database(path: Path) -> None:
    """Under another name first, so that a kill during the migrations leaves no broken store."""
    scratch = path.with_name(f".new.{path.name}")
    for leftover in path.parent.glob(f"{scratch.name}*"):
        leftover.unlink()
    store.client(f"{SQLITE}{scratch}").search_experiments()
    shutil.copyfile(scratch, scratch.with_suffix(".whole"))
    scratch.with_suffix(".whole").replace(path)
    scratch.unlink()


def metric_name(name: str) -> str:
    """One illegal name would make MLflow reject the whole batch."""
    return re.sub(r"\.{2,}|/{2,}|[^\w\-. /]", "_", name).strip("./")[:250]


def _flattened(value: object, prefix: str) -> dict[str, str]:
    if isinstance(value, dict):
        return {k: v for key, item in value.items() for k, v in _flattened(item, f"{prefix}.{key}".lstrip(".")).items()}
    return {metric_name(prefix): (value if isinstance(value, str) else canonical_json(value))[:_PARAM_CHARACTERS]}


class _Mirror:
    """A study's experiment in the store."""

    def __init__(self, client: "MlflowClient", name: str, file: Path | None) -> None:
        self.client, self.file = client, file
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        artifacts = file and (file.parent / database.ARTIFACTS / name).as_uri()
        self.experiment = experiment.experiment_id if experiment else client.create_experiment(name, artifacts)
        self.stored = [run for run in store.all_runs(client, self.experiment) if "attriflow.key" in run.data.tags]
        self.by_key = {run.data.tags["attriflow.key"]: run for run in self.stored}

    def _find(self, wanted: TrackedRun) -> "Run | None":
        return self.by_key.get(wanted.key) or self.by_key.get(wanted.former_key)

    def sync(self, runs: list[TrackedRun], progress: Progress) -> list[str]:
        kept = {found.info.run_id for run in runs for one in (run, *run.children) if (found := self._find(one))}
        for stored in self.stored:
            if stored.info.run_id not in kept:
                self._tag(stored, {"current": "false"})
        run_ids = []
        for done, wanted in enumerate(runs, 1):
            parent = self._store(wanted, {})
            children = [self._store(child, {"mlflow.parentRunId": parent.info.run_id}) for child in wanted.children]
            if children:
                self._tag(parent, {"attriflow.children": " ".join(child.info.run_id for child in children)})
            run_ids += [run.info.run_id for run in (parent, *children)]
            progress(done, len(runs))
        return run_ids

    def _tag(self, run: "Run", tags: dict[str, str]) -> None:
        for name, value in tags.items():
            if run.data.tags.get(name) != value:
                self.client.set_tag(run.info.run_id, name, value)

    def _store(self, wanted: TrackedRun, tags: dict[str, str]) -> "Run":
        last = wanted.jobs[-1].provenance
        identity = {"attriflow.key": wanted.key, "attriflow.format_version": str(FORMAT_VERSION)}
        tags = tags | identity | {"current": "false", "attriflow.version": last.attriflow}
        tags["mlflow.source.git.commit"] = last.commit or "unknown"
        run = self._find(wanted) or self.client.create_run(self.experiment, int(1000 * last.started), tags, wanted.name)
        if "attriflow.synced" not in run.data.tags:
            self._log_values(run.info.run_id, wanted)
        has_files = self.file is None or database.has_files(self.file, run.info.artifact_uri)
        if run.data.tags.get("attriflow.synced") != wanted.content or not has_files:
            self._log_artifacts(run, wanted)
            self.client.set_terminated(run.info.run_id, end_time=int(1000 * (last.started + last.seconds)))
        self._tag(run, identity | {"attriflow.synced": wanted.content, "current": "true"})
        return run

    def _log_values(self, run_id: str, wanted: TrackedRun) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

        metrics = [Metric(metric_name(p.name), p.value, int(1000 * p.time), p.step) for p in wanted.points]
        params = [Param(*pair) for pair in _flattened(wanted.params, "").items()]
        self.client.log_batch(run_id, metrics, params, [RunTag(*pair) for pair in _flattened(wanted.tags, "").items()])
        inputs = [
            DatasetInput(
                Dataset(job.key, job.provenance.digest, "local", json.dumps({"uri": job.folder.as_posix()})),
                [InputTag("mlflow.data.context", job.provenance.split)],
            )
            for job in wanted.splits
        ]
        if inputs:
            self.client.log_inputs(run_id, inputs)

    def _log_artifacts(self, run: "Run", wanted: TrackedRun) -> None:
        run_id, beside = run.info.run_id, self.file and database.artifacts_of(self.file, run.info.artifact_uri)
        for job in wanted.jobs:
            if _is_too_large(job):
                self.client.log_artifact(run_id, str(job.folder / PROVENANCE_FILE), f"jobs/{job.key}")
            elif beside and job.provenance.stage == "explain":
                shutil.copytree(job.folder, beside / "jobs" / job.key, copy_function=_share, dirs_exist_ok=True)
            else:
                self.client.log_artifacts(run_id, str(job.folder), f"jobs/{job.key}")
        with tempfile.TemporaryDirectory() as scratch:
            write_json(Path(scratch, "run.json"), wanted.state)
            for name, content in wanted.files.items():
                if isinstance(content, bytes):
                    Path(scratch, name).write_bytes(content)
                else:
                    (shutil.copytree if content.is_dir() else shutil.copyfile)(content, Path(scratch, name))
            self.client.log_artifacts(run_id, scratch)


def _share(source: str, target: str) -> None:
    """Give the store a large file as a hard link, which takes no room and outlives the study's own name for it."""
    Path(target).unlink(missing_ok=True)  # Writing into an earlier link would change both files.
    if Path(source).stat().st_size > _LARGEST_COPY_BYTES:
        with suppress(OSError):  # The store may lie on another disk.
            Path(target).hardlink_to(source)
            Path(target).chmod(Path(target).stat().st_mode & ~0o222)
    if not Path(target).exists():
        shutil.copyfile(source, target)


def _is_too_large(job: FinishedJob) -> bool:
    """Such a split is drawn again by a rerun, and checked against its record."""
    size = sum((job.folder / name).stat().st_size for name in job.provenance.outputs)
    return job.provenance.stage == "prepare" and size > _LARGEST_SPLIT_BYTES
