"""Watching the files that a user's code opens, through Python's audit hook, and the environment variables it reads.

Import lines do not show a helper that is loaded by its path, a data file, or a folder that is listed. Code in C that
opens a file by itself, as safetensors does, is seen here only if Python has first asked whether the file is there.
"""

import os
import shlex
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from attriflow.cache.code_hashes import PACKAGE
from attriflow.registry import PLUGIN_WATCHERS

_SYSTEM = (
    "/proc /sys /dev /etc /run/user /bin /sbin /lib /usr/bin /usr/sbin /usr/lib /usr/local/bin "
    "/usr/share/ca-certificates /usr/share/fonts /usr/share/locale /usr/share/zoneinfo "
    "~/.cache/fontconfig ~/.cache/huggingface ~/.cache/matplotlib ~/.cache/torch ~/.config/matplotlib"
).split()
"""The folders of the system and of libraries' caches. A job's result is never taken to depend on a file in them."""
_GO_BETWEENS = (__name__, "os", "posixpath", "collections.abc", "_collections_abc", "subprocess")
"""The modules that read an environment variable, or start a program, on behalf of their caller. They are skipped when
the stack is searched for that caller."""
Use = Literal["read", "write", "look for", "list", "hand over"]
"""What a user's code does with a file. To hand it over is to name it on the command line of another program."""
Listener = Callable[[Path, Use], None]
"""A function that is called just before a user's code uses a file or folder."""
_stat = os.stat
_listeners: list[Listener] = []
_variable_listeners: list[Callable[[str], None]] = []
_listed_names: dict[str, str] = {}
"""The string objects that the last loop over `os.environ` yielded. A lookup with the identical object belongs to that
loop, as when the whole environment is copied."""
_calls: list[str | None] = []
"""For each call of a user's code that is under way, that code's file. It is global, as the code may start threads."""
imported_modules: set[str] = set()
"""The modules that were first imported while a user's code ran, including those that no import line names."""


class _NotedEnvironment(os._Environ):
    """The class of `os.environ` while a user's code runs. Python has no audit event for reading a variable."""

    def __getitem__(self, name: str) -> str:
        # A copy of the whole environment, as for a subprocess, looks up every name and depends on none.
        is_listed = _listed_names.pop(name, None) is name
        # `os.get_exec_path` tries bytes too.
        if isinstance(name, str) and not is_listed and _is_called_by_user():
            for listener in _variable_listeners:
                listener(name)
        return str(super().__getitem__(name))

    def __iter__(self) -> Iterator[str]:
        names = list(super().__iter__())
        _listed_names.update(zip(names, names, strict=True))
        return iter(names)


@contextmanager
def _watching_call(file: str | None = None) -> Iterator[None]:
    """Note the files and variables that one call of a plug-in uses. `file` holds the plug-in's code.

    That file counts as the user's code even if it lies in `site-packages`.
    """
    _calls.append(file)
    os.stat, os.environ.__class__ = _noted_stat, _NotedEnvironment
    modules_before = len(sys.modules)
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            imported_modules.update(list(sys.modules)[modules_before:])
        _calls.pop()
        if not _calls:
            os.stat, os.environ.__class__ = _stat, os._Environ


def _noted_stat(path: object, **options: object) -> os.stat_result:
    """Stands in for `os.stat` while a plug-in runs in a job, since Python has no audit event for `exists` or `is_file`.

    Without it, a plug-in that looks for an optional file would keep its old result when that file appears.
    """
    if options.get("dir_fd") is None:
        _tell(path, "look for")
    return _stat(path, **options)  # type: ignore[arg-type]


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """During the block, tell the listener of each file or folder that a user's code uses."""
    _install()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def listening_for_variables(listener: Callable[[str], None]) -> Iterator[None]:
    """During the block, tell the listener the name of each environment variable that a user's code reads."""
    _install()
    _variable_listeners.append(listener)
    try:
        yield
    finally:
        _variable_listeners.remove(listener)


def _is_called_by_user() -> bool:
    """Whether the user's own code, and not a library, is reading the environment variable or starting the program.

    Libraries read hundreds of variables that change no result.
    """
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
        frame = frame.f_back
    file = frame.f_code.co_filename
    return file in _calls or (not file.startswith("<") and _is_the_users(Path(file).absolute()))


def _is_the_users(file: Path) -> bool:
    return not f"{file}{os.sep}".startswith(_not_the_users()) and "site-packages" not in file.parts


@cache
def _install() -> None:
    _not_the_users()  # It reads HOME, which it could not do while variables are watched.
    sys.addaudithook(_on_event)
    PLUGIN_WATCHERS.append(_watching_call)


@cache
def _not_the_users() -> tuple[str, ...]:
    installed = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts"))
    return tuple(f"{Path(folder).expanduser()}{os.sep}" for folder in (*_SYSTEM, *installed, str(PACKAGE)))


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
    elif event == "subprocess.Popen" and _is_called_by_user():
        _tell_of_command(arguments[1], arguments[2])
    elif event == "os.system" and _is_called_by_user():
        _tell_of_command([arguments[0]], None)


def _tell_of_command(command: object, folder: object) -> None:
    """Tell the listeners of each word in a subprocess's command that could be a file's name, relative to `folder`.

    The word may be a whole argument, the end of `--table=FILE`, or part of a command line for a shell.
    """
    start = os.fsdecode(folder) if isinstance(folder, str | bytes | os.PathLike) else ""
    for argument in map(os.fsdecode, command if isinstance(command, list) else ()):
        words = [argument]
        with suppress(ValueError):  # Its quotes need not pair.
            lexer = shlex.shlex(argument, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words += lexer
        for name in {*words, *(word.partition("=")[2] for word in words)} - {""}:
            _tell(Path(start, name), "hand over")


def _tell(name: object, use: Use) -> None:
    if not isinstance(name, str | bytes | os.PathLike):
        return
    file = Path(os.fsdecode(name)).absolute()
    if not _is_the_users(file):
        return
    if "__pycache__" in file.parts:
        # Python trusts bytecode by its source's size and second, which a quick edit can leave the same.
        if file.suffix == ".pyc" and use == "read":
            raise FileNotFoundError(file)  # It then reads the source.
        return
    for listener in _listeners:
        listener(file, use)
