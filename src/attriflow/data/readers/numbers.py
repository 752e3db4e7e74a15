"""Numbers within a table's cell. A list's shape says what its numbers mean, so none is flattened."""

import math
import re

from attriflow.data.readers.tables import cell_text
from attriflow.errors import AttriflowError

_NUMBER = re.compile(r"(?<![\d.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_INNERMOST_LIST = re.compile(r"[(\[][^][()]*[])]")


def holds_only_numbers(value: object) -> bool:
    """Whether a cell has nothing but numbers, brackets and separators, in any shape."""
    return not re.sub(r"[][(){},;|\s]", "", _NUMBER.sub("", cell_text(value)))


def listed_numbers(value: object) -> list[float] | None:
    """The numbers of one flat list, however it is written out. None if the cell holds anything else.

    Two kinds of separator, as in `0,5; 0,2`, are decimal commas or groups, and so make no flat list.
    """
    text = cell_text(value)
    separators = {between.strip() for between in _NUMBER.split(text)[1:-1]}
    if not holds_only_numbers(text) or len(re.findall(r"[({\[]", text)) > 1 or len(separators) > 1:
        return None
    return [float(number) for number in _NUMBER.findall(text)] if separators <= {"", ",", ";", "|"} else None


def listed_lists(text: str) -> list[list[float]] | None:
    """The inner lists of `[[0 3] [8 11]]`, as NumPy prints them, or of `(0, 3), (8, 11)`. None for any other shape."""
    if not re.fullmatch(r"\s*[(\[]?\s*(?:#[,;|\s]*)+[])]?\s*", _INNERMOST_LIST.sub("#", text)):
        return None
    lists = [listed_numbers(inner) for inner in _INNERMOST_LIST.findall(text)]
    return None if None in lists or "#" in text else [numbers or [] for numbers in lists]


def parse_numbers(value: object, place: str) -> list[float]:
    """One flat list of finite numbers, or an error."""
    if (numbers := listed_numbers(value)) is None:
        shape = ": one flat list, with one kind of separator and decimal points" if holds_only_numbers(value) else ""
        raise AttriflowError(
            f"{place}: expected a list of numbers, not {cell_text(value)[:60]!r}. Write it as [0, 3, 4]{shape}."
        )
    for number in numbers:
        require_finite(number, "value", place)
    return numbers


def require_finite(value: object, what: str, place: str) -> None:
    """Refuse NaN and the infinities, however they are spelled. `float` reads them, and sorting misplaces them."""
    try:
        is_finite = math.isfinite(float(str(value).replace(",", ".")))
    except ValueError:
        return
    if not is_finite:
        raise AttriflowError(f"{place}: the {what} '{value}' is not a finite number. Correct it, or remove the word.")
