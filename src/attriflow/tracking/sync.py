"""Copying finished jobs into MLflow, so that doing it twice adds nothing.

An MLflow run's tag `attriflow.key` identifies it, and `attriflow.synced` is a hash of its artifacts. The tag `current`
is false once the study has newer results. `attriflow.synced` and `current=true` are written last, so an interrupted
copy leaves no incomplete or superseded run that looks current.
"""

import json
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.cache.provenance import FORMAT_VERSION
from attriflow.errors import AttriflowError, first_line
from attriflow.study.config.store_address import SQLITE, tracking_uri, without_password
from attriflow.study.plan.stage_settings import TrackSettings
from attriflow.tracking import database, store
from attriflow.tracking.artifacts import is_too_large, log_artifacts
from attriflow.tracking.logged_models import LoggedModels
from attriflow.tracking.runs import MetricPoint, TrackedRun, flattened, metric_name, run_name, tracked_runs

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Dataset, Run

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
        self.models = LoggedModels(client, self.experiment, file)
        self.datasets: dict[str, Dataset] = {}
        """The MLflow data set of each split that has been synced so far, by the key of the split's job."""

    def _stored_run(self, tracked: TrackedRun) -> "Run | None":
        return self.by_key.get(tracked.key) or self.by_key.get(tracked.former_key)

    def sync(self, runs: list[TrackedRun], progress: Progress) -> list[str]:
        """Log these runs and their children, return their ids, and mark all other runs as replaced."""
        every_run = [run for parent in runs for run in (parent, *parent.children)]
        kept = {run.info.run_id for run in map(self._stored_run, every_run) if run}
        self.models.mark_replaced(kept)
        for stored in self.stored:
            if stored.info.run_id not in kept:
                self._set_tags(stored, {"current": "false"})
            self._rename(stored, is_replaced=stored.info.run_id not in kept)
        run_ids = []
        for done, tracked in enumerate(runs, 1):
            parent = self._sync_run(tracked, {})
            children = [self._sync_run(child, {"mlflow.parentRunId": parent.info.run_id}) for child in tracked.children]
            if children:
                self._set_tags(parent, {"attriflow.children": " ".join(child.info.run_id for child in children)})
            run_ids += [run.info.run_id for run in (parent, *children)]
            progress(done, len(runs))
        if self.file:
            database.update_datasets(self.file, self.experiment, self.datasets.values())
        return run_ids

    def _set_tags(self, run: "Run", tags: dict[str, str]) -> None:
        for name, value in tags.items():
            if run.data.tags.get(name) != value:
                self.client.set_tag(run.info.run_id, name, value)

    def _rename(self, run: "Run", is_replaced: bool) -> None:
        """Let a stored run's name say whether it is replaced. The rest of a name that the user has chosen stays."""
        mark = f"(replaced {run.info.run_id[:6]}) "  # It goes first, since MLflow's tables cut long names.
        name = run.info.run_name.removeprefix(mark)
        if name == run.data.params.get("method") and "seed" in run.data.params:
            name = run_name(run.data.params)  # Earlier releases named a method's run after the method alone.
        if is_replaced:
            name = mark + name
        if name != run.info.run_name:
            self.client.update_run(run.info.run_id, name=name)

    def _sync_run(self, tracked: TrackedRun, tags: dict[str, str]) -> "Run":
        """Find or create a run in the store, log whatever it lacks, and tag it as current."""
        last_job = tracked.jobs[-1].provenance
        identity = {"attriflow.key": tracked.key, "attriflow.format_version": str(FORMAT_VERSION)}
        tags = tags | identity | {"current": "false", "attriflow.version": last_job.attriflow}
        tags["mlflow.source.git.commit"] = last_job.commit or "unknown"
        run = self._stored_run(tracked) or self.client.create_run(
            self.experiment, int(1000 * tracked.started), tags, tracked.name
        )
        run_id, artifact_uri = run.info.run_id, run.info.artifact_uri
        self.datasets |= {job.key: _dataset(job, run_id) for job in tracked.splits if job.key not in self.datasets}
        if "attriflow.synced" not in run.data.tags:
            self._log_values(run, tracked)
        elif run.data.tags["attriflow.synced"] != tracked.content:
            self._log_newer_values(run, tracked)
        if run.data.tags.get("attriflow.synced") != tracked.content or not database.has_artifacts(
            self.file, artifact_uri
        ):
            log_artifacts(self.client, run_id, database.artifact_folder(self.file, artifact_uri), tracked)
            self.client.set_terminated(run_id, end_time=run.info.start_time + round(1000 * tracked.seconds))
        model_tags = self.models.sync(run, tracked, tracked.trained) if tracked.trained else {}
        self._set_tags(run, identity | model_tags | {"attriflow.synced": tracked.content, "current": "true"})
        return run

    def _log_values(self, run: "Run", tracked: TrackedRun) -> None:
        """Log a new run's metrics, params, tags and data sets."""
        from mlflow.entities import DatasetInput, InputTag

        self._log_batch(run, tracked.points, tracked.flat_params, flattened(tracked.tags))
        inputs = [
            DatasetInput(self.datasets[job.key], [InputTag("mlflow.data.context", job.provenance.split)])
            for job in tracked.splits
        ]
        if inputs:
            self.client.log_inputs(run.info.run_id, inputs)

    def _log_newer_values(self, run: "Run", tracked: TrackedRun) -> None:
        """Add what earlier releases did not log to one of their runs: the study's means, and a plug-in's defaults."""
        points = [point for point in tracked.points if metric_name(point.name) not in run.data.metrics]
        params = tracked.flat_params
        options = {name: params[name] for name in params if name.startswith(("options.", "metrics."))}
        self._log_batch(run, points, options, {})

    def _log_batch(self, run: "Run", points: list[MetricPoint], params: dict[str, str], tags: dict[str, str]) -> None:
        """Log these values. A param that the run has is left out, since MLflow refuses to change one."""
        from mlflow.entities import Metric, Param, RunTag

        self.client.log_batch(
            run.info.run_id,
            [Metric(metric_name(name), value, int(1000 * time), step) for name, value, step, time in points],
            [Param(name, value) for name, value in params.items() if name not in run.data.params],
            [RunTag(name, value) for name, value in tags.items()],
        )


def _dataset(split: FinishedJob, run_id: str) -> "Dataset":
    """The MLflow data set of a split that is among the artifacts of the run `run_id`.

    A `runs:/` address works from any folder, and after the store has moved. A split that is too large for the store is
    named by its place in the study's folder.
    """
    from mlflow.entities import Dataset

    uri = str(split.folder.resolve()) if is_too_large(split) else f"runs:/{run_id}/jobs/{split.key}"
    facts = split.read("split.json")
    profile = json.dumps({"num_rows": facts["examples"], "labels": facts["labels"]})
    return Dataset(split.key, split.digest, "local", json.dumps({"uri": f"{uri}/examples"}), profile=profile)
