"""Reading a user's rationales that are given as the positions of words, as spans of characters, or as words' scores."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np

from attriflow.data.config import Dataset, Reference
from attriflow.data.readers.lists import parse_numbers
from attriflow.data.readers.rankings import Rankings
from attriflow.data.readers.tables import Row, read_rows, record_rows
from attriflow.data.records import Record
from attriflow.data.references.grades import Grades, field_text, rationale_from, span_grades, word_grades, word_scores
from attriflow.data.references.rationales import ReferenceSet, by_record_id
from attriflow.data.references.spans import Mark, MarkedCell, read_marks, visible_characters
from attriflow.data.sources import hub
from attriflow.data.sources.columns import known_split
from attriflow.data.sources.table import NamedRow, file_rows, named_rows, table_files
from attriflow.data.text.words import match_key, text_keys

_MAJORITY = 0.5


def from_columns(reference: Reference, dataset: Dataset, records: Sequence[Record]) -> ReferenceSet:
    """The examples' rationales, from the table columns that a reference of kind `positions`, `spans` or `scores` names.

    Several rows with one id are that example's annotators, and their scores for each character are averaged. For
    `positions` and `spans`, a character counts as marked if half or more of the annotators mark it. For `scores`, it
    counts as marked if its mean score is above 0.
    """
    columns = dataset.marked_columns(reference)
    rows: dict[str, list[Row]] = {}
    for example_id, row in _annotation_rows(reference, dataset, list(columns.values())):
        rows.setdefault(example_id, []).append(row)
    rows = by_record_id(rows, records)
    for record in records:
        for example_id in record.extra.get("aligned_copies", ()):
            if example_id in rows:
                rows[record.id] = [*rows.get(record.id, ()), *rows[example_id]]
    spans = _read_span_marks(rows, columns, records, dataset) if reference.kind == "spans" else {}
    is_graded = reference.kind == "scores" or any(len(annotations) > 1 for annotations in rows.values())
    reference_set = ReferenceSet()
    for record in records:
        reference_set.counts["missing_examples"] += record.id not in rows
        if record.id in rows:
            grades = np.mean([_row_grades(row, reference.kind, columns, record, spans) for row in rows[record.id]], 0)
            rationale = rationale_from(grades, grades > 0 if reference.kind == "scores" else grades >= _MAJORITY)
            rationale.fields = list(columns)
            if not is_graded:
                rationale.graded = None
            reference_set.rationales[record.id] = rationale
            reference_set.counts["empty_rationales"] += not rationale.marked
    return reference_set


def from_scored_words(rankings: Rankings, records: Sequence[Record]) -> ReferenceSet:
    """The records' rationales, from lists of words with a score for each.

    If a list is the text's words in order, each word takes its own score. Otherwise every occurrence of a word takes
    the highest score that the list gives that word.
    """
    words = by_record_id(rankings.words, records)
    scores = by_record_id(rankings.scores, records)
    reference_set = ReferenceSet()
    for record in records:
        reference_set.counts["missing_examples"] += record.id not in scores
        if record.id not in scores:
            continue
        text_words = text_keys(record.text or "")
        listed_words = [match_key(word) for word in words[record.id]]
        highest: dict[str, float] = {}
        for word, score in zip(listed_words, scores[record.id], strict=True):
            highest[word] = max(highest.get(word, score), score)
        graded_words = (
            scores[record.id] if text_words == listed_words else [highest.get(word, 0.0) for word in text_words]
        )
        grades = word_grades(record.text or "", graded_words)
        reference_set.rationales[record.id] = rationale_from(grades, grades > 0)
        reference_set.counts["empty_rationales"] += not reference_set.rationales[record.id].marked
        reference_set.counts["invented_words"] += len(highest.keys() - set(text_words))
    return reference_set


def _annotation_rows(reference: Reference, dataset: Dataset, columns: list[str]) -> Iterator[NamedRow]:
    """The table rows that hold the annotations, each as (example id, row).

    They come from the table at `reference.path`, or without one from the data set's own tables.
    """
    if reference.path:
        texts = list(dataset.field_columns.values()) if reference.kind == "spans" else []
        rows = read_rows(Path(reference.path), [dataset.columns.id or "id", *columns], texts)
        return named_rows(rows, dataset, None)
    files = table_files(Path(dataset.path or "."))
    return (row for file, split in files.items() for row in file_rows(file, dataset, split, columns))


def _data_rows(dataset: Dataset) -> Iterator[NamedRow]:
    """Yield (example id, row) for the rows that the examples were made from.

    Yields nothing unless the data set's `path` holds tables, or a copy of a Hub data set for `source: hub`.
    """
    if dataset.path and dataset.origin.reads_tables:
        for file, split in table_files(Path(dataset.path)).items():
            yield from file_rows(file, dataset, split)
    elif dataset.path and dataset.source == "hub":
        for name, rows in hub.load(Path(dataset.path), dataset.subset).items():
            places = ((f"{dataset.path}, {name} row {number}", row) for number, row in enumerate(rows, 1))
            text_rows = record_rows(places, [], [dataset.columns.id or "id", *dataset.field_columns.values()])
            yield from named_rows(text_rows, dataset, known_split(name))


def _read_span_marks(
    rows: Mapping[str, Sequence[Row]], columns: Mapping[str, str], records: Sequence[Record], dataset: Dataset
) -> dict[tuple[str, str], list[Mark]]:
    """The spans that annotators marked, under the key (the row's file and line, the name of the input field).

    Offsets refer to the text that the same row holds, or else to the text as the data set's own table has it.
    """
    example_ids = {name for record in records for name in (record.id, *record.extra.get("aligned_copies", ()))}
    data_rows = {name: row for name, row in _data_rows(dataset) if name in example_ids}
    cells = {}
    for record in records:
        for row, (field, column) in product(rows.get(record.id, ()), columns.items()):
            place = f"{row.place}, column '{column}'"
            stored_text = field_text(record, field, place)
            text_column = dataset.field_columns.get(field, "")
            # A copy of the example, under another id, may have other spaces and letter case.
            data_row = data_rows.get(row.text(dataset.columns.id or "id").strip()) or data_rows.get(record.id, row)
            written = (source.written(text_column) or "" for source in (row, data_row))
            text = next(
                (
                    text
                    for text in written
                    if visible_characters(text).lower() == visible_characters(stored_text).lower()
                ),
                stored_text,
            )
            cells[row.place, field] = MarkedCell(place, row.cells[column], text)
    return dict(zip(cells, read_marks(list(cells.values())), strict=True))


def _row_grades(
    row: Row, kind: str, columns: Mapping[str, str], record: Record, spans: Mapping[tuple[str, str], Sequence[Mark]]
) -> Grades:
    """The scores that one annotator's row gives to the characters of the record's whole text."""
    grades = np.zeros(len(record.text or ""))
    starts = record.starts()
    for field, column in columns.items():
        place = f"{row.place}, column '{column}'"
        text = field_text(record, field, place)
        if kind == "spans":
            field_grades = span_grades(text, spans[row.place, field])
        else:
            numbers = parse_numbers(row.cells[column], place)
            field_grades = word_grades(text, word_scores(kind, numbers, len(text.split()), place))
        grades[starts[field] : starts[field] + len(text)] = field_grades
    return grades
