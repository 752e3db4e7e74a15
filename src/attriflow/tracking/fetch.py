"""Downloading a tracked run's files from the MLflow store, for `attriflow rerun`."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from attriflow.cache.provenance import (
    PROVENANCE_FILE,
    Provenance,
    Spec,
    find_provenance,
    read_provenance,
    require_known_format,
)
from attriflow.errors import AttriflowError, first_line
from attriflow.files import read_json
from attriflow.methods.registry import CONTROLS
from attriflow.study.config.store_address import without_password
from attriflow.tracking import database, store

if TYPE_CHECKING:
    from mlflow.entities import Run


class RunState(BaseModel):
    """The content of an MLflow run's `run.json`: a config for that run alone, and the source code of its plug-ins."""

    config: Spec
    plugins: dict[str, str]
    """The source code of each plug-in, by the plug-in's path."""
    plugin_modules: dict[str, dict[str, str]] = {}
    """The source code of the user's modules that plug-ins import, as {plug-in's path: {module's path: code}}.

    A module's path is relative to its plug-in's folder.
    """


@dataclass
class FetchedRun:
    """The downloaded files of one MLflow run: a model's run with its methods, or a single method's run."""

    state: RunState
    jobs: dict[str, Path]
    """The folder of each downloaded job, by the job's path within a study, such as `runs/sst2/gpt2/seed-0/predict`."""
    methods: dict[str, Path]
    """The folder with the artifacts of each method's run, by the method's name."""
    companions: dict[str, Path] = field(default_factory=dict)
    """For a single method's run: the explain jobs of the other methods that shared its evaluation batches.

    They are given as in `jobs`. A rerun needs them to get the last digits of the metric values right.
    """

    def record(self, key: str) -> Provenance:
        """The provenance record of the downloaded job with this key."""
        return read_provenance(self.jobs[key])


def fetch(uri: str, run_id: str, folder: Path) -> FetchedRun:
    """Download a model's or a method's run into `folder`, with all else that a rerun of it needs from the store."""
    try:
        return _Fetcher(uri, folder).fetch(run_id)
    except AttriflowError:
        raise
    except Exception as error:
        raise AttriflowError(
            f"Cannot fetch the run '{run_id}' from {without_password(uri)} ({first_line(error)}). "
            "Copy its id from the MLflow UI."
        ) from None


def evaluation_records(method_folder: Path) -> dict[str, Provenance]:
    """The provenance of the evaluate jobs that scored a method, by job, from the artifacts of its MLflow run."""
    return {key: Provenance(**record) for key, record in read_json(method_folder / "evaluation.json").items()}


class _Fetcher:
    """Downloads runs from one MLflow store into one folder."""

    def __init__(self, uri: str, folder: Path) -> None:
        self.client = store.client(uri)
        self.file = database.sqlite_path(uri)
        self.folder = folder

    def fetch(self, run_id: str) -> FetchedRun:
        run = self.client.get_run(run_id)
        if not {"model", "method"} & run.data.params.keys():
            raise AttriflowError(
                f"The run '{run_id}' is not a model's or a method's. Choose one named like data/model/seed-0."
            )
        if "attriflow.synced" not in run.data.tags:
            raise AttriflowError(f"The run '{run_id}' was not tracked to its end. Run its study again.")
        require_known_format(int(run.data.tags["attriflow.format_version"]), f"The run '{run_id}'")
        parent = self.client.get_run(run.data.tags.get("mlflow.parentRunId", run_id))
        model_folder = self._download(parent, "model")
        children = self._children(parent)
        if "method" in run.data.params:
            return self._fetch_method(run, model_folder, children)
        state = RunState(**read_json(model_folder / "run.json"))
        method_names = {choice["name"] or choice["method"] for choice in state.config["methods"]}
        methods: dict[str, Path] = {}
        for child in children:
            if (name := child.data.params["method"]) in method_names - methods.keys():
                methods[name] = self._download(child, f"methods/{name}")
        return FetchedRun(state, _job_folders(model_folder, *methods.values()), methods)

    def _children(self, parent: "Run") -> list["Run"]:
        """The completely logged MLflow runs of the methods below a model's run `parent`.

        Those that the study logged or confirmed last come first, and then the others, newest first. The order matters
        because a method that was edited has several runs.
        """
        children = store.all_runs(
            self.client, parent.info.experiment_id, f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
        )
        last_synced = parent.data.tags.get("attriflow.children", "").split()
        complete = [run for run in children if "attriflow.synced" in run.data.tags]
        return sorted(complete, key=lambda run: (run.info.run_id not in last_synced, -run.info.start_time))

    def _fetch_method(self, run: "Run", model_folder: Path, children: list["Run"]) -> FetchedRun:
        """Download one method's MLflow run, and the explanations of the methods that were evaluated together with it.

        Such methods share batches, so each affects the last digits of the others' metric values.
        """
        name = run.data.params["method"]
        method_folder = self._download(run, f"methods/{name}")
        state = RunState(**read_json(method_folder / "run.json"))
        tracked = FetchedRun(state, _job_folders(model_folder, method_folder), {name: method_folder})
        choices = []
        for method, digests in _explain_jobs_scored_together(method_folder).items():
            if method in CONTROLS:
                continue
            folder = method_folder if method == name else self._fetch_companion(method, digests, children)
            if folder is None:
                continue
            choices += read_json(folder / "run.json")["config"]["methods"]
            if method != name:
                tracked.companions |= {key: folder / "jobs" / key for key in digests}
        if choices:
            state.config["methods"] = choices
        return tracked

    def _fetch_companion(self, method: str, digests: dict[str, str], children: list["Run"]) -> Path | None:
        """Download the MLflow run of `method` whose explain jobs have the output hashes `digests`.

        Returns the folder of its artifacts, or None if that run was deleted.
        """
        for child in children:
            if child.data.params["method"] == method:
                folder = self._download(child, f"companions/{child.info.run_id}")
                records = {key: find_provenance(folder / "jobs" / key) for key in digests}
                if {key: record and record.digest for key, record in records.items()} == digests:
                    return folder
                shutil.rmtree(folder)
        return None

    def _download(self, run: "Run", name: str) -> Path:
        """Copy a run's artifacts into the subfolder `name`, and return that folder."""
        # Local artifacts are copied directly, since a read-only store still has the addresses from before it moved.
        local_folder = database.artifact_folder(self.file, run.info.artifact_uri)
        if local_folder is None:
            (self.folder / name).mkdir(parents=True)
            self.client.download_artifacts(run.info.run_id, "", str(self.folder / name))
        elif local_folder.is_dir():
            shutil.copytree(local_folder, self.folder / name, copy_function=shutil.copyfile)
        else:
            raise AttriflowError(
                f"The run's files are not in {local_folder}. Copy {database.ARTIFACTS} along with the store."
            )
        return self.folder / name


def _explain_jobs_scored_together(method_folder: Path) -> dict[str, dict[str, str]]:
    """The explain jobs of all methods that were evaluated together with this one, itself included.

    The result is {method: {job's path within the study: hash of its output}}.
    """
    by_method: dict[str, dict[str, str]] = {}
    for record in evaluation_records(method_folder).values():
        for key, digest in record.inputs.items():
            parts = key.split("/")  # runs/DATASET/MODEL/SEED/explain/METHOD/...
            if key.startswith("runs/") and parts[4] == "explain":
                by_method.setdefault(parts[5], {})[key] = digest
    return by_method


def _job_folders(*run_folders: Path) -> dict[str, Path]:
    """The folder of each job among these MLflow runs' downloaded artifacts, by the job's path within a study."""
    folders = {}
    for run_folder in run_folders:
        for record in sorted(run_folder.glob(f"jobs/**/{PROVENANCE_FILE}")):
            folders[record.parent.relative_to(run_folder / "jobs").as_posix()] = record.parent
    return folders
