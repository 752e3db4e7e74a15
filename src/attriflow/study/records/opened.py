"""The user's files that a job's plug-ins have read. A change to any of them makes the result out of date."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from attriflow.files import is_note, portable, sha256_file, sha256_json
from attriflow.plugin_reads import Use, listening
from attriflow.study.records.code_hashes import module_hash

Opened = dict[str, str | None]
"""Each file's hash, or for a folder that of its names. None is a file that was looked for, and was not there."""


@contextmanager
def noting_reads(results: Path) -> Iterator[Opened]:
    """What the job itself writes, such as a log or a cache, is no input. Nor are the studies' own files."""
    opened: Opened = {}
    seen, results = set(), results.absolute()
    written: set[Path] = set()

    def note(file: Path, use: Use) -> None:
        if use == "write":
            written.add(file)
        elif (file, use) not in seen and file not in written and not file.is_relative_to(results):
            seen.update({(file, use), (file, "look for"), (file, "read")})  # Beforehand, since hashing comes here too.
            if use == "list" or file.is_file() or not file.exists():
                opened[portable(str(file))] = _hash(file, sha256_file)

    with listening(note):
        yield opened
    own = {portable(str(path)) for file in written for path in (file, file.parent)}
    # A file that appeared meanwhile is a cache that the plug-in has moved into place.
    for name in [name for name, found in opened.items() if name in own or (found is None and Path(name).exists())]:
        del opened[name]


def changed_file(opened: Opened, hash_file: Callable[[Path], str] = sha256_file) -> str | None:
    """Say which of these files is no longer as it was."""
    for name, before in opened.items():
        if (now := _hash(Path(name), hash_file)) != before:
            fate = "is gone" if now is None else "is new" if before is None else "has changed"
            return f"{name}, which a plug-in reads, {fate}"
    return None


def _hash(file: Path, hash_file: Callable[[Path], str]) -> str | None:
    try:
        if file.is_dir():
            names = [one.name for one in file.iterdir() if not (is_note(one) or one.name.startswith((".", "__")))]
            return sha256_json(sorted(names))[:16]
        return module_hash(file) if file.suffix == ".py" else hash_file(file)
    except OSError:
        return None
