"""The user's own texts: one table, or a folder of tables named after their splits."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.inputs import Input, fields_of, read_chat
from attriflow.data.rankings import listed_numbers, parse_word_list
from attriflow.data.records import Corpus, Record, known_split, label_index, split_name
from attriflow.data.tables import TABLE_SUFFIXES, Row, read_rows
from attriflow.data.words import check_text, text_keys
from attriflow.errors import AttriflowError, AttriflowWarning

NamedRow = tuple[str, Row]
"""A row with its example's id."""


def read(path: Path, settings: Dataset) -> Corpus:
    corpus, files = Corpus([], settings.class_names), table_files(path)
    for file, split in files.items():
        add_records(corpus, file_rows(file, settings, split), settings, split)
    if not corpus.records:
        raise AttriflowError(f"{path} holds no examples. Name a table, or a folder with train.csv and test.csv.")
    others = sorted(path.iterdir()) if path.is_dir() else []
    if unread := [file.name for file in others if file not in files and file.suffix.lower() in TABLE_SUFFIXES]:
        message = (
            f"In {path}, these files are not read: {', '.join(unread)}. Name a split's file train, validation or test."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return corpus


def table_files(path: Path) -> dict[Path, str | None]:
    """Each table, with the split that its name gives."""
    if not path.is_dir():
        return {path: None}
    return {file: known_split(file.stem) for file in sorted(path.iterdir()) if known_split(file.stem)}


def wanted(settings: Dataset) -> tuple[list[str], list[str]]:
    """The required and the optional columns."""
    columns = settings.columns
    named = [None if settings.generates else columns.label, columns.id, columns.split, columns.group]
    return [*_free_text(settings), *(name for name in named if name)], ["id", "split", *settings.literal_braces]


def _free_text(settings: Dataset) -> list[str]:
    columns = settings.columns
    inputs = [columns.messages] if columns.messages else list(settings.field_columns.values())
    return [*inputs, *(name for name in (columns.response, columns.foil, columns.rationale) if name)]


def file_rows(file: Path, settings: Dataset, split: str | None, also: Sequence[str] = ()) -> Iterator[NamedRow]:
    required, optional = wanted(settings)
    return named_rows(read_rows(file, [*required, *also], optional, [*_free_text(settings), *also]), settings, split)


def named_rows(rows: Iterable[Row], settings: Dataset, split: str | None) -> Iterator[NamedRow]:
    column = settings.columns.id or "id"
    for number, row in enumerate(rows, 1):
        name = row.text(column).strip() if column in row.cells else f"{split}-{number}" if split else str(number)
        if not name:
            raise AttriflowError(f"{row.place}: the id is empty. Give each row its own id.")
        yield name, row


def add_records(corpus: Corpus, rows: Iterable[NamedRow], settings: Dataset, split: str | None) -> None:
    """A table may have one row for each annotator of an example."""
    seen: dict[str, tuple[str, Record]] = {}
    for name, row in rows:
        record = _record(name, row, settings, split)
        if name not in seen:
            seen[name] = (row.place, record)
            corpus.records.append(record)
        elif seen[name][1] == record:
            corpus.left_out["that repeat an earlier row"] += 1
        else:
            raise AttriflowError(f"{row.place}: the id '{name}' is also at {seen[name][0]}. Give each row its own id.")


def _record(name: str, row: Row, settings: Dataset, split: str | None) -> Record:
    columns, split_column = settings.columns, settings.columns.split or "split"
    for braces in set(settings.literal_braces) & row.cells.keys():
        raise AttriflowError(
            f"{row.place}: the prompt has {{{braces}}}, and the data has that column. "
            f"To fill it in, set 'fields: [text, {braces}]'. Otherwise take the braces out."
        )
    labels, values = settings.class_names, settings.label_values
    record = Record.of(
        name,
        0 if settings.generates else label_index(row.cells[columns.label], labels, values, row.place),
        _input(row, settings),
        split=split or (split_name(row.cells[split_column], row.place) if split_column in row.cells else None),
        group=row.text(columns.group).strip() if columns.group else None,
    )
    if columns.response:
        record.extra["answers"] = [check_text(row.text(columns.response), f"{row.place}, column '{columns.response}'")]
    if columns.foil:
        record.extra["foil"] = check_text(row.text(columns.foil), f"{row.place}, column '{columns.foil}'")
    if columns.rationale:
        record.extra |= _rationale(row.cells[columns.rationale], record.text or "", row.place)
    return record


def _input(row: Row, settings: Dataset) -> Input:
    if column := settings.columns.messages:
        return chat_in(row, column)
    if not settings.fields:
        return check_text(row.text(settings.columns.text), row.place).strip()
    texts = {field: row.text(column).strip() for field, column in settings.field_columns.items()}
    return fields_of(texts, settings.fields, row.place)


def chat_in(row: Row, column: str) -> Input:
    """A spreadsheet holds the messages as JSON."""
    messages = row.cells[column]
    with suppress(TypeError, ValueError):
        messages = json.loads(messages)
    return read_chat(messages, row.place)


def _rationale(cell: object, text: str, place: str) -> dict[str, list[str] | list[float]]:
    """Ranked words, or one number for each word of the text."""
    words, numbers = parse_word_list(cell, place), listed_numbers(cell)
    if not numbers or set(text_keys(" ".join(words))) <= set(text_keys(text)):
        return {"ranked": words}
    if len(numbers) != len(text.split()):
        raise AttriflowError(
            f"{place}: the rationale holds numbers, and not one for each word. "
            "For positions or character spans, use a reference of the kind 'positions' or 'spans'."
        )
    return {"scores": numbers}
