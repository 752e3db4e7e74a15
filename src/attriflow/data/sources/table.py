"""The user's own texts: one table, or a folder of tables named after their splits."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from attriflow.data.cells import cell_text, name_key
from attriflow.data.config import Dataset
from attriflow.data.copies import majority_label, merge_copies
from attriflow.data.readers.lists import (
    holds_only_numbers,
    listed_numbers,
    parse_nested,
    parse_numbers,
    parse_word_list,
    require_finite,
)
from attriflow.data.readers.table_sizes import RowTally, require_tables
from attriflow.data.readers.tables import TABLE_SUFFIXES, Row, read_rows
from attriflow.data.records import Corpus, Record
from attriflow.data.sources.columns import (
    class_number_cells,
    known_split,
    label_index,
    parquet_class_names,
    replace_cells,
    split_name,
)
from attriflow.data.sources.passages import Passage, read_evidence, read_passages
from attriflow.data.text.chats import read_chat
from attriflow.data.text.inputs import read_fields
from attriflow.data.text.parts import Input
from attriflow.data.text.words import check_text, match_key, text_keys
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.files import is_note

NamedRow = tuple[str, Row]
"""An example's id, and its row."""
PlacedRecord = tuple[str, Record]
"""The file and line that a record was read from, and the record."""


def read(path: Path, settings: Dataset) -> Corpus:
    corpus = Corpus([], settings.class_names)
    files = table_files(path)
    require_tables(files)
    tally = RowTally(path)
    for file, split in files.items():
        add_records(corpus, _counted(file_rows(file, settings, split), tally), settings, split)
    if not corpus.records:
        raise AttriflowError(f"{path} holds no examples. Name a table, or a folder with train.csv and test.csv.")
    folder_files = sorted(path.iterdir()) if path.is_dir() else []
    if unread := [file.name for file in folder_files if file not in files and file.suffix.lower() in TABLE_SUFFIXES]:
        message = (
            f"In {path}, these files are not read: {', '.join(unread)}. Name a split's file train, validation or test."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return corpus


def _counted(rows: Iterable[NamedRow], tally: RowTally) -> Iterator[NamedRow]:
    for example_id, row in rows:
        tally.count(row.cells.values())
        yield example_id, row


def table_files(path: Path) -> dict[Path, str | None]:
    """The tables at `path`, each with the split that its file name gives. A single file has the split None."""
    if not path.is_dir():
        return {path: None}
    return {
        file: known_split(file.stem) for file in sorted(path.iterdir()) if known_split(file.stem) and not is_note(file)
    }


def column_names_to_read(settings: Dataset) -> tuple[list[str], list[str]]:
    """The columns that a data set's table must have, and those that are read if it has them."""
    columns = settings.columns
    named = [columns.label if settings.kind.has_classes else None, columns.id, columns.split, columns.group]
    return [*_free_text(settings), *(name for name in named if name)], ["id", "split", *settings.literal_braces]


def _free_text(settings: Dataset) -> list[str]:
    """The columns that hold free text, and so may hold the file's separator."""
    columns = settings.columns
    inputs = [columns.messages] if columns.messages else list(settings.field_columns.values())
    return [*inputs, *(name for name in (columns.response, columns.foil, columns.rationale, columns.evidence) if name)]


def file_rows(
    file: Path, settings: Dataset, split: str | None, extra_columns: Sequence[str] = ()
) -> Iterator[NamedRow]:
    """The rows of one of a data set's tables, each with its id. `extra_columns` are read beside the usual ones."""
    required, optional = column_names_to_read(settings)
    rows = read_rows(file, [*required, *extra_columns], optional, [*_free_text(settings), *extra_columns])
    label = settings.columns.label
    if settings.kind.has_classes and file.suffix.lower() == ".parquet" and (names := parquet_class_names(file, label)):
        rows = replace_cells(
            rows, label, class_number_cells(names, settings.class_names, settings.label_values, str(file))
        )
    return named_rows(rows, settings, split)


def named_rows(rows: Iterable[Row], settings: Dataset, split: str | None) -> Iterator[NamedRow]:
    """Yield (example id, row) for each row. Without a column of ids, the id is the row's number, as in `7` or
    `test-7`."""
    column = settings.columns.id or "id"
    for number, row in enumerate(rows, 1):
        if column in row.cells:
            example_id = row.text(column).strip()
        elif split:
            example_id = f"{split}-{number}"
        else:
            example_id = str(number)
        if not example_id:
            raise AttriflowError(f"{row.place}: the id is empty. Give each row its own id.")
        yield example_id, row


def add_records(corpus: Corpus, rows: Iterable[NamedRow], settings: Dataset, split: str | None) -> None:
    """Add the table rows to the corpus as examples. Warn if a row's evidence names a passage or sentence that it
    lacks."""
    placed = add_by_id(corpus, ((row.place, _record(name, row, settings, split)) for name, row in rows))
    if lacking := [place for place, record in placed if record.extra.get("facts_not_found")]:
        message = (
            f"{lacking[0]}: '{settings.columns.evidence}' names a passage or a sentence that the row lacks. "
            f"{len(lacking)} of the {len(placed)} rows do, and keep only their other evidence. Numbers count from 0."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)


def add_by_id(corpus: Corpus, rows: Iterable[PlacedRecord]) -> list[PlacedRecord]:
    """Add one example for each id to the corpus, and return the added examples, each with its file and line.

    A table may have one row for each annotator of an example. Such rows are merged, and take the majority's label. Rows
    with one id that differ in more than their annotations raise an error.
    """
    first_by_id: dict[str, PlacedRecord] = {}
    repeats: dict[str, list[Record]] = defaultdict(list)
    for place, record in rows:
        first_place, first = first_by_id.setdefault(record.id, (place, record))
        if record is first:
            continue
        if _without_annotation(record) != _without_annotation(first):
            raise AttriflowError(f"{place}: the id '{record.id}' is also at {first_place}. Give each row its own id.")
        repeats[record.id].append(record)
        corpus.left_out["that repeat an earlier row"] += 1
    for example_id, later in repeats.items():
        place, first = first_by_id[example_id]
        if any(record != first for record in later):
            copies = [first, *later]
            label = majority_label(copies)
            kept = next(record for record in copies if record.label == label)
            first_by_id[example_id] = place, merge_copies(kept, copies)
    corpus.records += [record for _, record in first_by_id.values()]
    return list(first_by_id.values())


def _without_annotation(record: Record) -> Record:
    """The record without what its annotators may disagree on: its label, rationale and evidence."""
    extra = {key: value for key, value in record.extra.items() if key in ("parts", "answers", "foil")}
    return replace(record, label=0, extra=extra, documents=())


def _record(example_id: str, row: Row, settings: Dataset, split: str | None) -> Record:
    columns = settings.columns
    for placeholder in settings.literal_braces:
        if placeholder in row.cells:
            raise AttriflowError(
                f"{row.place}: the prompt has {{{placeholder}}}, and the data has that column. "
                f"To fill it in, set 'fields: [text, {placeholder}]'. Otherwise take the braces out."
            )
    fields = {} if columns.messages else settings.field_columns
    passages = {
        field: read_passages(row, column, settings.unit, bool(columns.evidence)) for field, column in fields.items()
    }
    passage_lists = {field: listed for field, listed in passages.items() if listed is not None}
    label = 0
    if settings.kind.has_classes:
        label = label_index(row.cells[columns.label], settings.class_names, settings.label_values, row.place)
    text_input = _input(row, passage_lists, settings)
    split_column = columns.split or "split"
    if not split and split_column in row.cells:
        split = split_name(row.cells[split_column], row.place)
    group = row.text(columns.group).strip() if columns.group else None
    record = Record.of(example_id, label, text_input, split=split, group=group)
    if columns.response:
        record.extra["answers"] = _answers(row, columns.response, may_be_several=bool(passage_lists))
    if columns.foil:
        record.extra["foil"] = check_text(row.text(columns.foil), f"{row.place}, column '{columns.foil}'")
    if columns.rationale:
        record.extra |= _rationale(row.cells[columns.rationale], record.text or "", row.place)
    if columns.evidence:
        _add_evidence(record, row, columns.evidence, passage_lists, settings)
    if separator := settings.origin.document_in_id:
        record.documents += (example_id.partition(separator)[0],)
    return record


def _answers(row: Row, column: str, may_be_several: bool) -> list[str]:
    """The right answers in a row's `column`.

    With `may_be_several`, a list holds several answers, as beside the passages in DPR's files. Otherwise a list is one
    answer's tokens.
    """
    cell = parse_nested(row.cells[column])
    answers = [row.text(column)]
    if may_be_several and isinstance(cell, list) and cell and all(isinstance(answer, str) for answer in cell):
        answers = list(map(cell_text, cell))
    return [check_text(answer, f"{row.place}, column '{column}'") for answer in answers]


def _add_evidence(
    record: Record, row: Row, column: str, passage_lists: Mapping[str, Sequence[Passage]], settings: Dataset
) -> None:
    """Store the spans of the passages or sentences that support the answer in `record.extra["marked_spans"]`.

    The row's `column` names them. Their passages become `record.documents`, since examples that share one are not
    independent.
    """
    fields = [field for field in passage_lists if field in (settings.explained_fields or passage_lists)]
    if len(fields) != 1:
        raise AttriflowError(
            f"{row.place}: 'columns.evidence' needs one explained field that lists passages, and there are "
            f"{len(fields)}. Write the passages as a list, and name their field in 'explained_fields'."
        )
    field = fields[0]
    parts = record.parts
    facts = read_evidence(
        row, column, passage_lists[field], name_key(column) == name_key(settings.field_columns[field])
    )
    starts = [record.starts()[field] + start for start, _ in parts.items_of(parts.names.index(field))]
    spans = {(starts[number] + first, starts[number] + last) for fact in facts for number, (first, last) in fact}
    record.extra |= {"marked": [], "marked_spans": sorted(spans), "facts_not_found": facts.count([])}
    supporting = (passage_lists[field][number] for fact in facts for number, _ in fact)
    record.documents = tuple(dict.fromkeys(passage.title or passage.text for passage in supporting))


def _input(row: Row, passage_lists: Mapping[str, Sequence[Passage]], settings: Dataset) -> Input:
    """What the model is given for this row: a chat, one text, or several fields."""
    if column := settings.columns.messages:
        return read_chat_cell(row, column)
    if not settings.fields and not passage_lists:
        return check_text(row.text(settings.columns.text), row.place).strip()
    texts = {
        field: [passage.text for passage in passage_lists[field]]
        if field in passage_lists
        else row.text(column).strip()
        for field, column in settings.field_columns.items()
    }
    return read_fields(texts, list(texts), row.place)


def read_chat_cell(row: Row, column: str) -> Input:
    """The chat in a row's `column`, which holds a list of messages, or that list as JSON."""
    messages = row.cells[column]
    if isinstance(messages, str):
        with suppress(ValueError):
            messages = json.loads(messages)
    return read_chat(messages, row.place)


def _rationale(cell: object, text: str, place: str) -> dict[str, list[str] | list[float]]:
    """Parse a cell of the rationale column into `{"ranked": words}`, or `{"scores": numbers}` with one for each
    word."""
    words = parse_word_list(cell, place)
    are_words_of_text = set(text_keys(" ".join(words))) <= set(text_keys(text))
    # One NaN would turn a list of scores into a list of words.
    if not are_words_of_text and (len(words) == len(text.split()) or any(map(listed_numbers, words))):
        for word in words:
            if match_key(word) not in text_keys(text):
                require_finite(word, "score", place)
    if are_words_of_text or not holds_only_numbers(cell):
        return {"ranked": words}
    numbers = parse_numbers(cell, place)
    if len(numbers) != len(text.split()):
        raise AttriflowError(
            f"{place}: the rationale holds numbers, and not one for each word. "
            "For positions or character spans, use a reference of the kind 'positions' or 'spans'."
        )
    return {"scores": numbers}
