"""Storing each trained model as an MLflow "logged model", without loading it. `pyfunc.py` loads it again.

A logged model belongs to the MLflow run that trained it, and its tag `current` follows that run's.
"""

import tempfile
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from attriflow import __version__
from attriflow.cache.finished import FinishedJob
from attriflow.files import write_json
from attriflow.tracking import database, store
from attriflow.tracking.artifacts import copy_file
from attriflow.tracking.model_description import DESCRIPTION_FILE, WEIGHTS_FOLDER
from attriflow.tracking.runs import TrackedRun, TrainedModel

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel, Run

_LOADER_MODULE = "attriflow.tracking.pyfunc"
_DESCRIPTION_TAG = "mlflow.note.content"
_REPLACED = "**Replaced.** The study has since trained this model again, or left it out."
_PINNED_PACKAGES = ("torch", "transformers", "tokenizers", "peft", "timm", "torchvision", "pillow")
"""The libraries whose versions can change a prediction. attriflow's own requirements bring all others."""


class LoggedModels:
    """The logged models that attriflow has put into one MLflow experiment."""

    def __init__(self, client: "MlflowClient", experiment_id: str, file: Path | None) -> None:
        """`file` is the database of an SQLite store, and None for any other store."""
        from mlflow.exceptions import MlflowException

        self._client, self._experiment_id, self._file = client, experiment_id, file
        self._is_supported = True
        try:
            models: list[LoggedModel] = list(store.all_pages(partial(client.search_logged_models, [experiment_id])))
        except MlflowException as error:
            if error.error_code != "ENDPOINT_NOT_FOUND":
                raise
            models, self._is_supported = [], False  # A server from before MLflow 3 still takes the runs.
        self._by_run = {model.source_run_id: model for model in models if "attriflow.key" in model.tags}

    def mark_replaced(self, current_run_ids: Collection[str]) -> None:
        """Tag each logged model as not current, unless one of these MLflow runs trained it."""
        for run_id, model in self._by_run.items():
            if run_id not in current_run_ids and model.tags.get("current") != "false":
                # MLflow's page of a model shows its description, and none of its tags. A user's description stays.
                description = model.tags.get(_DESCRIPTION_TAG, _REPLACED)
                self._client.set_logged_model_tags(model.model_id, {"current": "false", _DESCRIPTION_TAG: description})

    def sync(self, run: "Run", tracked: TrackedRun, trained: TrainedModel) -> dict[str, str]:
        """Find or create the logged model of a run whose artifacts are stored. Returns the tags that the run needs."""
        if not self._is_supported:
            return {}
        model = self._by_run.get(run.info.run_id) or self._client.create_logged_model(
            self._experiment_id,
            name=tracked.name.replace("/", "--").replace(".", "_"),  # MLflow allows neither sign.
            source_run_id=run.info.run_id,
            tags={"attriflow.key": tracked.key, "current": "false"},
            params=tracked.flat_params,
            model_type="classifier",
        )
        has_files = database.has_artifacts(self._file, model.artifact_location, "MLmodel")
        if model.tags.get("attriflow.synced") != tracked.content or not has_files:
            self._log_files(model, run, trained)
        if "attriflow.synced" not in model.tags:
            self._link_to_run(model, tracked)
            self._client.finalize_logged_model(model.model_id, "READY")
        if model.tags.get(_DESCRIPTION_TAG) == _REPLACED:
            self._client.delete_logged_model_tag(model.model_id, _DESCRIPTION_TAG)
        tags = {"attriflow.synced": tracked.content, "current": "true"}
        if not tags.items() <= model.tags.items():
            self._client.set_logged_model_tags(model.model_id, tags)
        return {database.MODEL_TAG: model.model_id}

    def _log_files(self, model: "LoggedModel", run: "Run", trained: TrainedModel) -> None:
        """Store the trained weights, and the small files that say how to load them."""
        from mlflow.models import Model
        from mlflow.pyfunc import save_model

        job = trained.job
        local_folder = database.artifact_folder(self._file, model.artifact_location)
        run_folder = database.artifact_folder(self._file, run.info.artifact_uri)
        for name in job.provenance.outputs:
            place = Path(WEIGHTS_FOLDER, name)
            if local_folder and run_folder:
                copy_file(run_folder / "jobs" / job.key / name, local_folder / place, may_link=True)
            elif "attriflow.synced" not in model.tags:
                self._client.log_model_artifact(model.model_id, str(job.folder / name), place.parent.as_posix())
        with tempfile.TemporaryDirectory() as scratch:
            save_model(
                scratch,
                loader_module=_LOADER_MODULE,
                mlflow_model=Model(model.artifact_location, model.source_run_id, model_id=model.model_id),
                pip_requirements=_requirements(job),
                model_config={"base": None, "device": None, "trust_remote_code": False},
            )
            write_json(Path(scratch, DESCRIPTION_FILE), trained.description.stored_in(local_folder).model_dump())
            self._client.log_model_artifacts(model.model_id, scratch)

    def _link_to_run(self, model: "LoggedModel", tracked: TrackedRun) -> None:
        """Make the model an output of its run, and give it the run's accuracy after training."""
        from mlflow.entities import LoggedModelOutput, Metric

        run_id = model.source_run_id
        outputs = self._client.get_run(run_id).outputs
        if not outputs or model.model_id not in [output.model_id for output in outputs.model_outputs]:
            self._client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
        name, value, step, time = next(point for point in tracked.points if point.name == "accuracy_after")
        self._client.log_batch(run_id, [Metric(name, value, int(1000 * time), step, model_id=model.model_id)])


def _requirements(trained: FinishedJob) -> list[str]:
    """What pip must install to load the model: attriflow, and the libraries at the versions that trained it."""
    versions = trained.provenance.packages
    # A local version, such as torch's `+cpu`, names a build that pip does not find.
    pins = [f"{name}=={Version(versions[name]).public}" for name in _PINNED_PACKAGES if name in versions]
    return [f"attriflow=={__version__}", *pins]
