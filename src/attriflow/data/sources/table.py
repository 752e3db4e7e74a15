"""The user's own texts: one table, or a folder of tables named after their splits."""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.copies import majority_label, merge_copies
from attriflow.data.readers.nested import parsed
from attriflow.data.readers.numbers import holds_only_numbers, listed_numbers, parse_numbers, require_finite
from attriflow.data.readers.rankings import parse_word_list
from attriflow.data.readers.tables import TABLE_SUFFIXES, Row, cell_text, name_key, read_rows
from attriflow.data.records import Corpus, Record, known_split, label_index, split_name
from attriflow.data.sources.class_labels import cells_for, parquet_class_names, with_cells
from attriflow.data.sources.passages import Passage, evidence_in, passages_in
from attriflow.data.text.chats import read_chat
from attriflow.data.text.inputs import fields_of
from attriflow.data.text.parts import Input
from attriflow.data.text.words import check_text, match_key, text_keys
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.files import is_note

NamedRow = tuple[str, Row]
"""A row with its example's id."""
PlacedRecord = tuple[str, Record]
"""A record, after the file and line that it was read from."""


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
    return {
        file: known_split(file.stem) for file in sorted(path.iterdir()) if known_split(file.stem) and not is_note(file)
    }


def wanted(settings: Dataset) -> tuple[list[str], list[str]]:
    """The required and the optional columns."""
    columns = settings.columns
    named = [columns.label if settings.kind.has_classes else None, columns.id, columns.split, columns.group]
    return [*_free_text(settings), *(name for name in named if name)], ["id", "split", *settings.literal_braces]


def _free_text(settings: Dataset) -> list[str]:
    columns = settings.columns
    inputs = [columns.messages] if columns.messages else list(settings.field_columns.values())
    return [*inputs, *(name for name in (columns.response, columns.foil, columns.rationale, columns.evidence) if name)]


def file_rows(file: Path, settings: Dataset, split: str | None, also: Sequence[str] = ()) -> Iterator[NamedRow]:
    required, optional = wanted(settings)
    rows = read_rows(file, [*required, *also], optional, [*_free_text(settings), *also])
    label = settings.columns.label
    if settings.kind.has_classes and file.suffix.lower() == ".parquet" and (names := parquet_class_names(file, label)):
        rows = with_cells(rows, label, cells_for(names, settings.class_names, settings.label_values, str(file)))
    return named_rows(rows, settings, split)


def named_rows(rows: Iterable[Row], settings: Dataset, split: str | None) -> Iterator[NamedRow]:
    column = settings.columns.id or "id"
    for number, row in enumerate(rows, 1):
        name = row.text(column).strip() if column in row.cells else f"{split}-{number}" if split else str(number)
        if not name:
            raise AttriflowError(f"{row.place}: the id is empty. Give each row its own id.")
        yield name, row


def add_records(corpus: Corpus, rows: Iterable[NamedRow], settings: Dataset, split: str | None) -> None:
    placed = add_by_id(corpus, ((row.place, _record(name, row, settings, split)) for name, row in rows))
    if lacking := [place for place, record in placed if record.extra.get("facts_not_found")]:
        message = (
            f"{lacking[0]}: '{settings.columns.evidence}' names a passage or a sentence that the row lacks. "
            f"{len(lacking)} of the {len(placed)} rows do, and keep only their other evidence. Numbers count from 0."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)


def add_by_id(corpus: Corpus, rows: Iterable[PlacedRecord]) -> list[PlacedRecord]:
    """Add one record for each id, and return those. A table may have one row for each annotator of an example."""
    firsts: dict[str, PlacedRecord] = {}
    repeats: dict[str, list[Record]] = defaultdict(list)
    for place, record in rows:
        first_place, first = firsts.setdefault(record.id, (place, record))
        if record is first:
            continue
        if _without_annotation(record) != _without_annotation(first):
            raise AttriflowError(f"{place}: the id '{record.id}' is also at {first_place}. Give each row its own id.")
        repeats[record.id].append(record)
        corpus.left_out["that repeat an earlier row"] += 1
    for name, later in repeats.items():
        place, first = firsts[name]
        if any(record != first for record in later):
            copies = [first, *later]
            kept = next(record for record in copies if record.label == majority_label(copies))
            firsts[name] = place, merge_copies(kept, copies)
    corpus.records += [record for _, record in firsts.values()]
    return list(firsts.values())


def _without_annotation(record: Record) -> Record:
    extra = {key: value for key, value in record.extra.items() if key in ("parts", "answers", "foil")}
    return replace(record, label=0, extra=extra, documents=())


def _record(name: str, row: Row, settings: Dataset, split: str | None) -> Record:
    columns, split_column = settings.columns, settings.columns.split or "split"
    for braces in set(settings.literal_braces) & row.cells.keys():
        raise AttriflowError(
            f"{row.place}: the prompt has {{{braces}}}, and the data has that column. "
            f"To fill it in, set 'fields: [text, {braces}]'. Otherwise take the braces out."
        )
    labels, values = settings.class_names, settings.label_values
    fields = {} if columns.messages else settings.field_columns
    passages = {
        field: passages_in(row, column, settings.unit, bool(columns.evidence)) for field, column in fields.items()
    }
    lists = {field: listed for field, listed in passages.items() if listed is not None}
    record = Record.of(
        name,
        label_index(row.cells[columns.label], labels, values, row.place) if settings.kind.has_classes else 0,
        _input(row, lists, settings),
        split=split or (split_name(row.cells[split_column], row.place) if split_column in row.cells else None),
        group=row.text(columns.group).strip() if columns.group else None,
    )
    if columns.response:
        record.extra["answers"] = _answers(row, columns.response, may_be_several=bool(lists))
    if columns.foil:
        record.extra["foil"] = check_text(row.text(columns.foil), f"{row.place}, column '{columns.foil}'")
    if columns.rationale:
        record.extra |= _rationale(row.cells[columns.rationale], record.text or "", row.place)
    if columns.evidence:
        _add_evidence(record, row, columns.evidence, lists, settings)
    if separator := settings.origin.document_in_id:
        record.documents += (name.partition(separator)[0],)
    return record


def _answers(row: Row, column: str, may_be_several: bool) -> list[str]:
    """Beside passages, a list holds several right answers, as in DPR's files. Elsewhere it is one answer's tokens."""
    cell, answers = parsed(row.cells[column]), [row.text(column)]
    if may_be_several and isinstance(cell, list) and cell and all(isinstance(answer, str) for answer in cell):
        answers = list(map(cell_text, cell))
    return [check_text(answer, f"{row.place}, column '{column}'") for answer in answers]


def _add_evidence(
    record: Record, row: Row, column: str, lists: Mapping[str, Sequence[Passage]], settings: Dataset
) -> None:
    """Mark the supporting passages or sentences in the record's whole text. Those passages are its documents."""
    fields = [field for field in lists if field in (settings.explained_fields or lists)]
    if len(fields) != 1:
        raise AttriflowError(
            f"{row.place}: 'columns.evidence' needs one explained field that lists passages, and there are "
            f"{len(fields)}. Write the passages as a list, and name their field in 'explained_fields'."
        )
    (field,), parts = fields, record.parts
    facts = evidence_in(row, column, lists[field], name_key(column) == name_key(settings.field_columns[field]))
    starts = [record.starts()[field] + start for start, _ in parts.items_of(parts.names.index(field))]
    spans = {(starts[number] + first, starts[number] + last) for fact in facts for number, (first, last) in fact}
    record.extra |= {"marked": [], "marked_spans": sorted(spans), "facts_not_found": facts.count([])}
    supporting = (lists[field][number] for fact in facts for number, _ in fact)
    record.documents = tuple(dict.fromkeys(passage.title or passage.text for passage in supporting))


def _input(row: Row, lists: Mapping[str, Sequence[Passage]], settings: Dataset) -> Input:
    if column := settings.columns.messages:
        return chat_in(row, column)
    if not settings.fields and not lists:
        return check_text(row.text(settings.columns.text), row.place).strip()
    texts = {
        field: [passage.text for passage in lists[field]] if field in lists else row.text(column).strip()
        for field, column in settings.field_columns.items()
    }
    return fields_of(texts, list(texts), row.place)


def chat_in(row: Row, column: str) -> Input:
    """A spreadsheet holds the messages as JSON."""
    messages = row.cells[column]
    if isinstance(messages, str):
        with suppress(ValueError):
            messages = json.loads(messages)
    return read_chat(messages, row.place)


def _rationale(cell: object, text: str, place: str) -> dict[str, list[str] | list[float]]:
    """Ranked words, or one number for each word of the text."""
    words = parse_word_list(cell, place)
    are_its_words = set(text_keys(" ".join(words))) <= set(text_keys(text))
    # One NaN would turn a list of scores into a list of words.
    if not are_its_words and (len(words) == len(text.split()) or any(map(listed_numbers, words))):
        for word in words:
            if match_key(word) not in text_keys(text):
                require_finite(word, "score", place)
    if are_its_words or not holds_only_numbers(cell):
        return {"ranked": words}
    numbers = parse_numbers(cell, place)
    if len(numbers) != len(text.split()):
        raise AttriflowError(
            f"{place}: the rationale holds numbers, and not one for each word. "
            "For positions or character spans, use a reference of the kind 'positions' or 'spans'."
        )
    return {"scores": numbers}
