"""Hashes of the source code that a job runs, by which an edit to that code makes the job run again.

A hash covers the modules of the job's stage, method, metric and task, with the attriflow modules that they import.
"""

import re
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from attriflow.cache import python_source
from attriflow.cache.python_source import SourceSummary, summarise_source
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json
from attriflow.plugins import imported_user_modules
from attriflow.registry import Entry
from attriflow.settings import Settings

PACKAGE = Path(__file__).resolve().parents[1]
"""The folder of the installed `attriflow` package."""
_NOT_FOLLOWED = re.compile(
    r"\.(registry|(reference_)?config|errors|limits|running_job)$"
    r"|^attriflow\.(study|views|declarations|cache\.(?!finished))"
)
"""Matches the modules that a job's code hash leaves out even if they are imported, since they compute no result. What
registries and configs decide reaches a job through its settings, so a new method or a new config key makes no other job
run again."""
_TRAINING = "attriflow.models.training"
_SOURCE_SUFFIXES = (".py", ".html", ".css", ".js", ".yaml", ".csv")
"""The kinds of file that the package ships. An editor's swap and backup files have other suffixes, or are hidden."""


class CodeHash(Settings):
    """A hash of some of attriflow's code, with the modules and folders that it covers, so that it can be recomputed."""

    modules: tuple[str, ...]
    """Module names below `attriflow`, such as `stages.predict`. The attriflow modules that they import count too."""
    folders: tuple[str, ...]
    """Folders of the package, such as `methods`, whose source files are all hashed."""
    digest: str

    def still_holds(self) -> bool:
        """Whether the package's files, as this process has read them, give the same hash."""
        return hash_code(*self.modules, folders=self.folders) == self


@cache
def hash_code(*modules: str, folders: tuple[str, ...] = ()) -> CodeHash:
    """Hash `modules`, such as `stages.predict`, the attriflow modules that they import, and the files in `folders`.

    Both are named relative to the `attriflow` package. Comments and docstrings do not count. Imports of training code,
    and of modules that compute no result, are not followed.
    """
    prefixes = tuple(f"{folder}/" for folder in folders)
    in_folders = {name: summary.digest for name, summary in _package_files().items() if name.startswith(prefixes)}
    return CodeHash(modules=modules, folders=folders, digest=sha256_json(code_files(*modules) | in_folders)[:16])


def code_files(*modules: str, with_training: bool = False) -> dict[str, str]:
    """Map the path of each of `modules`, and of the attriflow modules that they import, to the hash of its code.

    A path is relative to the package, as in `stages/predict.py`. Training code is left out unless `with_training` is
    set. A task's module imports the training code, but that code affects later jobs only through the trained weights.
    """
    digests: dict[str, str] = {}
    to_visit = [f"attriflow.{module}" for module in modules]
    while to_visit:
        file = to_visit.pop().removeprefix("attriflow.").replace(".", "/") + ".py"
        if file not in digests and (summary := _package_files().get(file)):
            digests[file] = summary.digest
            to_visit += [module for module in summary.imports if _is_followed(module, with_training)]
    return digests


def _is_followed(module: str, with_training: bool) -> bool:
    if module.startswith(_TRAINING):
        return with_training
    return module.startswith("attriflow.") and not _NOT_FOLLOWED.search(module)


def package_file_hash(file: str) -> str | None:
    """The hash of one file, given by its path in the package. None if the package has no such file."""
    summary = _package_files().get(file)
    return summary.digest if summary else None


@cache
def _package_files() -> dict[str, SourceSummary]:
    """The hash and the imports of each of the package's source files, by the file's path in the package.

    Parsing all the files takes a second, so these summaries are stored in `__pycache__` under the files' SHA-256.
    """
    store = PACKAGE / "__pycache__" / f"summaries-{sha256_file(Path(python_source.__file__))[:16]}.json"
    stored: dict[str, SourceSummary] = {}
    with suppress(AttriflowError):
        stored = {sha256: SourceSummary(**fields) for sha256, fields in read_json(store).items()}
    by_path, by_sha256 = {}, {}
    for file in sorted(PACKAGE.rglob("*")):
        path = file.relative_to(PACKAGE).as_posix()
        if file.suffix not in _SOURCE_SUFFIXES or path.startswith("_workflow/") or "/." in f"/{path}":
            continue
        sha256 = sha256_file(file)
        if sha256 in stored:
            summary = stored[sha256]
        else:
            summary = summarise_source(file.read_bytes()) if file.suffix == ".py" else SourceSummary(sha256, [])
        by_path[path] = by_sha256[sha256] = summary
    if by_sha256.keys() != stored.keys():
        with suppress(AttriflowError):  # The package may be read-only.
            write_json(store, {sha256: asdict(summary) for sha256, summary in by_sha256.items()})
    return by_path


def module_hash(file: Path) -> str:
    """The hash of one of the user's Python files, without its comments, docstrings and layout."""
    return summarise_source(file.read_bytes()).digest


def plugin_files(entry: Entry) -> set[Path]:
    """The files that define a plug-in method or metric, with the user's modules that they import.

    For a built-in method or metric, the set is empty.
    """
    files = {Path(name) for name in (entry.registered_by, entry.plugin_file) if name and Path(name).is_file()}
    return files | {module for file in files for module in imported_user_modules(file)}


def plugin_hash(entry: Entry) -> str:
    """The hash of the code of a plug-in method or metric. For a built-in one, the empty string."""
    files = plugin_files(entry)
    return sha256_json(sorted(map(module_hash, files)))[:16] if files else ""
