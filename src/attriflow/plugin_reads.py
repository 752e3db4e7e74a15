"""Watching the files that a user's code opens, through Python's audit hook.

Import lines do not show a helper that is loaded by its path, a data file, or a folder that is listed. Code in C that
opens a file by itself, as safetensors does, is seen here only if Python has first asked whether the file is there.
"""

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent
_SYSTEM = (
    "/proc /sys /dev /etc /run/user /bin /lib /usr/bin /usr/lib /usr/local/bin "
    "/usr/share/ca-certificates /usr/share/fonts /usr/share/locale /usr/share/zoneinfo "
    "~/.cache/fontconfig ~/.cache/huggingface ~/.cache/matplotlib ~/.cache/torch ~/.config/matplotlib"
).split()
"""The folders that the system and the libraries keep for themselves."""
Use = Literal["read", "write", "look for", "list"]
Listener = Callable[[Path, Use], None]
"""It is told of each use of a file or folder, just beforehand."""
_stat = os.stat
_listeners: list[Listener] = []
_calls: list[None] = []
"""One item for each call of a user's code that is under way. It is global, since that code may start threads."""
imported_modules: set[str] = set()
"""The modules that were first imported during such a call, also by a name that the code has put together."""


@contextmanager
def in_users_code() -> Iterator[None]:
    _install()
    _calls.append(None)
    os.stat = _noted_stat
    modules_before = len(sys.modules)
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            imported_modules.update(list(sys.modules)[modules_before:])
        _calls.pop()
        if not _calls:
            os.stat = _stat


def _noted_stat(path: object, **options: object) -> os.stat_result:
    """`exists` and `is_file` come here. Python has no audit event for them."""
    if options.get("dir_fd") is None:
        _tell(path, "look for")
    return _stat(path, **options)  # type: ignore[arg-type]


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@cache
def _install() -> None:
    sys.addaudithook(_on_event)


@cache
def _not_the_users() -> tuple[str, ...]:
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return tuple(f"{Path(folder).expanduser()}{os.sep}" for folder in (*_SYSTEM, *installed, str(_PACKAGE)))


def _on_event(event: str, arguments: tuple[object, ...]) -> None:
    if not _calls:
        return
    if event == "open" and isinstance(flags := arguments[2], int):
        # The mode `r+` counts as reading, since `numpy.memmap` uses it unless told otherwise.
        _tell(arguments[0], "write" if flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC) else "read")
    elif event == "sqlite3.connect":
        _tell(arguments[0], "look for")
    # An import lists the folders on its path, and then opens what counts.
    elif event in ("os.listdir", "os.scandir") and "importlib" not in sys._getframe(1).f_code.co_filename:
        _tell(arguments[0] or ".", "list")


def _tell(name: object, use: Use) -> None:
    if not isinstance(name, str | bytes | os.PathLike):
        return
    file = Path(os.fsdecode(name)).absolute()
    if f"{file}{os.sep}".startswith(_not_the_users()) or "site-packages" in file.parts:
        return
    if "__pycache__" in file.parts:
        # Python trusts bytecode by its source's size and second, which a quick edit can leave the same.
        if file.suffix == ".pyc" and use == "read":
            raise FileNotFoundError(file)  # It then reads the source.
        return
    for listener in _listeners:
        listener(file, use)
