"""A model's response, in the form in which it is explained."""

from dataclasses import dataclass

from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError

MAX_NEW_TOKENS = 64
"""The default limit on the tokens of a generated response."""


class EmptyResponseError(AttriflowError):
    """Raised if a response has no token to explain. A study skips such an example, and counts the skipped ones."""


@dataclass(frozen=True)
class Response:
    """A model's response, and the part of it that is explained."""

    text: str
    span: Span
    """The characters of `text` that the explained tokens cover."""
    ids: tuple[int, ...]
    """The response's token ids, up to the last token that is explained."""
    explained: int
    """The number of explained tokens, which are the last ones of `ids`. For an extracted answer it is always 2: one for
    the answer's start and one for its end."""
    foil: str | None = None
    """The text of the alternative token that the explained token is contrasted with ("why this and not that?").

    None if there is no such contrast.
    """
    foil_id: int | None = None
    is_cut: bool = False
    """Whether generation stopped at the limit on tokens, before the model had ended its response."""
    offsets: tuple[Span, ...] = ()
    """For each explained token, the characters of `text` that it covers."""
    replaced: tuple[int, ...] = ()
    """The ids of the prompt's last tokens that merge into the response's first token, such as a closing space. They
    are dropped from the prompt."""
    place: Span | None = None
    """The (start, end) character offsets of an extracted answer in its context. None for any other response."""
    window_start: int = 0
    """For a context that is too long and is read in windows, the character at which the window with the extracted
    answer begins. Otherwise 0."""
