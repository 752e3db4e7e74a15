"""The attributes that the views read from an explanation, as a protocol, so that they need not import `Explanation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypedDict, cast

import numpy as np

Span = tuple[int, int]


@dataclass(frozen=True)
class FieldText:
    """One named text of an input, such as its question, in full, and which part of it the model has read."""

    name: str
    text: str
    read: int
    """The offset in `text` at which the part that the model has read ends."""
    start: int = 0
    """The offset in `text` at which the part that the model has read begins. It is 0, unless a question-answering model
    has read a later window of a long text."""


class Explained(Protocol):
    """An explanation as the views see it. The class `Explanation` has these attributes, and documents each of them."""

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
    """The stretch of a text too long to read at once, in which a question-answering model has found its answer.

    `field` is the text's name, and `passages_before` counts its passages before that stretch.
    """

    field: str
    start: int
    end: int
    passages_before: int


class Details(TypedDict, total=False):
    """The keys of an explanation's `details` that say what was explained, and that do not depend on the method."""

    span: Span
    foil: str | None
    response_cut: bool
    in_context: Span
    fixed: dict[str, str]
    truncated: dict[str, int]
    window: WindowDetails
    predicted_label: str
    predicted_probability: float


def details_of(explanation: Explained) -> Details:
    """An explanation's `details`, typed so that the keys in `Details` can be read."""
    return cast(Details, explanation.details)


def best_first(scores: np.ndarray, count: int) -> list[int]:
    """The positions of the `count` highest scores, best first. Of equal scores, the earlier comes first."""
    return np.argsort(-scores, kind="stable")[:count].tolist()
