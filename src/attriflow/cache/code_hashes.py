"""Hashes of the code that a job runs. Comments, docstrings and layout do not count."""

import re
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path

from attriflow.cache import python_source
from attriflow.cache.python_source import Meaning, meaning_of
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json
from attriflow.plugins import imported_user_modules
from attriflow.registry import Entry

PACKAGE = Path(__file__).resolve().parents[1]
# What these hold reaches a job through its resolved settings, so adding a method or a key reruns nothing.
_SETTINGS = re.compile(r"\.(registry|config|errors|limits)$|^attriflow\.(study|views|declarations|stages\.runner)")
_TRAINING = "attriflow.models.training"
_SOURCE_FILES = (".py", ".html", ".css", ".js", ".yaml", ".csv")
"""An editor's swap and backup files are none of these, or are hidden."""


@cache
def _package() -> dict[str, Meaning]:
    """Each of the package's files, by its path there. Parsing them all takes a second, so the outcome is kept."""
    store = PACKAGE / "__pycache__" / f"meanings-{sha256_file(Path(python_source.__file__))[:16]}.json"
    known = {}
    with suppress(AttriflowError):
        known = {sha256: Meaning(**fields) for sha256, fields in read_json(store).items()}
    found, used = {}, {}
    for file in sorted(PACKAGE.rglob("*")):
        name = file.relative_to(PACKAGE).as_posix()
        if file.suffix in _SOURCE_FILES and not name.startswith("_workflow/") and "/." not in f"/{name}":
            sha256 = sha256_file(file)
            own = known.get(sha256) or (meaning_of(file.read_bytes()) if file.suffix == ".py" else Meaning(sha256, []))
            found[name] = used[sha256] = own
    if used.keys() != known.keys():
        with suppress(AttriflowError):  # The package may be read-only.
            write_json(store, {sha256: asdict(own) for sha256, own in used.items()})
    return found


def code_files(*modules: str, with_training: bool = False) -> dict[str, str]:
    """The hash of each of these modules below `attriflow`, and of all that they import from it, by file.

    A task imports its training, which reaches the later jobs through the trained weights.
    """
    found: dict[str, str] = {}
    waiting = [f"attriflow.{module}" for module in modules]
    while waiting:
        name = waiting.pop().removeprefix("attriflow.").replace(".", "/") + ".py"
        if name not in found and (own := _package().get(name)):
            found[name] = own.digest
            ours = (other for other in own.imports if other.startswith("attriflow.") and not _SETTINGS.search(other))
            waiting += [other for other in ours if with_training or not other.startswith(_TRAINING)]
    return found


@cache
def code_hash(*modules: str) -> str:
    return sha256_json(code_files(*modules))[:16]


def package_file_hash(name: str) -> str | None:
    """None if the package no longer has that file."""
    return _package()[name].digest if name in _package() else None


def package_hash(*folders: str) -> str:
    """The hash of every file in these folders of the package, templates and data included."""
    return sha256_json([own.digest for name, own in _package().items() if name.startswith(folders)])[:16]


def module_hash(file: Path) -> str:
    """For one of the user's Python files."""
    return meaning_of(file.read_bytes()).digest


def plugin_files(entry: Entry) -> set[Path]:
    """A plug-in's files, with the user's modules that they import."""
    files = {Path(name) for name in (entry.registered_by, entry.plugin_file) if name and Path(name).is_file()}
    return files | {module for file in files for module in imported_user_modules(file)}


def plugin_hash(entry: Entry) -> str:
    """Empty for a built-in."""
    files = plugin_files(entry)
    return sha256_json(sorted(map(module_hash, files)))[:16] if files else ""
