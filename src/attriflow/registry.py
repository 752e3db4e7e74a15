"""A table of named methods or metrics: built-in ones load on first use, and plug-ins add themselves."""

import importlib
import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from attriflow.errors import AttriflowError, first_line, suggest
from attriflow.settings import Settings, validate

INPUTS = ("text", "image")
Options = dict[str, Any]
"""A method's or a metric's options, by name. A plug-in may take any."""
LOADING: ContextVar[str | None] = ContextVar("LOADING", default=None)
"""The plug-in file that is being run."""
PLUGIN_WATCHERS: list[Callable[[str | None], AbstractContextManager[None]]] = []
"""Each is entered around every call of a user's code, with that code's file. A study's job adds one, to learn what
the code reads."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    inputs: tuple[str, ...]
    summary: str
    module: str = ""
    """A built-in's module, below `attriflow`."""
    options: type[Settings] = Settings
    plugin: Callable[..., object] | None = None
    registered_by: str | None = field(default_factory=LOADING.get)
    """The plug-in file that registered it, which may have its function from another module."""

    def load(self) -> Any:
        return importlib.import_module(f"attriflow.{self.module}")

    @property
    def plugin_file(self) -> str | None:
        return self.plugin and inspect.unwrap(self.plugin).__code__.co_filename

    def resolve_options(self, given: Options | None, place: str) -> Options:
        """The options with their defaults filled in. An unknown one is an error."""
        if self.plugin is None:
            return validate(self.options, given or {}, place).model_dump()
        parameters = list(inspect.signature(self.plugin).parameters.values())
        known = [p.name for p in parameters[2:] if p.name != "rng" and p.kind != p.VAR_KEYWORD]
        for name in given or {}:
            if name not in known and not any(p.kind == p.VAR_KEYWORD for p in parameters):
                raise AttriflowError(f"{place}: unknown key '{name}'. {suggest(name, known)}")
        return dict(given or {})


E = TypeVar("E", bound=Entry)


class Registry(Generic[E]):
    def __init__(self, kind: str, built_in: Iterable[E]) -> None:
        self.kind = kind
        self.built_in = tuple(built_in)
        self._entries = {entry.name: entry for entry in self.built_in}

    def add(self, entry: E) -> None:
        if not isinstance(entry.name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", entry.name):
            raise AttriflowError(f"The {self.kind} name {entry.name!r} is not valid. Use letters, digits and '_'.")
        if not callable(entry.plugin):
            raise AttriflowError(f"The {self.kind} '{entry.name}' must be a function, not {entry.plugin!r:.60}.")
        earlier = self._entries.get(entry.name)
        # A notebook cell that runs again may replace its own plug-in.
        if earlier and earlier.plugin is None:
            raise AttriflowError(f"'{entry.name}' is a built-in {self.kind}. Give yours another name.")
        self._entries[entry.name] = entry

    def get(self, name: str) -> E:
        if name not in self._entries:
            self._load_entry_points(name)
        if name not in self._entries:
            self._load_entry_points()
        if name not in self._entries:
            raise AttriflowError(f"Unknown {self.kind} '{name}'. {suggest(name, self._entries)}")
        return self._entries[name]

    def all(self) -> list[E]:
        self._load_entry_points()
        return list(self._entries.values())

    def loaded_plugins(self) -> list[E]:
        """The plug-ins that this process has loaded so far."""
        return [entry for entry in self._entries.values() if entry.plugin]

    def _load_entry_points(self, name: str | None = None) -> None:
        for point in entry_points(group=f"attriflow.{self.kind}s"):
            if name in (None, point.name):
                with in_users_code(), blaming(f"The entry point '{point.name}'", None):
                    point.load()


def input_kinds(inputs: str | Iterable[str]) -> tuple[str, ...]:
    kinds = (inputs,) if isinstance(inputs, str) or not isinstance(inputs, Iterable) else tuple(inputs)
    if not kinds or not all(kind in INPUTS for kind in kinds):
        raise AttriflowError(f"inputs={inputs!r} is not valid. Write 'text', 'image' or a list of both.")
    return kinds


def summary_of(function: Callable[..., object]) -> str:
    return (inspect.getdoc(function) or "A plug-in.").splitlines()[0]


@contextmanager
def in_users_code(file: str | None = None) -> Iterator[None]:
    """Tell the watchers that the block runs a user's code, which lies in `file` if that is known."""
    with ExitStack() as stack:
        for watcher in PLUGIN_WATCHERS:
            stack.enter_context(watcher(file))
        yield


@contextmanager
def blaming(what: str, file: str | None) -> Iterator[None]:
    """Turn a fault in a user's code into one line that names its place."""
    try:
        with in_users_code(file) if file else nullcontext():
            yield
    except AttriflowError:
        raise
    except (Exception, SystemExit) as error:
        if type(error).__name__ == "OutOfMemoryError":
            raise
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
        place = f" at {file}" + (f", line {line}" if line else "") if file else ""
        raise AttriflowError(
            f"{what} failed{place}: {type(error).__name__}: {first_line(error)}. Correct it."
        ) from error
