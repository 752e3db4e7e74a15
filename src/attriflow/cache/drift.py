"""Drift: changes since a job ran that attriflow reports, but that do not make the job run again.

Such a change is a new version of a library, or an edit to the code of a costly stage such as training. The user can
force the job to run, or accept the drift and keep the result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from attriflow.cache.code_hashes import package_file_hash
from attriflow.cache.differences import changed_values
from attriflow.cache.finished import FinishedJob
from attriflow.cache.packages import installed_version
from attriflow.cache.provenance import Provenance

_LIBRARIES_THAT_COMPUTE_NOTHING = ("snakemake", "mlflow")
_COSTLY_STAGES = ("prepare", "finetune", "rank")
_COMPUTING_STAGES = (*_COSTLY_STAGES, "predict", "calibrate", "explain", "evaluate", "rationales", "synthetic")
_FILES_NAMED = 3


@dataclass(frozen=True)
class _Change:
    """One library or source file of attriflow that has changed since a job ran."""

    id: str
    """What a provenance stores when the user accepts the change. A further change gives another id."""
    words: str
    is_file: bool = False


def _changes_since(provenance: Provenance) -> Iterator[_Change]:
    if provenance.stage not in _COMPUTING_STAGES:
        return
    libraries = [library for library in provenance.packages if library not in _LIBRARIES_THAT_COMPUTE_NOTHING]
    installed = {library: version for library in libraries if (version := installed_version(library))}
    for (library,), old, new in changed_values(provenance.packages, installed):
        yield _Change(f"{library} {old} to {new}", f"{library} {old} (now {new})")
    if provenance.stage in _COSTLY_STAGES and not provenance.code_files:
        yield _Change("an earlier release", "an earlier release of attriflow")
    digests = {file: package_file_hash(file) for file in provenance.code_files}
    for (file,), old, new in changed_values(provenance.code_files, digests):
        yield _Change(f"{file} {old} to {new}", f"another attriflow/{file}", is_file=True)


def describe_drift(jobs: Iterable[FinishedJob]) -> tuple[list[str], list[str]]:
    """Two lists of sentences on the libraries and code that have changed since these jobs ran.

    The first list has the changes that the user has not accepted, and the second has the accepted changes.
    """
    unaccepted: dict[tuple[_Change, ...], Counter[str]] = defaultdict(Counter)
    accepted: dict[tuple[_Change, ...], Counter[str]] = defaultdict(Counter)
    for job in jobs:
        changes, accepted_ids = list(_changes_since(job.provenance)), job.provenance.accepted
        unaccepted[tuple(change for change in changes if change.id not in accepted_ids)][job.provenance.stage] += 1
        accepted[tuple(change for change in changes if change.id in accepted_ids)][job.provenance.stage] += 1
    return (
        [_sentence(changes, stages) for changes, stages in unaccepted.items() if changes],
        [_sentence(changes, stages) for changes, stages in accepted.items() if changes],
    )


def _sentence(changes: tuple[_Change, ...], jobs_by_stage: Counter[str]) -> str:
    """One sentence that names all the changed libraries, and the first few of the changed files."""
    libraries = [change.words for change in changes if not change.is_file]
    files = [change.words for change in changes if change.is_file]
    more = f" and {len(files) - _FILES_NAMED} more files" if len(files) > _FILES_NAMED else ""
    jobs = ", ".join(f"{count} {stage}" for stage, count in jobs_by_stage.items())
    return f"Results ({jobs}) were made with {', '.join(libraries + files[:_FILES_NAMED])}{more}."


def accept_drift(job: FinishedJob) -> None:
    """Note in the job's `provenance.json` that the user keeps its result, although libraries or code have changed."""
    provenance = job.provenance
    if new_ids := [change.id for change in _changes_since(provenance) if change.id not in provenance.accepted]:
        provenance.accepted = [*provenance.accepted, *new_ids]
        provenance.save(job.folder)
