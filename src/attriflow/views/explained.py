"""What the views read of an explanation. `Explanation` fits it, so they need not import that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypedDict, cast

import numpy as np

Span = tuple[int, int]


@dataclass(frozen=True)
class FieldText:
    """One field of an input, as it was given."""

    name: str
    text: str
    read: int
    """The character at which the part that the model has read ends."""
    start: int = 0
    """The character at which that part begins. Only a reader's window begins later than the text."""


class Explained(Protocol):
    """`Explanation` says what each of these holds."""

    method: str
    signed: bool
    words: list[str] | None
    spans: list[Span] | None
    fields: list[str] | None
    scores: np.ndarray
    output: float
    rest: float | None
    residual: float | None
    response: str | None
    target_label: str
    picture: np.ndarray | None
    field_texts: list[FieldText]

    @property
    def details(self) -> Mapping[str, object]: ...

    @property
    def parts(self) -> Sequence["Explained"]: ...


class WindowDetails(TypedDict):
    """The part of a long field in which a reader has found its answer."""

    field: str
    start: int
    end: int
    passages_before: int


class Details(TypedDict, total=False):
    """The `details` that say what was explained, whatever the method."""

    span: Span
    foil: str | None
    response_cut: bool
    in_context: Span
    fixed: dict[str, str]
    truncated: dict[str, int]
    window: WindowDetails


def details_of(explanation: Explained) -> Details:
    return cast(Details, explanation.details)


def best_first(scores: np.ndarray, count: int) -> list[int]:
    """The positions of the highest scores. Of equal ones, the earlier comes first."""
    return np.argsort(-scores, kind="stable")[:count].tolist()
