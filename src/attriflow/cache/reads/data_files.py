"""Noting the files that a data split is read from, but that the hash of the data set's `path` does not cover.

A CSV file can name pictures anywhere on the machine, and a folder's hash leaves out hidden files.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType

from attriflow.cache.code_hashes import PACKAGE
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.reads.plugin_files import Opened
from attriflow.files import portable, sha256_file

_OPEN_FOR_OTHERS = sys.stdlib_module_names | {"PIL"}
_listeners: list[Callable[[Path], None]] = []


@contextmanager
def noting_data_files(path: Path, hashes: FileHashes) -> Iterator[Opened]:
    """Yield `{file: hash}`, which fills during the block with the files that attriflow's data readers open.

    Files that the hash of the data set's `path` already covers are left out.
    """
    data_files: Opened = {}
    covered, study = set(hashes.files_of(path)), hashes.root.absolute()

    def note(file: Path) -> None:
        if file in covered or not file.is_file():
            return
        if not file.is_relative_to(PACKAGE) and not file.is_relative_to(study):
            covered.add(file)
            data_files[portable(str(file))] = sha256_file(file)

    _install()
    _listeners.append(note)
    try:
        yield data_files
    finally:
        _listeners.remove(note)


@cache
def _install() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[object, ...]) -> None:
    if _listeners and event == "open" and isinstance(name := arguments[0], str | os.PathLike):
        file = Path(name).absolute()
        if file.suffix not in (".py", ".pyc") and _caller(sys._getframe(1)).startswith("attriflow.data."):
            _listeners[-1](file)


def _caller(frame: FrameType | None) -> str:
    """The module on whose behalf a file is opened: the nearest caller outside Python's library and Pillow."""
    while frame:
        module: str = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in _OPEN_FOR_OTHERS:
            return module
        frame = frame.f_back
    return ""
