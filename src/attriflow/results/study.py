"""A finished study's results as data frames. Nothing here imports torch."""

import warnings
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import (
    PROVENANCE_FILE,
    Provenance,
    read_provenance,
    require_known_format,
    verified_provenance,
)
from attriflow.errors import AttriflowError, AttriflowWarning, require_type, suggest
from attriflow.report.exports import read_csv
from attriflow.results.origins import ORIGINS, Origins, damaged
from attriflow.results.unpacking import CRATE, RECORDED, check_hashes, unpack
from attriflow.stages.result_files import read_attributions
from attriflow.study.plan.jobs import OUT_OF_DATE

TEXTS = "texts.parquet"
_PLACE = ("dataset", "model", "seed", "method")
_OWN = ("target", "output", "rest", "residual", "words", "fields", "spans", "scores", "response")
_COLUMNS = [*_PLACE, "variant", "example_id", "text", "label", "predicted", *_OWN, "explanation"]


def load_study(folder: str | Path) -> "StoredStudy":
    """Open a study's folder, such as `results/default`, one in its `earlier/`, or an archive. It is only read."""
    require_type("folder", folder, str | PathLike, "the path of one study or archive")
    root = Path(folder).expanduser()
    if not root.exists():
        raise AttriflowError(f"{root} does not exist. Name a study's folder below results/, or its archive.")
    if root.is_file():
        scratch = TemporaryDirectory(prefix="attriflow-")
        unpack(root, Path(scratch.name))
        return KeptStudy(Path(scratch.name, RECORDED), str(root), scratch)
    if (root / CRATE).is_file():
        check_hashes(root, str(root), only=RECORDED)  # The reader may have edited the config beside it.
        return KeptStudy(root / RECORDED, str(root))
    if (root / ORIGINS).is_file():
        return KeptStudy(root, str(root))
    if not (root / "aggregate" / PROVENANCE_FILE).is_file():
        raise AttriflowError(
            f"{root} holds no finished study. Name its folder below results/ or its archive, or run it to its end."
        )
    require_known_format(read_provenance(root / "aggregate").format_version, str(root))
    if (root / OUT_OF_DATE).exists():
        message = f"{root} was started again and has not finished, so these are an earlier run's results."
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return StoredStudy(root, verified_provenance(root / "aggregate"))


def earlier_folder(root: Path, tables: Provenance) -> Path:
    """Where a run keeps these tables before it replaces them."""
    made = datetime.fromtimestamp(tables.started, UTC)
    return root / "earlier" / f"{made:%Y-%m-%d-%H%M%S}-{tables.digest[:4]}"


class StoredStudy:
    """Public: `metrics`, `summary`, `table` and `explanations`. Build one with `load_study`."""

    def __init__(self, root: Path, record: Provenance) -> None:
        self._root, self._record, self._place = root, record, str(root)
        self._files = record.published

    @cached_property
    def _origins(self) -> Origins:
        # Once a run has started again, its jobs' folders no longer say what these tables were made from.
        if (self._root / OUT_OF_DATE).exists() and (kept := earlier_folder(self._root, self._record)).exists():
            return Origins.read(kept, str(kept))
        return Origins.of_study(self._root, self._record)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row for each example, method and metric."""
        return pd.read_parquet(self._current() / "metrics.parquet")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Means with their intervals."""
        return self.table("summary")

    def table(self, name: str) -> pd.DataFrame:
        """One of the CSV files, such as `verdicts` or `flags`."""
        known = [file.removesuffix(".csv") for file in self._files if file.endswith(".csv")]
        if name.removesuffix(".csv") not in known:
            raise AttriflowError(f"{self._place} has no table '{name}'. {suggest(name, known)}")
        return read_csv(self._current() / f"{name.removesuffix('.csv')}.csv")

    def explanations(
        self,
        *,
        dataset: str | None = None,
        model: str | None = None,
        method: str | None = None,
        seed: int | None = None,
        variant: str | None = "main",
    ) -> pd.DataFrame:
        """One row an explanation, with its text, label and seed. `variant=None` gives all variants."""
        jobs = self._explain_jobs()
        for name, wanted in zip(_PLACE, (dataset, model, seed, method), strict=True):
            known = {getattr(record, name) for record in jobs.values()}
            if wanted is not None and wanted not in known:
                there = suggest(str(wanted), map(str, known))
                raise AttriflowError(f"{self._place} has no explanations for the {name} {wanted!r}. {there}")
            jobs = {key: record for key, record in jobs.items() if wanted in (None, getattr(record, name))}
        rows = []
        for name in dict.fromkeys(record.dataset for record in jobs.values()):
            texts = self._texts(name)
            for job in (self._as_aggregated(key) for key, record in jobs.items() if record.dataset == name):
                rows += _rows(job, texts)
        frame = pd.DataFrame(rows, columns=_COLUMNS)
        if variant is None or frame.empty:
            return frame
        if variant not in (known := set(frame["variant"])):
            raise AttriflowError(f"These explanations have no variant '{variant}'. {suggest(variant, known)}")
        return frame[frame["variant"] == variant].reset_index(drop=True)

    def _explain_jobs(self) -> dict[str, Provenance]:
        return {
            key: read_provenance(self._root / key) for key in self._record.inputs if "explain" in key.split("/")[4:5]
        }

    def _texts(self, dataset: str) -> dict[str, str | None]:
        return {record.id: record.text for record in self._as_aggregated(f"data/{dataset}/test").examples()}

    def _current(self) -> Path:
        if read_provenance(self._root / "aggregate").digest != self._record.digest:
            raise AttriflowError(f"{self._root} has new results since it was opened. Call load_study again.")
        return self._root

    def _as_aggregated(self, key: str) -> FinishedJob:
        job = FinishedJob.checked(self._current(), self._root / key)
        if job.provenance.digest != self._record.inputs.get(key):
            raise AttriflowError(f"{job.folder} is newer than the study's tables. Run the study to its end.")
        return job


class KeptStudy(StoredStudy):
    """Results without their jobs' folders: an earlier run's, or an archive's."""

    def __init__(self, root: Path, place: str, scratch: TemporaryDirectory[str] | None = None) -> None:
        self._origins = Origins.read(root, place)
        super().__init__(root, self._origins.jobs["aggregate"])
        self._place, self._files = place, self._origins.files
        self._scratch = scratch  # An archive stays unpacked for as long as this is in use.

    def _explain_jobs(self) -> dict[str, Provenance]:
        if TEXTS not in self._files:
            raise AttriflowError(
                f"{self._place} holds numbers, but no explanations. An archive has them if exported --with-texts."
            )
        return {key: record for key, record in self._origins.jobs.items() if record.stage == "explain"}

    def _texts(self, dataset: str) -> dict[str, str | None]:
        rows = pd.read_parquet(self._root / TEXTS, filters=[("dataset", "=", dataset), ("split", "=", "test")])
        return dict(zip(rows["id"], rows["text"].replace({float("nan"): None}), strict=True))

    def _current(self) -> Path:
        return self._root

    def _as_aggregated(self, key: str) -> FinishedJob:
        if not (folder := self._root / key).resolve().is_relative_to(self._root.resolve()) or not folder.is_dir():
            raise damaged(self._place, f"it lacks {key!r}")
        return FinishedJob(key, folder, self._origins.jobs[key])


def _rows(job: FinishedJob, texts: dict[str, str | None]) -> list[tuple[object, ...]]:
    place = [getattr(job.provenance, name) for name in _PLACE]
    classes = pd.read_parquet(job.folder / "values.parquet").groupby("example_id")[["label", "predicted"]].first()
    return [
        (*place, variant, name, texts[name], *classes.loc[name], *(getattr(found, key) for key in _OWN), found)
        for name, rows in read_attributions(job.folder)
        for variant, _, found in rows
    ]
