"""Recognising the results of earlier releases as up to date, although they stored some settings differently."""

import hashlib
from functools import cache
from pathlib import Path

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import FORMAT_VERSION, Provenance, Spec

_FORMAT_1_BYTES_HASHED = 256 * 2**20
_FORMAT_1_MOST_FILES_READ = 1000


def upgrade_spec(provenance: Provenance, spec: Spec, folder: Path, hashes: FileHashes | None = None) -> bool:
    """If an earlier release's stored settings mean the same as today's `spec`, replace them by it and return True.

    This changes `provenance` in memory only. It returns False if the settings are already equal, or really differ.
    Only with the plan's `hashes` does it recognise an earlier release's hashes of local files.
    """
    if provenance.spec == spec:
        return False
    has_old_hashes = hashes is not None and matches_as_hashed_before(provenance, spec, hashes)
    if not has_old_hashes and not _would_train_the_same(provenance, spec, folder):
        return False
    provenance.former_spec = provenance.first_spec
    provenance.spec = spec
    provenance.format_version = FORMAT_VERSION
    return True


def matches_as_hashed_before(provenance: Provenance, spec: Spec, hashes: FileHashes) -> bool:
    """Whether the stored settings equal `spec`, apart from how the release that stored them hashed local files."""
    return provenance.spec.keys() == spec.keys() and all(has_value(provenance, key, spec[key], hashes) for key in spec)


def has_value(provenance: Provenance, key: str, value: object, hashes: FileHashes) -> bool:
    """Whether the stored settings have `value` under `key`.

    If `value` is the hash of a local file or folder, the hash that the storing release would take of it matches too.
    """
    stored_value = provenance.spec.get(key)
    if stored_value == value or not isinstance(value, str) or value not in hashes.sources:
        return stored_value == value
    path = hashes.sources[value]
    return stored_value == (_format_1_hash(path) if provenance.format_version == 1 else hashes.with_notes(path))


def _would_train_the_same(provenance: Provenance, spec: Spec, folder: Path) -> bool:
    """Whether the stored result is a bfloat16 LoRA from version 1 of our training that version 2 would train alike.

    The versions differ only in how they train a classification head, and a prompted decoder has none. The config does
    not tell this, since only the base model's files show whether it has a head.
    """
    adapter_config = folder / "adapter" / "adapter_config.json"
    is_version_1 = "finetune" in spec and spec["version"] == 2 and provenance.spec == spec | {"version": 1}
    if not (is_version_1 and spec["classifier"]["dtype"] == "bfloat16" and adapter_config.exists()):
        return False
    return '"CAUSAL_LM"' in adapter_config.read_text(errors="replace")


@cache
def _format_1_hash(path: Path) -> str:
    """The hash that format version 1 took of a file or folder.

    Beyond 256 MiB it read only the start of each file, and with over 1,000 files only their names and sizes. It
    followed no link to a folder.
    """
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    sizes = [file.stat().st_size for file in files]
    if sum(sizes) <= _FORMAT_1_BYTES_HASHED:
        bytes_per_file = _FORMAT_1_BYTES_HASHED
    elif len(files) <= _FORMAT_1_MOST_FILES_READ:
        bytes_per_file = _FORMAT_1_BYTES_HASHED // len(files)
    else:
        bytes_per_file = 0
    digest = hashlib.sha256()
    for file, size in zip(files, sizes, strict=True):
        digest.update(f"{file.relative_to(path)}:{size}".encode())
        if bytes_per_file:
            with file.open("rb") as stream:
                digest.update(stream.read(min(size, bytes_per_file)))
    return digest.hexdigest()[:16]
