"""Matching the labels of a user or a data set to the classes of a model's head."""

import re
from collections.abc import Callable, Sequence

from attriflow.errors import AttriflowError

_SHORTEST_ABBREVIATION = 3
_NAMES_SHOWN = 12


def class_order(model_names: Sequence[str], labels: Sequence[str], model: str) -> list[int]:
    """For each label, the index of its class in the head of the `model`, which has as many classes.

    Names decide where both sides have the same ones, without regard to case, or abbreviated, as in `pos` and `neg`.
    Other labels rename the classes by position, unless the model has one of those labels at another position.
    """
    by_position = list(range(len(labels)))
    if all(name in (str(index), f"LABEL_{index}") for index, name in enumerate(model_names)):
        return by_position
    for spelling, matches in ((str, str.__eq__), (_plain, str.__eq__), (_plain, _abbreviates)):
        if order := _one_to_one(list(map(spelling, model_names)), list(map(spelling, labels)), matches):
            return order
    plain_names = list(map(_plain, model_names))
    for index, label in enumerate(labels):
        if _plain(label) != plain_names[index] and _plain(label) in plain_names:
            shown = ", ".join(model_names[:_NAMES_SHOWN]) + (", ..." if len(model_names) > _NAMES_SHOWN else "")
            raise AttriflowError(
                f"'{label}' is class {index} of the labels, but class {plain_names.index(_plain(label))} of '{model}', "
                f"whose classes are {shown}. Use the model's names, or list yours in the model's order."
            )
    return by_position


def _one_to_one(names: list[str], labels: list[str], matches: Callable[[str, str], bool]) -> list[int] | None:
    """The index of each label's name, if each label matches exactly one name and no two labels share it."""
    order = []
    for label in labels:
        candidates = [index for index, name in enumerate(names) if matches(label, name)]
        if len(candidates) != 1:
            return None
        order += candidates
    return order if len(set(order)) == len(order) else None


def _plain(name: str) -> str:
    """A name in lower case, with spaces between its words. A leading minus sign stays."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", name.strip().casefold())


def _abbreviates(label: str, name: str) -> bool:
    short, long = sorted((label, name), key=len)
    return short == long or (len(short) >= _SHORTEST_ABBREVIATION and short.isalpha() and long.startswith(short))
