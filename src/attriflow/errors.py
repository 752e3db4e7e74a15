"""The errors and warnings that a user can cause, and helpers for wording them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral
from types import UnionType


class AttriflowError(Exception):
    """Base of every error that a user can cause. The message names the fault, its place and the remedy."""


class UnsupportedError(AttriflowError):
    """A method cannot work on this model. A study lists the combination as skipped."""


class MadeElsewhereError(AttriflowError):
    """A metric wants a method to run again, but its scores were made elsewhere. The metric is undefined for it."""


class NotFiniteError(AttriflowError):
    """A model, a method or a metric gave NaN or infinity for some input. A study counts that example, and goes on."""


class AttriflowWarning(UserWarning):
    """A warning about something that affects a result without making it invalid, such as a truncated input."""


class CaveatWarning(AttriflowWarning):
    """A warning that a method is not all that its name promises on this model. A study's report repeats it."""


class NotRepeatableWarning(AttriflowWarning):
    """A warning that training is not deterministic here, so the same seed may give other weights next time."""


def suggest(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the name in `known` that is nearest to the wrong `name`, or else lists the known names."""
    names = sorted(set(map(str, known)))
    if near := get_close_matches(str(name), names, n=1, cutoff=0.6):
        return f"Did you mean '{near[0]}'?"
    if not names:
        return "There is none to choose from."
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."


def require_type(name: str, value: object, allowed: type | UnionType, expected: str) -> None:
    """Refuse a public function's argument of a wrong type. `expected` says in words what is `allowed`."""
    if not isinstance(value, allowed):
        raise AttriflowError(f"'{name}' must be {expected}, not the {type(value).__name__} {value!r:.60}.")


def require_count(name: str, value: object) -> None:
    """Refuse a public function's argument unless it is a positive whole number."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise AttriflowError(f"{name} must be a positive whole number, not {value!r:.60}.")


def first_line(error: BaseException) -> str:
    """The first line of an error's message, shortened, for quoting a library's error in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300].rstrip(".") if lines else type(error).__name__


def describe_os_error(error: OSError) -> str:
    """An operating system's error as one sentence, which starts with its file if it has one."""
    place = f"{error.filename}: " if error.filename else ""
    return f"{place}{error.strerror or first_line(error)}."


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Put `place`, such as a file or an example, before the message of any `AttriflowError` that the block raises."""
    try:
        yield
    except AttriflowError as error:
        raise type(error)(f"{place}: {error}") from None
