"""Opening a study whose results an earlier release has recorded in another way."""

import hashlib
from functools import cache
from pathlib import Path

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import Provenance, Spec

_HASHED_WHOLE = 256 * 2**20


def matches_as_hashed_before(record: Provenance, spec: Spec, hashes: FileHashes) -> bool:
    """Whether this record has that spec, but for the way in which it hashed the local files."""
    return record.spec.keys() == spec.keys() and all(has_value(record, name, spec[name], hashes) for name in spec)


def is_untouched_training(record: Provenance, spec: Spec, folder: Path) -> bool:
    """Whether this is a bfloat16 adapter of a prompted decoder. It has no head, so version 2 would train the same.

    A plan cannot leave it out by itself, since only the base model's files show whether it has a head.
    """
    adapter_config = folder / "adapter" / "adapter_config.json"
    is_version_1 = "finetune" in spec and spec["version"] == 2 and record.spec == spec | {"version": 1}
    if not (is_version_1 and spec["classifier"]["dtype"] == "bfloat16" and adapter_config.exists()):
        return False
    return '"CAUSAL_LM"' in adapter_config.read_text(errors="replace")


def has_value(record: Provenance, name: str, value: object, hashes: FileHashes) -> bool:
    """Whether the record's spec has this value, or else its own release's hash of the same local files."""
    old = record.spec.get(name)
    if old == value or not isinstance(value, str) or value not in hashes.sources:
        return old == value
    path = hashes.sources[value]
    return old == (_former_hash(path) if record.format_version == 1 else hashes.with_notes(path))


@cache
def _former_hash(path: Path) -> str:
    """Beyond 256 MiB, format 1 took only the names, the sizes and the first bytes. It followed no link to a folder."""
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
