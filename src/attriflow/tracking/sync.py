"""Copying finished jobs into MLflow, so that doing it twice adds nothing.

An MLflow run's tag `attriflow.key` identifies it, and `attriflow.synced` is a hash of its artifacts. The tag `current`
is false once the study has newer results. `attriflow.synced` and `current=true` are written last, so an interrupted
copy leaves no incomplete or superseded run that looks current.
"""

import json
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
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
"""A function that is told how many runs are synced so far, and how many there are."""


def sync(
    settings: TrackSettings, finished: FinishedJobs, root: Path, progress: Progress = lambda done, total: None
) -> list[str]:
    """Store these jobs in MLflow as the study's current runs, and return the runs' ids."""
    uri = tracking_uri(settings.study, root.parent)
    if problem := store.unreachable(uri):
        raise AttriflowError(problem)
    runs = tracked_runs(settings, finished, root)
    file = database.sqlite_path(uri)
    try:
        # Two processes that migrate a fresh SQLite store at once can break it for good.
        with FileLock(f"{file}.lock") if file else nullcontext():
            if file and not file.exists():
                _create_database(file)
            return _Experiment(store.client(uri), settings.study.name, file).sync(runs, progress)
    except Exception as error:
        cause = first_line(error).replace(uri, without_password(uri))
        is_damaged = file and any(sign in cause for sign in ("not a database", "malformed"))
        remedy = f" Move the damaged {file} aside, and a new store is made." if is_damaged else ""
        raise AttriflowError(f"MLflow at {without_password(uri)} failed ({cause}).{remedy}") from None


def _create_database(path: Path) -> None:
    """Create an empty SQLite store, under another name at first, so that a kill leaves no half-migrated store."""
    scratch = path.with_name(f".new.{path.name}")
    for leftover in path.parent.glob(f"{scratch.name}*"):
        leftover.unlink()
    with _without_waiting_for_the_disk():
        store.client(f"{SQLITE}{scratch}").search_experiments()
    shutil.copyfile(scratch, scratch.with_suffix(".whole"))
    scratch.with_suffix(".whole").replace(path)
    scratch.unlink()


@contextmanager
def _without_waiting_for_the_disk() -> Iterator[None]:
    """Let the SQLite connections that MLflow opens in the block commit without flushing the disk.

    A new store takes hundreds of commits, and a crash meanwhile loses only a scratch file.
    """
    from sqlalchemy import event, pool

    def turn_off_flushing(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA synchronous = OFF")

    event.listen(pool.Pool, "connect", turn_off_flushing)
    try:
        yield
    finally:
        event.remove(pool.Pool, "connect", turn_off_flushing)


def metric_name(name: str) -> str:
    """Turn a name into one that MLflow allows, since one illegal name would make it reject the whole batch."""
    return re.sub(r"\.{2,}|/{2,}|[^\w\-. /]", "_", name).strip("./")[:250]


def _flattened(value: object, prefix: str) -> dict[str, str]:
    """Turn nested settings into MLflow's flat parameters, whose names are the keys joined by dots."""
    if not isinstance(value, dict):
        text = value if isinstance(value, str) else canonical_json(value)
        return {metric_name(prefix): text[:_PARAM_CHARACTERS]}
    flat: dict[str, str] = {}
    for key, item in value.items():
        flat |= _flattened(item, f"{prefix}.{key}".lstrip("."))
    return flat


class _Experiment:
    """A study's MLflow experiment, which is created if the store lacks it, and restored if it was deleted."""

    def __init__(self, client: "MlflowClient", name: str, file: Path | None) -> None:
        self.client = client
        self.file = file
        experiment = client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        artifacts = (file.parent / database.ARTIFACTS / name).as_uri() if file else None
        self.experiment = experiment.experiment_id if experiment else client.create_experiment(name, artifacts)
        self.stored = [run for run in store.all_runs(client, self.experiment) if "attriflow.key" in run.data.tags]
        self.by_key = {run.data.tags["attriflow.key"]: run for run in self.stored}

    def _stored_run(self, tracked: TrackedRun) -> "Run | None":
        return self.by_key.get(tracked.key) or self.by_key.get(tracked.former_key)

    def sync(self, runs: list[TrackedRun], progress: Progress) -> list[str]:
        """Log these runs and their children, return their ids, and tag all other runs as not current."""
        every_run = [run for parent in runs for run in (parent, *parent.children)]
        kept = {run.info.run_id for run in map(self._stored_run, every_run) if run}
        for stored in self.stored:
            if stored.info.run_id not in kept:
                self._set_tags(stored, {"current": "false"})
        run_ids = []
        for done, tracked in enumerate(runs, 1):
            parent = self._sync_run(tracked, {})
            children = [self._sync_run(child, {"mlflow.parentRunId": parent.info.run_id}) for child in tracked.children]
            if children:
                self._set_tags(parent, {"attriflow.children": " ".join(child.info.run_id for child in children)})
            run_ids += [run.info.run_id for run in (parent, *children)]
            progress(done, len(runs))
        return run_ids

    def _set_tags(self, run: "Run", tags: dict[str, str]) -> None:
        for name, value in tags.items():
            if run.data.tags.get(name) != value:
                self.client.set_tag(run.info.run_id, name, value)

    def _sync_run(self, tracked: TrackedRun, tags: dict[str, str]) -> "Run":
        """Find or create a run in the store, log whatever it lacks, and tag it as current."""
        last_job = tracked.jobs[-1].provenance
        identity = {"attriflow.key": tracked.key, "attriflow.format_version": str(FORMAT_VERSION)}
        tags = tags | identity | {"current": "false", "attriflow.version": last_job.attriflow}
        tags["mlflow.source.git.commit"] = last_job.commit or "unknown"
        run = self._stored_run(tracked) or self.client.create_run(
            self.experiment, int(1000 * last_job.started), tags, tracked.name
        )
        if "attriflow.synced" not in run.data.tags:
            self._log_values(run.info.run_id, tracked)
        has_files = self.file is None or database.has_artifacts(self.file, run.info.artifact_uri)
        if run.data.tags.get("attriflow.synced") != tracked.content or not has_files:
            self._log_artifacts(run, tracked)
            self.client.set_terminated(run.info.run_id, end_time=int(1000 * (last_job.started + last_job.seconds)))
        self._set_tags(run, identity | {"attriflow.synced": tracked.content, "current": "true"})
        return run

    def _log_values(self, run_id: str, tracked: TrackedRun) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

        metrics = [
            Metric(metric_name(name), value, int(1000 * time), step) for name, value, step, time in tracked.points
        ]
        params = [Param(*pair) for pair in _flattened(tracked.params, "").items()]
        self.client.log_batch(run_id, metrics, params, [RunTag(*pair) for pair in _flattened(tracked.tags, "").items()])
        inputs = [
            DatasetInput(
                Dataset(job.key, job.provenance.digest, "local", json.dumps({"uri": job.folder.as_posix()})),
                [InputTag("mlflow.data.context", job.provenance.split)],
            )
            for job in tracked.splits
        ]
        if inputs:
            self.client.log_inputs(run_id, inputs)

    def _log_artifacts(self, run: "Run", tracked: TrackedRun) -> None:
        run_id = run.info.run_id
        local_folder = database.artifact_folder(self.file, run.info.artifact_uri) if self.file else None
        for job in tracked.jobs:
            if _is_too_large(job):
                self.client.log_artifact(run_id, str(job.folder / PROVENANCE_FILE), f"jobs/{job.key}")
            elif local_folder and job.provenance.stage == "explain":
                shutil.copytree(
                    job.folder, local_folder / "jobs" / job.key, copy_function=_link_or_copy, dirs_exist_ok=True
                )
            else:
                self.client.log_artifacts(run_id, str(job.folder), f"jobs/{job.key}")
        with tempfile.TemporaryDirectory() as scratch:
            write_json(Path(scratch, "run.json"), tracked.state)
            for name, content in tracked.files.items():
                if isinstance(content, bytes):
                    Path(scratch, name).write_bytes(content)
                elif content.is_dir():
                    shutil.copytree(content, Path(scratch, name))
                else:
                    shutil.copyfile(content, Path(scratch, name))
            self.client.log_artifacts(run_id, scratch)


def _link_or_copy(source: str, target: str) -> None:
    """Put the file `source` into MLflow's artifacts: a large file as a read-only hard link if possible, else a copy.

    A link takes no room, and keeps its content when the study deletes or replaces its own file.
    """
    Path(target).unlink(missing_ok=True)  # Writing into an earlier link would change both files.
    if Path(source).stat().st_size > _LARGEST_COPY_BYTES:
        with suppress(OSError):  # The store may lie on another disk.
            Path(target).hardlink_to(source)
            Path(target).chmod(Path(target).stat().st_mode & ~0o222)
    if not Path(target).exists():
        shutil.copyfile(source, target)


def _is_too_large(job: FinishedJob) -> bool:
    """Whether `job` holds a data split that is too large to copy into MLflow. Only its provenance is then stored.

    A rerun draws such a split again, and checks it against the hashes in that provenance.
    """
    size = sum((job.folder / name).stat().st_size for name in job.provenance.outputs)
    return job.provenance.stage == "prepare" and size > _LARGEST_SPLIT_BYTES
