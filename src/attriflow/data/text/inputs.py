"""Checking what a user gives a text model: one text, named fields, a pair of texts, or chat messages."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard

from attriflow.data.text.chats import is_chat, is_message, read_chat
from attriflow.data.text.parts import PAIR, Input, Parts
from attriflow.data.text.passages import read_field
from attriflow.data.text.words import check_text
from attriflow.errors import AttriflowError, suggest

if TYPE_CHECKING:
    from pandas import DataFrame

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")
GivenInput = Input | Mapping[str, object] | Sequence[str] | Sequence[Mapping[str, object]]
"""An input in any of the forms in which a user may write it, before it is checked."""


def placeholders(prompt: str) -> list[str]:
    """The names that a prompt has in braces, in order. Other braces, such as those of JSON, are plain text."""
    return _PLACEHOLDER.findall(prompt)


def is_data_frame(value: object) -> "TypeGuard[DataFrame]":
    pandas = sys.modules.get("pandas")  # Whoever has a data frame has imported it.
    return pandas is not None and isinstance(value, pandas.DataFrame)


def listed_inputs(inputs: object) -> list[GivenInput]:
    """A user's inputs as a list. A data frame gives its rows.

    A single text or mapping is refused, since iterating over it would give its letters or keys.
    """
    if is_data_frame(inputs):
        return inputs.to_dict("records")
    if isinstance(inputs, Mapping):
        raise AttriflowError("Expected a list of inputs, not a mapping. Give one mapping of fields for each: [{...}].")
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable) or getattr(inputs, "ndim", 1) == 0:
        raise AttriflowError("Expected a list of texts. Put a single text in brackets: [text].")
    return [list(row) for row in inputs] if getattr(inputs, "ndim", 1) == 2 else list(inputs)  # An array of pairs.


def read_input(value: object, place: str) -> Input:
    """Check one input as a user writes it, and return a string, or `Parts` for a chat, a pair or a mapping.

    Every key of a mapping becomes a named text, whether or not the prompt uses it. Error messages begin with `place`.
    """
    if isinstance(value, Parts):
        return value
    if is_message(value):
        raise AttriflowError(f"{place}: this is one message. Put each chat in brackets: [[message, ...]].")
    if is_chat(value):
        return read_chat(value, place)
    if isinstance(value, Mapping):
        return read_fields(value, list(value), place)
    if not isinstance(value, list | tuple):
        return check_text(value, place)
    if len(value) != 2:
        raise AttriflowError(f"{place}: a pair has two texts, not {len(value)}. Name more fields in a mapping.")
    return replace(read_fields(dict(zip(PAIR, value, strict=True)), PAIR, place), kind="pair")


def read_fields(values: Mapping[str, object], names: Sequence[str], place: str) -> Parts:
    """Check the fields called `names` in a mapping, and return them as `Parts`. Each is a text or a list of
    passages."""
    if not names:
        raise AttriflowError(f"{place}: the input has no fields. Give it a text.")
    for name in names:
        if name not in values:
            raise AttriflowError(
                f"{place}: the prompt needs the field '{name}', which is missing. {suggest(name, values)}"
            )
    texts, items = zip(*(read_field(values[name], f"{place}, field '{name}'") for name in names), strict=True)
    return Parts("fields", tuple(map(str, names)), texts, items=items if any(items) else ())
