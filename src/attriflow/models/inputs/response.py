"""A model's response, in the form in which it is explained."""

from dataclasses import dataclass

from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError

MAX_NEW_TOKENS = 64
"""The default limit on the tokens of a generated response."""


class EmptyResponseError(AttriflowError):
    """A response has no token to explain. A study leaves the example out, and counts it."""


@dataclass(frozen=True)
class Response:
    """A model's response, and the part of it that is explained."""

    text: str
    span: Span
    """The characters of `text` that the explained tokens cover."""
    ids: tuple[int, ...]
    """The response's token ids, up to the last token that is explained."""
    explained: int
    """The number of explained tokens. They are the last ones of `ids`."""
    foil: str | None = None
    """The text of the token that the explained token is contrasted with, if there is a foil."""
    foil_id: int | None = None
    is_cut: bool = False
    """Whether generation stopped at the limit on tokens, before the model had ended its response."""
    offsets: tuple[Span, ...] = ()
    """For each explained token, the characters of `text` that it covers."""
    replaced: tuple[int, ...] = ()
    """The ids of the prompt's last tokens that merge into the response's first token, such as a closing space. They
    are dropped from the prompt."""
    place: Span | None = None
    """The characters of an extracted answer within its context. None for a generated response."""
    window_start: int = 0
    """The offset in the context at which the window that holds an extracted answer begins."""
