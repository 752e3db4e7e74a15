"""The user's files that a job's plug-ins have read. A change to any of them makes the result out of date."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from attriflow.cache.code_hashes import module_hash
from attriflow.cache.file_hashes import HashFile
from attriflow.cache.python_source import string_literals
from attriflow.cache.reads.hooks import Use, listening
from attriflow.files import is_note, portable, sha256_file, sha256_json

Opened = dict[str, str | None]
"""Maps a path to the hash of that file's content, or of the names in that folder. A path that did not exist has
None."""
WITHHELD = "withheld"
"""What a study's zip archive stores in place of the hash of a file that the archive leaves out."""
_OPENED_IN_C = tuple(".safetensors .parquet .arrow .feather .h5 .hdf5 .onnx .gguf .bin .model .faiss".split())


@contextmanager
def noting_reads(results: Path) -> Iterator[Callable[[], Opened]]:
    """Yield a function that gives `{path: hash}` of the files that plug-ins have so far read or looked for in the
    block.

    What the job itself writes, such as a log or a cache, is left out. Below the folder `results`, only a file that is
    opened counts, since the folders there change while the study runs.
    """
    opened: Opened = {}
    results = results.absolute()
    seen: set[tuple[Path, Use]] = set()
    written: set[Path] = set()
    handed_over: set[Path] = set()
    started = time.time()

    def note(file: Path, use: Use) -> None:
        if use == "write":
            written.add(file)
        elif use == "hand over":
            handed_over.add(file)
        elif (file, use) not in seen and file not in written and (use == "read" or not file.is_relative_to(results)):
            # Mark the file first, since hashing it opens it, and so calls this function again.
            seen.update({(file, use), (file, "look for"), (file, "read")})
            if use == "list" or file.is_file() or not file.exists():
                opened[portable(str(file))] = _hash(file, sha256_file)

    def read_so_far() -> Opened:
        read = dict(opened)
        for file in sorted(handed_over):
            with suppress(OSError, ValueError):  # Most arguments name no file.
                # A file that is younger than the job is the program's output.
                if file.is_file() and file.stat().st_ctime < started:
                    read.setdefault(portable(str(file)), _hash(file, sha256_file))
        outputs = {portable(str(path)) for file in written for path in (file, file.parent)}
        # A file that appeared meanwhile is a cache that the plug-in has moved into place.
        appeared = {name for name, digest in read.items() if digest is None and Path(name).exists()}
        return {name: digest for name, digest in read.items() if name not in outputs and name not in appeared}

    with listening(note):
        yield read_so_far


def named_files(code: Iterable[Path], options: object, older_than: float) -> Opened:
    """Hash the files, such as `probe.safetensors`, that are named by a string in a plug-in's `code` or `options`.

    Only formats that libraries open from C count, since Python's audit hook misses those. A file that has changed since
    the time `older_than` is left out, as a cache that the plug-in has written.
    """
    names = [(Path.cwd(), text) for text in _texts(options)]
    for file in code:
        constants = string_literals(file.read_bytes())
        names += [(folder, text) for text in _texts([constants, options]) for folder in (Path.cwd(), file.parent)]
    named: Opened = {}
    for folder, text in names:
        with suppress(OSError, RuntimeError, ValueError):  # Most such texts name no file.
            if text.endswith(_OPENED_IN_C) and (file := folder / Path(text).expanduser()).stat().st_ctime < older_than:
                named[portable(str(file))] = named.get(portable(str(file))) or sha256_file(file)
    return named


def _texts(value: object) -> Iterator[str]:
    """The strings in a value of nested lists and mappings."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)


def changed_file(opened: Opened, hash_file: HashFile = sha256_file) -> str | None:
    """Say which of these files no longer has the noted hash. None if all still have."""
    for name, before in opened.items():
        today = _hash(Path(name), hash_file)
        if today == before:
            continue
        if today is None:
            return f"{name}, which it reads, is gone"
        return f"{name}, which it reads, {'is new' if before is None else 'has changed'}"
    return None


def _hash(file: Path, hash_file: HashFile) -> str | None:
    try:
        if file.is_dir():
            names = [path.name for path in file.iterdir() if not (is_note(path) or path.name.startswith((".", "__")))]
            return sha256_json(sorted(names))[:16]
        return module_hash(file) if file.suffix == ".py" else hash_file(file)
    except OSError:
        return None
