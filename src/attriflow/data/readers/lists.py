"""Reading a list that is written in one cell of a table: of objects, of numbers or of words.

A list of lists is never flattened, since its shape says what its numbers mean.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress

from attriflow.data.cells import cell_text
from attriflow.errors import AttriflowError

_ITEM_END = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[]}])(\s+(?=['"[{]))?""")
"""Matches a quoted text or a closing bracket, either of which ends an item of a printed list.

The second group is any whitespace that alone separates it from the next item, as NumPy prints lists without commas.
"""
_NUMBER = re.compile(r"(?<![\d.])-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_INNERMOST_LIST = re.compile(r"[(\[][^][()]*[])]")


def parse_nested(cell: object) -> object:
    """The list or object that a cell of text spells out, as JSON or as Python or NumPy prints it.

    Any other cell is returned unchanged, and so is a list that cannot be parsed.
    """
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell, strict=False)
    with_commas = _ITEM_END.sub(lambda end: f"{end[1]}," if end[2] else end[1], cell.strip())
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of the backslashes in a text that is no literal.
        return ast.literal_eval(with_commas)
    return cell


def listed_items(value: object) -> list[object] | None:
    """The items of a list, or None if `value` is no list.

    A dict of equally long lists counts as a list of dicts, since the Hub stores those in that form: `{"a": [1, 2]}`
    gives `[{"a": 1}, {"a": 2}]`.
    """
    if not isinstance(value, Mapping):
        return value if isinstance(value, list) else None
    if not all(isinstance(column, list) for column in value.values()) or len(set(map(len, value.values()))) > 1:
        return None
    return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]


def first_value(item: Mapping[str, object], keys: tuple[str, ...]) -> object:
    """The first value other than None that `item` has under one of `keys`, or None.

    The keys are different tools' names for one thing, such as `start` and `begin`.
    """
    return next((item[key] for key in keys if item.get(key) is not None), None)


def holds_only_numbers(value: object) -> bool:
    """Whether a table cell has nothing but numbers, brackets and separators, however they are nested. True if empty."""
    return not re.sub(r"[][(){},;|\s]", "", _NUMBER.sub("", cell_text(value)))


def listed_numbers(value: object) -> list[float] | None:
    """The numbers in a table cell that holds one flat list, such as `[0, 3]` or `0; 3`. None if it holds anything else.

    A cell with two kinds of separator, such as `0,5; 0,2`, gives None too: it may mean decimal commas or pairs.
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
    """The numbers in a table cell that holds one flat list of finite numbers.

    Any other cell raises an error that begins with `place`, the cell's file and line.
    """
    if (numbers := listed_numbers(value)) is None:
        shape = ": one flat list, with one kind of separator and decimal points" if holds_only_numbers(value) else ""
        raise AttriflowError(
            f"{place}: expected a list of numbers, not {cell_text(value)[:60]!r}. Write it as [0, 3, 4]{shape}."
        )
    for number in numbers:
        require_finite(number, "value", place)
    return numbers


def require_finite(value: object, noun: str, place: str) -> None:
    """Raise an error if `value` spells NaN or an infinity, which `float` would read and sorting would misplace.

    `noun` is what the message calls the value, such as "score". A value that is no number at all passes.
    """
    try:
        is_finite = math.isfinite(float(str(value).replace(",", ".")))
    except ValueError:
        return
    if not is_finite:
        raise AttriflowError(f"{place}: the {noun} '{value}' is not a finite number. Correct it, or remove the word.")


def parse_word_list(value: object, place: str) -> list[str]:
    """The words in a cell, best first.

    The cell holds a list, a list written out in brackets, or words with commas, semicolons, bars or spaces between
    them. A list's items may be objects with a `word`, and a `rank`, `score` or `weight`.
    """
    if isinstance(value, str) and value.strip().startswith("["):
        items = parse_nested(value)
        if not isinstance(items, list):
            items = listed_numbers(value)  # NumPy prints numbers without commas.
        if items is None:
            raise AttriflowError(f'{place}: the list of words is broken. Write it as ["best", "next"].')
        value = items
    if not isinstance(value, list | dict):
        return [word for word in re.split(r"[\s;|]+|,(?!\d)|(?<!\d),", cell_text(value)) if word]
    words = [item.get("word") if isinstance(item, dict) else item for item in value]
    if isinstance(value, dict) or not all(isinstance(word, str | int | float) for word in words):
        raise AttriflowError(f'{place}: expected a list of words. Write it as ["best", "next"].')
    for item in value:
        if isinstance(item, float):
            require_finite(item, "value", place)
        elif isinstance(item, dict):
            for key in ("rank", "score", "weight"):
                require_finite(item.get(key), key, place)
    return [cell_text(words[index]) for index in _best_first(value)]


def _best_first(items: list[object]) -> list[int]:
    """The indices of a list's items, best first: by their `rank`, `score` or `weight` if all have one, else as listed.

    Such items need sorting, since they may be listed in the text's order. A list that is already in descending order of
    absolute score keeps its order.
    """
    order = list(range(len(items)))
    for key in ("rank", "score", "weight"):
        cells = [listed_numbers(item.get(key)) if isinstance(item, dict) else None for item in items]
        numbers = [cell[0] for cell in cells if cell]
        if len(numbers) == len(items):
            is_by_size = key != "rank" and numbers == sorted(numbers, key=abs, reverse=True)
            return order if is_by_size else sorted(order, key=numbers.__getitem__, reverse=key != "rank")
    return order
