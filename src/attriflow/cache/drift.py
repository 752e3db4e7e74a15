"""Changes that are named, but rerun nothing unasked: of a package that computes, or of the code behind costly work."""

from collections import Counter
from collections.abc import Iterable, Iterator

from attriflow.cache.code_hashes import package_file_hash
from attriflow.cache.finished import FinishedJob
from attriflow.cache.packages import installed_version
from attriflow.cache.provenance import Provenance

_COMPUTE_NOTHING = ("snakemake", "mlflow")
_COSTLY = ("prepare", "finetune", "rank")
_COMPUTING = (*_COSTLY, "predict", "calibrate", "explain", "evaluate", "rationales", "synthetic")
_FILES_NAMED = 3


def changes_since(record: Provenance) -> Iterator[tuple[str, str]]:
    """Each change: an id that a further change would alter, and the thing that has changed."""
    if record.stage not in _COMPUTING:
        return
    for name, then in record.packages.items():
        if (now := installed_version(name) or then) != then and name not in _COMPUTE_NOTHING:
            yield f"{name} {then} to {now}", f"{name} {then} (now {now})"
    if record.stage in _COSTLY and not record.code_files:
        yield "an earlier release", "an earlier release of attriflow"
    for file, then in record.code_files.items():
        if (digest := package_file_hash(file)) != then:
            yield f"{file} {then} to {digest}", f"another attriflow/{file}"


def describe(results: Iterable[FinishedJob]) -> tuple[list[str], list[str]]:
    """A sentence for each set of changes that the user has not accepted, and for each that they have."""
    groups: dict[tuple[bool, tuple[str, ...]], Counter[str]] = {}
    for result in results:
        changes = list(changes_since(result.provenance))
        for is_accepted in (False, True):
            if names := tuple(name for key, name in changes if (key in result.provenance.accepted) == is_accepted):
                groups.setdefault((is_accepted, names), Counter())[result.provenance.stage] += 1
    sentences = [(is_accepted, _sentence(names, stages)) for (is_accepted, names), stages in groups.items()]
    return [text for accepted, text in sentences if not accepted], [text for accepted, text in sentences if accepted]


def _sentence(names: tuple[str, ...], stages: Counter[str]) -> str:
    """Libraries come first, and are all named."""
    shown = sum(not name.startswith("another") for name in names) + _FILES_NAMED
    more = f" and {len(names) - shown} more files" * (len(names) > shown)
    jobs = ", ".join(f"{count} {stage}" for stage, count in stages.items())
    return f"Results ({jobs}) were made with {', '.join(names[:shown])}{more}."


def accept(result: FinishedJob) -> None:
    """Note in the job's record that its result is to be kept in spite of the changes so far."""
    if new := [key for key, _ in changes_since(result.provenance) if key not in result.provenance.accepted]:
        result.provenance.accepted = [*result.provenance.accepted, *new]
        result.provenance.save(result.folder)
