"""The text that a model gives, as it is explained."""

from dataclasses import dataclass

from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError

MAX_NEW_TOKENS = 64


class EmptyResponseError(AttriflowError):
    """There is nothing to explain. A study leaves the example out, and counts it."""


@dataclass(frozen=True)
class Response:
    """A model's response, and the part of it that is explained."""

    text: str
    span: Span
    """The characters of the explained tokens."""
    ids: tuple[int, ...]
    """Its tokens, up to the last one explained."""
    explained: int
    """How many of those, counted from the end, are explained."""
    foil: str | None = None
    """The text of the one token that the explained one is set against."""
    foil_id: int | None = None
    is_cut: bool = False
    """Whether generating stopped at the limit, and not at the response's own end."""
    offsets: tuple[Span, ...] = ()
    """The characters of each explained token."""
    replaced: tuple[int, ...] = ()
    """The prompt's last tokens, which its first one takes in."""
    place: Span | None = None
    """For an extracted answer: its characters in the context."""
    window_start: int = 0
    """For an extracted answer: the character of the context at which the window that gave it begins."""
