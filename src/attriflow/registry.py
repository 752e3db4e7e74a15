"""A table of named methods or metrics: built-in ones load on first use, and plug-ins add themselves."""

import importlib
import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoints, entry_points
from typing import Any, Generic, TypeVar

from attriflow.errors import AttriflowError, first_line, suggest
from attriflow.settings import Settings, validate

INPUTS = ("text", "image")
"""The kinds of input that a method or a metric can take."""
Options = dict[str, Any]
"""A method's or a metric's options, by name. A plug-in may take any."""
LOADING: ContextVar[str | None] = ContextVar("LOADING", default=None)
"""The path of the plug-in file that is being loaded, or None while none is."""
PLUGIN_WATCHERS: list[Callable[[str | None], AbstractContextManager[None]]] = []
"""Functions that take the path of a user's code, or None, and return a context manager to run that code in.

A study's job adds one, to learn which files and environment variables the code reads.
"""


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What a registry knows about one method, or one family of metrics computed together, built in or a plug-in."""

    name: str
    inputs: tuple[str, ...]
    """The kinds of input that the method or metric takes, of those in `INPUTS`."""
    summary: str
    """One line about the method or metric, for `attriflow list`."""
    module: str = ""
    """The name of the module below `attriflow` that implements a built-in. It is empty for a plug-in."""
    options: type[Settings] = Settings
    """The class that declares a built-in's options and their defaults."""
    plugin: Callable[..., object] | None = None
    """The user's function, or None for a built-in."""
    registered_by: str | None = field(default_factory=LOADING.get)
    """The path of the plug-in file that registered this entry, or None if no such file did, as for a built-in.

    The function may be defined in another file.
    """

    def load(self) -> Any:
        """Import a built-in's module, and return it."""
        return importlib.import_module(f"attriflow.{self.module}")

    @property
    def plugin_file(self) -> str | None:
        """The path of the file that defines a plug-in's function, or None for a built-in."""
        if self.plugin is None:
            return None
        function = inspect.unwrap(self.plugin.func if isinstance(self.plugin, partial) else self.plugin)
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        return code.co_filename if code else None

    def plugin_defaults(self) -> Options:
        """The defaults of a plug-in's options, as JSON. Empty for a built-in."""
        parameters = list(inspect.signature(self.plugin).parameters.values())[2:] if self.plugin else []
        return {
            parameter.name: _as_json(parameter.default)
            for parameter in parameters
            if parameter.default is not parameter.empty and parameter.name != "rng"
        }

    def resolve_options(self, options: Options | None, place: str) -> Options:
        """Check a user's options, and return them. A built-in's defaults are filled in, and a plug-in's are not.

        An unknown option raises an error that starts with `place`.
        """
        options = options or {}
        if self.plugin is None:
            return validate(self.options, options, place).model_dump()
        parameters = list(inspect.signature(self.plugin).parameters.values())
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            known = [parameter.name for parameter in parameters[2:] if parameter.name != "rng"]
            for name in options:
                if name not in known:
                    raise AttriflowError(f"{place}: unknown key '{name}'. {suggest(name, known)}")
        return dict(options)


def _as_json(value: object) -> object:
    """The value as JSON. What JSON cannot hold, such as a function or infinity, becomes its name or its `repr`."""
    with suppress(TypeError, ValueError):
        return json.loads(json.dumps(value, allow_nan=False))
    return getattr(value, "__qualname__", repr(value))


E = TypeVar("E", bound=Entry)


class Registry(Generic[E]):
    """All methods, or all metric families (metrics computed together), by name. `kind` is "method" or "metric"."""

    def __init__(self, kind: str, built_in: Iterable[E], hint: Callable[[str], str | None] = lambda name: None) -> None:
        """`hint` may say what a user means by a name that is no entry's, where the nearest name would not help."""
        self.kind, self._hint = kind, hint
        self.built_in = tuple(built_in)
        self._entries = {entry.name: entry for entry in self.built_in}

    def add(self, entry: E) -> None:
        """Register a plug-in. It may replace an earlier plug-in, as when a notebook cell runs again, but no
        built-in."""
        if not isinstance(entry.name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", entry.name):
            raise AttriflowError(f"The {self.kind} name {entry.name!r} is not valid. Use letters, digits and '_'.")
        if not callable(entry.plugin):
            raise AttriflowError(f"The {self.kind} '{entry.name}' must be a function, not {entry.plugin!r:.60}.")
        earlier = self._entries.get(entry.name)
        if earlier and earlier.plugin is None:
            raise AttriflowError(f"'{entry.name}' is a built-in {self.kind}. Give yours another name.")
        self._entries[entry.name] = entry

    def get(self, name: str) -> E:
        """The entry called `name`. If none is registered yet, the installed packages' entry points are tried."""
        if name not in self._entries:
            self._load_entry_points(name)
        if name not in self._entries:
            self._load_entry_points()
        if name not in self._entries:
            raise AttriflowError(f"Unknown {self.kind} '{name}'. {self._hint(name) or suggest(name, self._entries)}")
        return self._entries[name]

    def all(self) -> list[E]:
        """Every entry, with those that installed packages offer through entry points."""
        self._load_entry_points()
        return list(self._entries.values())

    def loaded_plugins(self) -> list[E]:
        """The plug-ins that this process has loaded so far."""
        return [entry for entry in self._entries.values() if entry.plugin]

    def refuse_hidden_plugins(self, names: Iterable[str]) -> None:
        """Raise an error if one of `names` is both a built-in's name and that of an installed package's entry point.

        `get` would return the built-in, and its results would pass for those of the package's plug-in.
        """
        built_in_names = {entry.name for entry in self.built_in}.intersection(names)
        for point in self._entry_points():
            if point.name in built_in_names:
                package = point.dist.name if point.dist else point.module
                raise AttriflowError(
                    f"The package '{package}' offers a {self.kind} '{point.name}', which is a built-in {self.kind}'s "
                    "name. Give the package's entry point and function another name, or uninstall it."
                )

    def _entry_points(self) -> EntryPoints:
        return entry_points(group=f"attriflow.{self.kind}s")

    def _load_entry_points(self, name: str | None = None) -> None:
        """Import the installed plug-in that has this name, or by default all installed plug-ins."""
        for point in self._entry_points():
            if name in (None, point.name):
                with in_users_code(), blaming(f"The entry point '{point.name}'", None):
                    point.load()


def input_kinds(inputs: str | Iterable[str]) -> tuple[str, ...]:
    """A plug-in's argument `inputs`, which is one kind of input or several, as a checked tuple."""
    kinds = (inputs,) if isinstance(inputs, str) or not isinstance(inputs, Iterable) else tuple(inputs)
    if not kinds or not all(kind in INPUTS for kind in kinds):
        raise AttriflowError(f"inputs={inputs!r} is not valid. Write 'text', 'image' or a list of both.")
    return kinds


def summary_of(function: Callable[..., object]) -> str:
    """The first line of a plug-in function's docstring, or "A plug-in." if it has none."""
    return (inspect.getdoc(function) or "A plug-in.").splitlines()[0]


@contextmanager
def in_users_code(file: str | None = None) -> Iterator[None]:
    """Mark the block as running a user's code, so that a study's job notes which files and variables it reads.

    This enters each of `PLUGIN_WATCHERS`. `file` is that code's file, if known.
    """
    with ExitStack() as stack:
        for watcher in PLUGIN_WATCHERS:
            stack.enter_context(watcher(file))
        yield


@contextmanager
def blaming(subject: str, file: str | None) -> Iterator[None]:
    """Turn an exception in a user's code into a one-line `AttriflowError`, which names its line in `file`.

    `subject` opens the message, as in "The plug-in". Running out of GPU memory is passed on as it is.
    """
    try:
        with in_users_code(file) if file else nullcontext():
            yield
    except AttriflowError:
        raise
    except (Exception, SystemExit) as error:
        if type(error).__name__ == "OutOfMemoryError":
            raise
        place = f" at {_place_in_file(error, file)}" if file else ""
        raise AttriflowError(
            f"{subject} failed{place}: {type(error).__name__}: {first_line(error)}. Correct it."
        ) from error


def _place_in_file(error: BaseException, file: str) -> str:
    """A text like `my_method.py, line 12` for where in `file` the error arose, or just `file` if no line is known."""
    if isinstance(error, SyntaxError):
        line = error.lineno
    else:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        line = lines[-1] if lines else None
    return f"{file}, line {line}" if line else file
