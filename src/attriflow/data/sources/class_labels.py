"""Label columns that hold numbers and name their classes: `ClassLabel`, on the Hub and in Parquet files."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from attriflow.data.classes import match_classes
from attriflow.data.readers.tables import Row, name_key
from attriflow.errors import AttriflowError


def parquet_class_names(file: Path, column: str) -> list[str]:
    """The names that `datasets` has stored in a Parquet file's schema, if it has."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        stored = (pq.read_schema(file).metadata or {}).get(b"huggingface", b"{}")
        features = json.loads(stored).get("info", {}).get("features", {})
        named = (feature.get("names") for name, feature in features.items() if name_key(name) == name_key(column))
        return [str(name) for name in next(named, None) or ()]
    except (pa.ArrowException, OSError, ValueError, AttributeError):
        return []  # Reading its rows says what is wrong with the file.


def cells_for(
    names: Sequence[str], labels: Sequence[str], label_values: Sequence[str] | None, place: str
) -> dict[str, str]:
    """For each class number of the data, what its cell must say to be read as the right one of `labels`."""
    numbers = [str(number) for number in range(len(names))]
    values = [name_key(value) for value in label_values or ()]
    if not values and set(labels) == set(numbers) != set(names):
        return {}  # The labels are the numbers themselves.
    gives_numbers = set(values) <= set(numbers) and not set(values) <= set(map(name_key, names))
    if values and not gives_numbers:
        named = set(values) & set(map(name_key, names))
        return dict(zip(numbers, names, strict=True)) if named else {}
    # `label_values` says which number is which label. The names can then only agree or conflict.
    ordered = [names[int(value)] for value in values] or names
    try:
        places = match_classes(ordered, labels)
    except ValueError as error:
        raise AttriflowError(f"{place}: {error}") from None
    if not values:
        return {
            number: name if at is None else labels[at] for number, name, at in zip(numbers, names, places, strict=True)
        }
    if places != list(range(len(places))):
        raise AttriflowError(
            f"{place}: 'label_values' makes the data's classes {', '.join(ordered)} stand for {', '.join(labels)}. "
            "Remove 'label_values', since the data names its classes."
        )
    return {}


def with_cells(rows: Iterable[Row], column: str, cells: dict[str, str]) -> Iterator[Row]:
    """The rows, with each class number in `column` replaced as `cells` says."""
    for row in rows:
        cell = cells.get(name_key(row.cells.get(column)))
        yield row if cell is None else replace(row, cells=row.cells | {column: cell})
