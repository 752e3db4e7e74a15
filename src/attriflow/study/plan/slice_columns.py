"""Finding the columns that `evaluation.slices` names and that no data set has, if possible before any job starts."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

from attriflow.cache.freshness import Freshness
from attriflow.data.config import Dataset
from attriflow.data.further_columns import has_columns, why_absent
from attriflow.data.readers.tables import record_rows
from attriflow.errors import AttriflowError
from attriflow.metrics.registry import BUILT_IN_SLICES
from attriflow.study.config.study import Study
from attriflow.study.plan.study_plan import Plan


def missing_columns(plan: Plan, state: Freshness) -> Iterator[str]:
    """A message for each column in `evaluation.slices` that no data set has. This may ask the Hub."""
    if plan.left_out:
        return iter(())  # A data set that waits for a manual download may have any column.
    paths: dict[str, Path | None] = {}
    for job in plan.select("prepare", split="test"):
        local = plan.study.datasets[job.at.dataset].path
        downloads = filter(None, map(state.result_of, job.needed_as("source")))
        paths[job.at.dataset] = Path(local) if local else next((download.folder for download in downloads), None)
    return absent_columns(plan.study, paths)


def absent_columns(study: Study, paths: Mapping[str, Path | None]) -> Iterator[str]:
    """A message for each column in `evaluation.slices` that none of the data sets in `paths` has.

    `paths` says where each data set's files are, or None if they have not been downloaded yet.
    """
    for column in study.evaluation.slice_columns:
        reasons = []
        for name, path in paths.items():
            if not (reason := _why_absent(study.datasets[name], path, column)):
                break
            reasons.append(reason)
        else:
            meant = [f"Did you mean '{name}'?" for name in get_close_matches(column.lower(), BUILT_IN_SLICES, 1, 0.7)]
            fault = (
                f"'evaluation.slices' names '{column}', which is not length, correct, class or a column of the data."
            )
            yield " ".join([fault, *meant, *reasons])


def _why_absent(dataset: Dataset, path: Path | None, column: str) -> str | None:
    """Why the data set lacks the column. None if it has it, or if that cannot be told yet."""
    if path is None and has_columns(dataset):
        return _why_absent_on_hub(dataset, column)
    return why_absent(path or Path(), dataset, column) if path is None or path.exists() else None


def _why_absent_on_hub(dataset: Dataset, column: str) -> str | None:
    """Look for the column among those that a Hub data set's card lists, without downloading any row."""
    if not (name := dataset.id or dataset.origin.hub_id):
        return None
    import datasets

    try:
        features = datasets.load_dataset_builder(name, dataset.subset, revision=dataset.revision).info.features
    except Exception:  # Another check says that the Hub cannot be reached.
        return None
    try:
        next(record_rows([(name, dict.fromkeys(features or [column]))], [column], []))
    except AttriflowError as error:
        return str(error)
    return None
