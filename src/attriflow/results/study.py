"""A finished study's results as data frames. Nothing here imports torch."""

import warnings
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow.parquet as pq

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import (
    PROVENANCE_FILE,
    Provenance,
    read_provenance,
    require_known_format,
    verified_provenance,
)
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import Parts
from attriflow.errors import AttriflowError, AttriflowWarning, require_type, suggest
from attriflow.evaluation.explanation_table import COLUMNS, explanation_row, with_marks, with_metrics
from attriflow.report.csv_files import read_csv
from attriflow.results.origins import ORIGINS, Origins, damaged
from attriflow.results.unpacking import CRATE, RECORDED, check_hashes, unpack
from attriflow.stages.common.result_files import read_attributions, read_rationales
from attriflow.study.plan.study_plan import OUT_OF_DATE

TEXTS = "texts.parquet"
"""The file in an archive that holds the data sets' texts, if it was exported with them."""
_COORDINATES = ("dataset", "model", "seed", "method")


def load_study(folder: str | Path) -> "StoredStudy":
    """Open the results of a finished study. Nothing is written to them, and no config or model is loaded.

    Args:
        folder: A study's folder, such as `results/default`; a folder in that study's `earlier/`; or an archive that
            `attriflow export` wrote, zipped or unpacked.

    Returns:
        The study, whose `metrics`, `summary`, `table()` and `explanations()` give data frames.

    Raises:
        AttriflowError: The path holds no finished study, or a result file was altered.

    Example:
        >>> study = attriflow.load_study("results/default")
        >>> study.summary.query("`class` == 'all'")[["model", "method", "metric", "mean", "ci_low", "ci_high"]]
    """
    require_type("folder", folder, str | PathLike, "the path of one study or archive")
    root = Path(folder).expanduser()
    if not root.exists():
        raise AttriflowError(f"{root} does not exist. Name a study's folder below results/, or its archive.")
    if root.is_file():
        scratch = TemporaryDirectory(prefix="attriflow-")
        unpack(root, Path(scratch.name))
        return _StudyWithoutJobs(Path(scratch.name, RECORDED), str(root), scratch)
    if (root / CRATE).is_file():
        check_hashes(root, str(root), only=RECORDED)  # The reader may have edited the config beside it.
        return _StudyWithoutJobs(root / RECORDED, str(root))
    if (root / ORIGINS).is_file():
        return _StudyWithoutJobs(root, str(root))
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
    """The folder below `root/earlier/` that keeps a study's tables once a later run replaces them.

    It is named after `tables`, the provenance of the job that made them.
    """
    started = datetime.fromtimestamp(tables.started, UTC)
    return root / "earlier" / f"{started:%Y-%m-%d-%H%M%S}-{tables.digest[:4]}"


class StoredStudy:
    """The results of a finished study, as `load_study` returns them.

    The public members are `metrics`, `summary`, `verdicts`, `table` and `explanations`.
    """

    def __init__(self, root: Path, record: Provenance) -> None:
        """`root` is the folder with the tables, and `record` is the provenance of the job that wrote them."""
        self._root = root
        self._record = record
        self._place = str(root)  # What error messages call the study.
        self._files = record.published

    @cached_property
    def _origins(self) -> Origins:
        # Once a run has started again, its jobs' folders no longer say what these tables were made from.
        if (self._root / OUT_OF_DATE).exists() and (kept := earlier_folder(self._root, self._record)).exists():
            return Origins.read(kept, str(kept))
        return Origins.of_study(self._root, self._record)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every value of a metric: one row for each data set, model, seed, method, variant, example and metric.

        A variant is a named set of a method's options. The method as the config gives it is the variant `main`.

        Example:
            >>> study.metrics.query("method == 'omenn' and metric == 'comprehensiveness'")["value"]
        """
        return pd.read_parquet(self._tables_folder() / "metrics.parquet")

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The mean of each metric with its confidence interval, by data set, model, method, variant and class.

        A variant is a named set of a method's options, `main` by default. The class `all` covers every example.

        Example:
            >>> study.summary.query("`class` == 'all'")[["method", "metric", "mean", "ci_low", "ci_high"]]
        """
        return self.table("summary")

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Whether each method beats all the controls, such as random scores, by data set, model and metric.

        Example:
            >>> study.verdicts.query("verdict == 'beats'")
        """
        return self.table("verdicts")

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the study's CSV files.

        Args:
            name: The file's name, with or without `.csv`, such as `verdicts` or `flags`.

        Returns:
            The table as a data frame.

        Example:
            >>> study.table("verdicts").query("verdict == 'beats'")
        """
        known = [file.removesuffix(".csv") for file in self._files if file.endswith(".csv")]
        if name.removesuffix(".csv") not in known:
            raise AttriflowError(f"{self._place} has no table '{name}'. {suggest(name, known)}")
        return read_csv(self._tables_folder() / f"{name.removesuffix('.csv')}.csv")

    def explanations(
        self,
        *,
        dataset: str | None = None,
        model: str | None = None,
        method: str | None = None,
        seed: int | None = None,
        variant: str | None = "main",
    ) -> pd.DataFrame:
        """Read the stored explanations, with each example's text, label, metric values and reference marks.

        An archive has them only if it was exported `--with-texts`, and a folder in `earlier/` never has.

        Args:
            dataset: Read only this data set's explanations. By default, those of all are read.
            model: Read only this model's explanations, by its name in the config.
            method: Read only this method's explanations, by its name in the config.
            seed: Read only the explanations under this seed.
            variant: The variant of the methods to read, or None for all variants.

        Returns:
            A data frame with one row for each explanation. Its columns are `dataset`, `model`, `seed`, `method`,
            `variant`, `example_id`, `text`, `label` and `predicted`; the explanation's `target`, `output`, `rest`,
            `residual`, `words`, `fields`, `spans`, `scores` and `response`; and the object itself as `explanation`.
            For each reference, `marks/<name>` says which of `words` it marks. Each metric has a column too, with the
            prefix `metric:` if one of those columns has its name.

        Example:
            >>> rows = study.explanations(model="smollm2", method="omenn")
            >>> rows.nsmallest(10, "comprehensiveness")[["text", "label", "predicted", "words", "scores"]]
        """
        jobs = self._explain_jobs()
        for name, selected in zip(_COORDINATES, (dataset, model, seed, method), strict=True):
            known = {getattr(record, name) for record in jobs.values()}
            if selected is not None and selected not in known:
                suggestion = suggest(str(selected), map(str, known))
                raise AttriflowError(f"{self._place} has no explanations for the {name} {selected!r}. {suggestion}")
            jobs = {key: record for key, record in jobs.items() if selected in (None, getattr(record, name))}
        frames = []
        for name in dict.fromkeys(record.dataset for record in jobs.values()):
            records = self._test_examples(name)
            keys = [key for key, record in jobs.items() if record.dataset == name]
            rows = [row for key in keys for row in _explanation_rows(self._job(key), records)]
            frames.append(with_marks(pd.DataFrame(rows, columns=COLUMNS), records, self._references(name)))
        frames = [frame for frame in frames if len(frame)]
        if not frames:
            return pd.DataFrame(columns=COLUMNS)
        frame = pd.concat(frames, ignore_index=True)
        if variant is not None:
            if variant not in (known := set(frame["variant"])):
                raise AttriflowError(f"These explanations have no variant '{variant}'. {suggest(variant, known)}")
            frame = frame[frame["variant"] == variant].reset_index(drop=True)
        filters = [(name, "in", frame[name].unique().tolist()) for name in (*_COORDINATES, "variant")]
        return with_metrics(frame, pd.read_parquet(self._tables_folder() / "metrics.parquet", filters=filters))

    def _explain_jobs(self) -> dict[str, Provenance]:
        """The provenance of each of the study's explain jobs, by the job's folder within the study's folder."""
        return {
            key: read_provenance(self._root / key) for key in self._record.inputs if "explain" in key.split("/")[4:5]
        }

    def _test_examples(self, dataset: str) -> dict[str, Record]:
        """A data set's test examples, by their ids."""
        return {record.id: record for record in self._job(f"data/{dataset}/test").examples()}

    def _reference_jobs(self, dataset: str) -> list[str]:
        """The folders of the jobs that read a data set's references, within the study's folder."""
        return [key for key in self._record.inputs if key.startswith(f"references/{dataset}/")]

    def _references(self, dataset: str) -> dict[str, dict[str, Rationale]]:
        """The rationales of each of a data set's references, by the reference's name and then by the example's id."""
        return {key.rpartition("/")[2]: read_rationales(self._job(key).folder) for key in self._reference_jobs(dataset)}

    def _tables_folder(self) -> Path:
        """The folder with the tables, after checking that no run has replaced them since the study was opened."""
        if read_provenance(self._root / "aggregate").digest != self._record.digest:
            raise AttriflowError(f"{self._root} has new results since it was opened. Call load_study again.")
        return self._root

    def _job(self, key: str) -> FinishedJob:
        """The job in the subfolder `key`, after checking that its files are those from which the tables were made."""
        job = FinishedJob.checked(self._tables_folder(), self._root / key)
        if job.provenance.digest != self._record.inputs.get(key):
            raise AttriflowError(f"{job.folder} is newer than the study's tables. Run the study to its end.")
        return job


class _StudyWithoutJobs(StoredStudy):
    """Results in an archive or in `earlier/`, whose jobs' provenance is read from a single `origins.json`."""

    def __init__(self, root: Path, place: str, scratch: TemporaryDirectory[str] | None = None) -> None:
        self._origins = Origins.read(root, place)
        super().__init__(root, self._origins.jobs["aggregate"])
        self._place = place
        self._files = self._origins.files
        self._scratch = scratch  # An archive stays unpacked for as long as this is in use.

    def _explain_jobs(self) -> dict[str, Provenance]:
        if TEXTS not in self._files:
            raise AttriflowError(
                f"{self._place} holds numbers, but no explanations. An archive has them if exported --with-texts."
            )
        return {key: record for key, record in self._origins.jobs.items() if record.stage == "explain"}

    def _test_examples(self, dataset: str) -> dict[str, Record]:
        stored = pq.read_table(self._root / TEXTS, filters=[("dataset", "=", dataset), ("split", "=", "test")])
        records = {}
        for row in stored.to_pylist():
            record = Record(row["id"], 0, row["text"])
            if names := row.get("field_names"):
                record = Record.of(record.id, 0, Parts("fields", tuple(names), tuple(row["field_texts"])))
            records[record.id] = replace(record, text=row["text"])
        return records

    def _reference_jobs(self, dataset: str) -> list[str]:
        # An archive of an earlier release holds no references.
        keys = [key for key, record in self._origins.jobs.items() if record.is_at(stage="rationales", dataset=dataset)]
        return [key for key in keys if (self._root / key).is_dir()]

    def _tables_folder(self) -> Path:
        return self._root

    def _job(self, key: str) -> FinishedJob:
        folder = self._root / key
        if not folder.resolve().is_relative_to(self._root.resolve()) or not folder.is_dir():
            raise damaged(self._place, f"it lacks {key!r}")
        return FinishedJob(key, folder, self._origins.jobs[key])


def _explanation_rows(job: FinishedJob, records: dict[str, Record]) -> list[tuple[object, ...]]:
    """The explanations of one explain job, each as a tuple of values in the order of `COLUMNS`."""
    coordinates = [getattr(job.provenance, name) for name in _COORDINATES]
    values = pq.read_table(job.folder / "values.parquet", columns=["example_id", "label", "predicted"])
    classes = {example_id: names for example_id, *names in zip(*values.to_pydict().values(), strict=True)}
    return [
        explanation_row((*coordinates, variant), records[example_id], classes[example_id], explanation)
        for example_id, explanations in read_attributions(job.folder)
        for variant, _, explanation in explanations
    ]
