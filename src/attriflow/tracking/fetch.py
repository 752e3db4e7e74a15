"""Fetching a tracked run's files from the store."""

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
    """A run's `run.json`."""

    config: Spec
    plugins: dict[str, str]
    """The text of each plug-in, by its path."""
    plugin_modules: dict[str, dict[str, str]] = {}
    """For each plug-in: the text of the user's modules that it imports, by their paths from its folder."""


@dataclass
class Tracked:
    """What the store has of one run."""

    state: RunState
    jobs: dict[str, Path]
    """The folder of each tracked job, by key."""
    methods: dict[str, Path]
    """The artifacts of each method's run."""
    companions: dict[str, Path] = field(default_factory=dict)
    """The explanations of the other methods that shared the run's evaluation jobs, by key."""

    def record(self, key: str) -> Provenance:
        return read_provenance(self.jobs[key])


def fetch(uri: str, run_id: str, folder: Path) -> Tracked:
    try:
        return _Fetcher(uri, folder).fetch(run_id)
    except AttriflowError:
        raise
    except Exception as error:
        raise AttriflowError(
            f"Cannot fetch the run '{run_id}' from {without_password(uri)} ({first_line(error)}). "
            "Copy its id from the MLflow UI."
        ) from None


def evaluations(method: Path) -> dict[str, Provenance]:
    """The records of the jobs that scored a method, from its artifacts."""
    return {key: Provenance(**record) for key, record in read_json(method / "evaluation.json").items()}


class _Fetcher:
    def __init__(self, uri: str, folder: Path) -> None:
        self.client, self.file, self.folder = store.client(uri), database.file_of(uri), folder

    def fetch(self, run_id: str) -> Tracked:
        run = self.client.get_run(run_id)
        if not {"model", "method"} & run.data.params.keys():
            raise AttriflowError(
                f"The run '{run_id}' is not a model's or a method's. Choose one named like data/model/seed-0."
            )
        if "attriflow.synced" not in run.data.tags:
            raise AttriflowError(f"The run '{run_id}' was not tracked to its end. Run its study again.")
        require_known_format(int(run.data.tags["attriflow.format_version"]), f"The run '{run_id}'")
        parent = self.client.get_run(run.data.tags.get("mlflow.parentRunId", run_id))
        model, children = self._download(parent, "model"), self._children(parent)
        if "method" in run.data.params:
            return self._one_method(run, model, children)
        state = RunState(**read_json(model / "run.json"))
        wanted = {choice["name"] or choice["method"] for choice in state.config["methods"]}
        methods: dict[str, Path] = {}
        for child in children:
            if (name := child.data.params["method"]) in wanted - methods.keys():
                methods[name] = self._download(child, f"methods/{name}")
        return Tracked(state, _jobs_in(model, *methods.values()), methods)

    def _children(self, parent: "Run") -> list["Run"]:
        """A method that was edited has several runs. Those of the parent's last sync come first, then the newest."""
        found = self.client.search_runs(
            [parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'"
        )
        last = parent.data.tags.get("attriflow.children", "").split()
        whole = [run for run in found if "attriflow.synced" in run.data.tags]
        return sorted(whole, key=lambda run: (run.info.run_id not in last, -run.info.start_time))

    def _one_method(self, run: "Run", model: Path, children: list["Run"]) -> Tracked:
        """Methods that are scored together share batches, which shows in the last digits. So the others come too."""
        name = run.data.params["method"]
        own = self._download(run, f"methods/{name}")
        tracked = Tracked(RunState(**read_json(own / "run.json")), _jobs_in(model, own), {name: own})
        together: dict[str, dict[str, str]] = {}
        for record in evaluations(own).values():
            for key, digest in record.inputs.items():
                if key.startswith("runs/") and key.split("/")[4] == "explain":
                    together.setdefault(key.split("/")[5], {})[key] = digest
        choices = []
        for method in [method for method in together if method not in CONTROLS]:
            if folder := own if method == name else self._companion(method, together[method], children):
                choices += read_json(folder / "run.json")["config"]["methods"]
                tracked.companions |= {key: folder / "jobs" / key for key in together[method] if method != name}
        tracked.state.config["methods"] = choices or tracked.state.config["methods"]
        return tracked

    def _companion(self, method: str, digests: dict[str, str], children: list["Run"]) -> Path | None:
        """The artifacts of the run with just these explanations. None if someone has deleted it."""
        for child in children:
            if child.data.params["method"] == method:
                folder = self._download(child, f"companions/{child.info.run_id}")
                records = {key: find_provenance(folder / "jobs" / key) for key in digests}
                if {key: record and record.digest for key, record in records.items()} == digests:
                    return folder
                shutil.rmtree(folder)
        return None

    def _download(self, run: "Run", name: str) -> Path:
        # A store in a read-only archive still has the addresses from before it moved.
        if not (beside := self.file and database.artifacts_of(self.file, run.info.artifact_uri)):
            (self.folder / name).mkdir(parents=True)
            self.client.download_artifacts(run.info.run_id, "", str(self.folder / name))
        elif beside.is_dir():
            shutil.copytree(beside, self.folder / name, copy_function=shutil.copyfile)
        else:
            raise AttriflowError(
                f"The run's files are not in {beside}. Copy {database.ARTIFACTS} along with the store."
            )
        return self.folder / name


def _jobs_in(*runs: Path) -> dict[str, Path]:
    records = [(run, path) for run in runs for path in sorted(run.glob(f"jobs/**/{PROVENANCE_FILE}"))]
    return {path.parent.relative_to(run / "jobs").as_posix(): path.parent for run, path in records}
