"""The user's own rationales, as marked positions, character spans or a score for each word."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product
from pathlib import Path

import numpy as np

from attriflow.data.config import Dataset, Reference
from attriflow.data.readers.numbers import parse_numbers
from attriflow.data.readers.rankings import Rankings
from attriflow.data.readers.tables import Row, read_rows, record_rows
from attriflow.data.records import Record, known_split
from attriflow.data.references.rationales import Rationale, ReferenceSet, by_record_id
from attriflow.data.references.spans import Mark, MarkedCell, read_marks, spans_in, visible
from attriflow.data.sources import hub
from attriflow.data.sources.table import NamedRow, file_rows, named_rows, table_files
from attriflow.data.text.words import match_key, word_spans
from attriflow.errors import AttriflowError, suggest

_MAJORITY = 0.5
Grades = np.ndarray
"""One score for each character of a text."""


def from_columns(reference: Reference, dataset: Dataset, records: Sequence[Record]) -> ReferenceSet:
    """Several rows for one id are its annotators. Their scores are averaged, and half of them make a mark."""
    columns = dataset.marked_columns(reference)
    rows: dict[str, list[Row]] = {}
    for name, row in _rows(reference, dataset, list(columns.values())):
        rows.setdefault(name, []).append(row)
    rows = by_record_id(rows, records)
    for record in records:
        for name in (name for name in record.extra.get("aligned_copies", ()) if name in rows):
            rows[record.id] = [*rows.get(record.id, ()), *rows[name]]
    spans = _spans(rows, columns, records, dataset) if reference.kind == "spans" else {}
    is_graded = reference.kind == "scores" or any(len(own) > 1 for own in rows.values())
    found = ReferenceSet()
    for record in records:
        found.counts["missing_examples"] += record.id not in rows
        if record.id in rows:
            grades = np.mean([_row_grades(row, reference.kind, columns, record, spans) for row in rows[record.id]], 0)
            rationale = _rationale(grades, grades > 0 if reference.kind == "scores" else grades >= _MAJORITY)
            rationale.graded, rationale.fields = rationale.graded if is_graded else None, list(columns)
            found.rationales[record.id] = rationale
            found.counts["empty_rationales"] += not rationale.marked
    return found


def from_scored_words(rankings: Rankings, records: Sequence[Record]) -> ReferenceSet:
    """All of a text's words in order have their own scores. Otherwise a score holds for each occurrence of its word."""
    words, scores = by_record_id(rankings.words, records), by_record_id(rankings.scores, records)
    found = ReferenceSet()
    for record in records:
        found.counts["missing_examples"] += record.id not in scores
        if record.id in scores:
            keys, listed = list(map(match_key, (record.text or "").split())), list(map(match_key, words[record.id]))
            by_key = {key: max(s for k, s in zip(listed, scores[record.id], strict=True) if k == key) for key in listed}
            own = scores[record.id] if keys == listed else [by_key.get(key, 0.0) for key in keys]
            grades = _word_grades(record.text or "", own)
            found.rationales[record.id] = _rationale(grades, grades > 0)
            found.counts["invented_words"] += len(by_key.keys() - set(keys))
    return found


def _rows(reference: Reference, dataset: Dataset, columns: list[str]) -> Iterator[NamedRow]:
    if reference.path:
        texts = list(dataset.field_columns.values()) if reference.kind == "spans" else []
        rows = read_rows(Path(reference.path), [dataset.columns.id or "id", *columns], texts)
        return named_rows(rows, dataset, None)
    files = table_files(Path(dataset.path or "."))
    return (row for file, split in files.items() for row in file_rows(file, dataset, split, columns))


def _data_rows(dataset: Dataset) -> Iterator[NamedRow]:
    """The rows that the examples were made from, if their source is a table or the Hub."""
    if dataset.path and dataset.origin.reads_tables:
        for file, split in table_files(Path(dataset.path)).items():
            yield from file_rows(file, dataset, split)
    elif dataset.path and dataset.source == "hub":
        for name, rows in hub.load(Path(dataset.path), dataset.subset).items():
            places = ((f"{dataset.path}, {name} row {number}", row) for number, row in enumerate(rows, 1))
            wanted = record_rows(places, [], [dataset.columns.id or "id", *dataset.field_columns.values()])
            yield from named_rows(wanted, dataset, known_split(name))


def _field_text(record: Record, field: str, place: str) -> str:
    texts = dict(zip(record.parts.names, record.parts.texts, strict=True))
    if field not in texts:
        raise AttriflowError(f"{place}: the example has no field '{field}'. {suggest(field, texts)}")
    return texts[field]


def _spans(
    rows: Mapping[str, Sequence[Row]], columns: Mapping[str, str], records: Sequence[Record], dataset: Dataset
) -> dict[tuple[str, str], list[Mark]]:
    """The marks of each row's place and field. Offsets count in the text beside them, or else in the data's."""
    explained = {name for record in records for name in (record.id, *record.extra.get("aligned_copies", ()))}
    data_rows = {name: row for name, row in _data_rows(dataset) if name in explained}
    cells = {}
    for record in records:
        for row, (field, column) in product(rows.get(record.id, ()), columns.items()):
            place = f"{row.place}, column '{column}'"
            tidied, text_column = _field_text(record, field, place), dataset.field_columns.get(field, "")
            # A copy of the example, under another id, may have other spaces and letter case.
            data_row = data_rows.get(row.text(dataset.columns.id or "id").strip()) or data_rows.get(record.id, row)
            written = (source.written(text_column) or "" for source in (row, data_row))
            text = next((text for text in written if visible(text).lower() == visible(tidied).lower()), tidied)
            cells[row.place, field] = MarkedCell(place, row.cells[column], text)
    return dict(zip(cells, read_marks(list(cells.values())), strict=True))


def _row_grades(
    row: Row, kind: str, columns: Mapping[str, str], record: Record, spans: Mapping[tuple[str, str], Sequence[Mark]]
) -> Grades:
    grades, starts = np.zeros(len(record.text or "")), record.starts()
    for field, column in columns.items():
        place = f"{row.place}, column '{column}'"
        text = _field_text(record, field, place)
        if kind == "spans":
            field_grades = _span_grades(text, spans[row.place, field])
        else:
            numbers = parse_numbers(row.cells[column], place)
            field_grades = _word_grades(text, _word_scores(kind, numbers, len(text.split()), place))
        grades[starts[field] : starts[field] + len(text)] = field_grades
    return grades


def _word_scores(kind: str, numbers: list[float], words: int, place: str) -> list[float]:
    if kind == "scores":
        if numbers and len(numbers) != words:
            raise AttriflowError(
                f"{place}: there are {len(numbers)} scores for {words} words. Give one for each word between spaces."
            )
        return numbers or [0.0] * words
    for position in numbers:
        if not position.is_integer() or not 0 <= position < words:
            raise AttriflowError(
                f"{place}: the text has the words 0 to {words - 1}, and no word {position:g}. Count from 0."
            )
    # A mask may have been made for other tokens than our words, and so be of another length.
    if len(set(numbers)) < len(numbers) and (len(numbers) == words or set(numbers) <= {0, 1}):
        raise AttriflowError(
            f"{place}: this looks like a score for each word, such as 0 or 1. Set the reference's 'kind' to 'scores'."
        )
    return [float(position in numbers) for position in range(words)]


def _word_grades(text: str, scores: Sequence[float]) -> Grades:
    grades = np.zeros(len(text))
    for (start, end), score in zip(word_spans(text), scores, strict=True):
        grades[start:end] = score
    return grades


def _span_grades(text: str, marks: Sequence[Mark]) -> Grades:
    grades = np.zeros(len(text))
    for start, end in spans_in(text, marks):
        grades[start:end] = 1
    return grades


def _rationale(grades: Grades, is_marked: np.ndarray) -> Rationale:
    return Rationale(marked=[(start, end) for start, end, _ in _runs(is_marked)], graded=_runs(grades))


def _runs(values: np.ndarray) -> list[tuple[int, int, float]]:
    """The stretches of one value other than zero."""
    runs, start = [], 0
    for value, group in groupby(values.tolist()):
        end = start + len(list(group))
        runs += [(start, end, float(value))] if value else []
        start = end
    return runs
