"""Hashes of the code and the local files that a job depends on."""

import hashlib
import re
from functools import cache
from pathlib import Path

from attriflow.files import sha256_file, sha256_json

PACKAGE = Path(__file__).resolve().parents[1]
# What these hold reaches a job through its resolved settings, so adding a method or a key reruns nothing.
_NOT_FOLLOWED = re.compile(r"\.(registry|config|errors|limits|display)$|^attriflow\.(study|stages\.runner)")
_IMPORT = re.compile(r"^\s*from (attriflow[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_HASHED_WHOLE = 256 * 2**20


@cache
def _source(module: str) -> str | None:
    path = PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
    return path.read_text(encoding="utf-8") if module != "attriflow" and path.is_file() else None


@cache
def code_hash(*modules: str) -> str:
    """Of these modules below `attriflow`, and of all that they import from it."""
    sources: dict[str, str] = {}
    waiting = [f"attriflow.{module}" for module in modules]
    while waiting:
        module = waiting.pop()
        if module not in sources and (source := _source(module)) is not None:
            sources[module] = source
            for parent, names in _IMPORT.findall(source):
                imported = (parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names)))
                waiting += [name for name in imported if not _NOT_FOLLOWED.search(name)]
    return sha256_json(sources)[:16]


def package_hash(*folders: str) -> str:
    """Of every file in these folders of the package, templates and data included."""
    files = sorted(p for folder in folders for p in (PACKAGE / folder).rglob("*") if p.is_file() and p.suffix != ".pyc")
    return sha256_json([sha256_file(path) for path in files])[:16]


def content_hash(name: str | None) -> str | None:
    """Of a local file or folder; None if there is none. Beyond 256 MiB, of the names, sizes and first bytes."""
    if not name or not Path(name).exists():
        return None
    path = Path(name)
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    sizes = [file.stat().st_size for file in files]
    share = -1 if sum(sizes) <= _HASHED_WHOLE else _HASHED_WHOLE // len(files) if len(files) <= 1000 else 0
    digest = hashlib.sha256()
    for file, size in zip(files, sizes, strict=True):
        digest.update(f"{file.relative_to(path)}:{size}".encode())
        if share:
            with file.open("rb") as stream:
                digest.update(stream.read(share))
    return digest.hexdigest()[:16]
