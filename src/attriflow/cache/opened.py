"""The user's files that a job's plug-ins have read. A change to any of them makes the result out of date."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attriflow.cache.code_hashes import module_hash
from attriflow.cache.plugin_reads import Use, listening
from attriflow.cache.python_source import texts_in
from attriflow.files import is_note, portable, sha256_file, sha256_json

Opened = dict[str, str | None]
"""Each file's hash, or for a folder that of its names. None is a file that was looked for, and was not there."""
WITHHELD = "withheld"
"""In an archive, it stands for the hash of a file that stays out."""
_OPENED_IN_C = tuple(".safetensors .parquet .arrow .feather .h5 .hdf5 .onnx .gguf .bin .model .faiss".split())


@contextmanager
def noting_reads(results: Path) -> Iterator[Opened]:
    """What the job itself writes, such as a log or a cache, is no input. In `results`, only a file that is opened
    counts, since the folders there change while the study runs.
    """
    opened: Opened = {}
    seen, results = set(), results.absolute()
    written: set[Path] = set()
    handed_over: set[Path] = set()
    started = time.time()

    def note(file: Path, use: Use) -> None:
        if use == "write":
            written.add(file)
        elif use == "hand over":
            handed_over.add(file)
        elif (file, use) not in seen and file not in written and (use == "read" or not file.is_relative_to(results)):
            seen.update({(file, use), (file, "look for"), (file, "read")})  # Beforehand, since hashing comes here too.
            if use == "list" or file.is_file() or not file.exists():
                opened[portable(str(file))] = _hash(file, sha256_file)

    with listening(note):
        yield opened
    for file in sorted(handed_over):
        with suppress(OSError, ValueError):  # Most arguments name no file.
            # One that is younger than the job is the program's output.
            if file.is_file() and file.stat().st_ctime < started:
                opened.setdefault(portable(str(file)), _hash(file, sha256_file))
    own = {portable(str(path)) for file in written for path in (file, file.parent)}
    # A file that appeared meanwhile is a cache that the plug-in has moved into place.
    for name in [name for name, found in opened.items() if name in own or (found is None and Path(name).exists())]:
        del opened[name]


def named_files(code: Iterable[Path], options: object, older_than: float) -> Opened:
    """The files that a plug-in's code or options name, in the formats whose libraries open them unseen by Python.

    One that is younger than the job is a cache that the plug-in has written.
    """
    names = [(Path.cwd(), text) for text in _texts(options)]
    for file in code:
        constants = texts_in(file.read_bytes())
        names += [(folder, text) for text in _texts([constants, options]) for folder in (Path.cwd(), file.parent)]
    named: Opened = {}
    for folder, text in names:
        with suppress(OSError, RuntimeError, ValueError):  # Most such texts name no file.
            if text.endswith(_OPENED_IN_C) and (file := folder / Path(text).expanduser()).stat().st_ctime < older_than:
                named[portable(str(file))] = named.get(portable(str(file))) or sha256_file(file)
    return named


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(item)


def changed_file(opened: Opened, hash_file: Callable[[Path], str] = sha256_file) -> str | None:
    """Say which of these files is no longer as it was."""
    for name, before in opened.items():
        if (now := _hash(Path(name), hash_file)) != before:
            fate = "is gone" if now is None else "is new" if before is None else "has changed"
            return f"{name}, which it reads, {fate}"
    return None


def _hash(file: Path, hash_file: Callable[[Path], str]) -> str | None:
    try:
        if file.is_dir():
            names = [one.name for one in file.iterdir() if not (is_note(one) or one.name.startswith((".", "__")))]
            return sha256_json(sorted(names))[:16]
        return module_hash(file) if file.suffix == ".py" else hash_file(file)
    except OSError:
        return None
