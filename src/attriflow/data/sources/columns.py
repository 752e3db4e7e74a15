"""Reading the columns that hold an example's label and its split.

On the Hub and in Parquet files, a label column may hold numbers whose class names are stored in a `ClassLabel`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from attriflow.data.cells import cell_text, name_key
from attriflow.data.classes import match_classes
from attriflow.data.readers.tables import Row
from attriflow.errors import AttriflowError, suggest

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_LIST_LABEL_VALUES = "If the file writes its labels another way, list them in 'label_values'."


def label_index(
    value: object,
    labels: Sequence[str],
    label_values: Sequence[str] | None,
    place: str,
    remedy: str = _LIST_LABEL_VALUES,
) -> int:
    """The index of the class that a label cell stands for. Raises an error at `place` if there is none.

    The cell holds one of `label_values` if those are given, and else one of `labels` or an index into them. `remedy`
    ends the message about an unknown label.
    """
    key = name_key(value)
    names = [name_key(name) for name in label_values or labels]
    if names.count(key) > 1:  # ImageNet has a 'Cardigan' and a 'cardigan', and two classes called 'crane'.
        alike = [index for index, name in enumerate(names) if name == key]
        if len(exact := [index for index in alike if (label_values or labels)[index] == value]) == 1:
            return exact[0]
        listed = " and ".join(map(str, alike))
        raise AttriflowError(f"{place}: the label '{cell_text(value)}' names the classes {listed}. Give its number.")
    if key in names:
        return names.index(key)
    # Where the names are numbers themselves, another number is a mistake and not an index.
    if not label_values and key.isdecimal() and int(key) < len(labels) and not any(map(str.isdecimal, names)):
        return int(key)
    if not key:
        raise AttriflowError(f"{place}: the label is empty. Fill it in or remove the row.")
    raise AttriflowError(
        f"{place}: unknown label '{cell_text(value)[:60]}'. {suggest(key, label_values or labels)} {remedy}"
    )


def split_name(value: object, place: str) -> str:
    """`train`, `validation` or `test`, from a cell that may also say `dev` or the like. Any other cell raises an
    error."""
    if name := _SPLIT_NAMES.get(name_key(value)):
        return name
    raise AttriflowError(f"{place}: unknown split '{cell_text(value)[:60]}'. Write train, validation or test.")


def known_split(name: str) -> str | None:
    """`train`, `validation` or `test`, from a name such as `dev` or `training`, or None if it names no split."""
    return _SPLIT_NAMES.get(name_key(name))


def parquet_class_names(file: Path, column: str) -> list[str]:
    """The class names that `datasets` has stored for a column in a Parquet file's schema, or an empty list."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        stored = (pq.read_schema(file).metadata or {}).get(b"huggingface", b"{}")
        features = json.loads(stored).get("info", {}).get("features", {})
        names_of_column = (
            feature.get("names") for name, feature in features.items() if name_key(name) == name_key(column)
        )
        return [str(name) for name in next(names_of_column, None) or ()]
    except (pa.ArrowException, OSError, ValueError, AttributeError):
        return []  # `read_rows` will say what is wrong with the file.


def class_number_cells(
    names: Sequence[str], labels: Sequence[str], label_values: Sequence[str] | None, place: str
) -> dict[str, str]:
    """A mapping such as `{"0": "negative", "1": "positive"}`, from the data's class numbers to the text to put in their
    place, so that `label_index` finds the right label.

    `names` are the data's class names, in the order of their numbers. An empty result leaves the numbers as they are.
    """
    numbers = [str(number) for number in range(len(names))]
    values = [name_key(value) for value in label_values or ()]
    if not values and set(labels) == set(numbers) != set(names):
        return {}  # The labels are the numbers themselves.
    gives_numbers = set(values) <= set(numbers) and not set(values) <= set(map(name_key, names))
    if values and not gives_numbers:
        shared_names = set(values) & set(map(name_key, names))
        return dict(zip(numbers, names, strict=True)) if shared_names else {}
    # `label_values` says which number is which label. The names can then only agree or conflict.
    ordered = [names[int(value)] for value in values] or names
    try:
        indices = match_classes(ordered, labels)
    except ValueError as error:
        raise AttriflowError(f"{place}: {error}") from None
    if not values:
        return {
            number: name if index is None else labels[index]
            for number, name, index in zip(numbers, names, indices, strict=True)
        }
    if indices != list(range(len(indices))):
        raise AttriflowError(
            f"{place}: 'label_values' makes the data's classes {', '.join(ordered)} stand for {', '.join(labels)}. "
            "Remove 'label_values', since the data names its classes."
        )
    return {}


def replace_cells(rows: Iterable[Row], column: str, cells: dict[str, str]) -> Iterator[Row]:
    """The rows, with each class number in `column` replaced by its entry in `cells`."""
    for row in rows:
        cell = cells.get(name_key(row.cells.get(column)))
        yield row if cell is None else replace(row, cells=row.cells | {column: cell})
