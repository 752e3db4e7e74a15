"""Reading a user's rationales that are given as the positions of words, as spans of characters, or as words' scores."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product
from pathlib import Path

import numpy as np

from attriflow.data.config import Dataset, Reference
from attriflow.data.readers.lists import parse_numbers
from attriflow.data.readers.rankings import Rankings
from attriflow.data.readers.tables import Row, read_rows, record_rows
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale, ReferenceSet, by_record_id
from attriflow.data.references.spans import Mark, MarkedCell, locate_marks, read_marks, visible_characters
from attriflow.data.sources import hub
from attriflow.data.sources.columns import known_split
from attriflow.data.sources.table import NamedRow, file_rows, named_rows, table_files
from attriflow.data.text.words import match_key, text_keys, word_spans
from attriflow.errors import AttriflowError, suggest

_MAJORITY = 0.5
Grades = np.ndarray
"""An annotator's score for each character of a text, with the shape (characters,). Unmarked characters have 0."""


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
            rationale = _rationale(grades, grades > 0 if reference.kind == "scores" else grades >= _MAJORITY)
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
        word_scores = (
            scores[record.id] if text_words == listed_words else [highest.get(word, 0.0) for word in text_words]
        )
        grades = _word_grades(record.text or "", word_scores)
        reference_set.rationales[record.id] = _rationale(grades, grades > 0)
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


def _field_text(record: Record, field: str, place: str) -> str:
    texts = dict(zip(record.parts.names, record.parts.texts, strict=True))
    if field not in texts:
        raise AttriflowError(f"{place}: the example has no field '{field}'. {suggest(field, texts)}")
    return texts[field]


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
            stored_text = _field_text(record, field, place)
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
        text = _field_text(record, field, place)
        if kind == "spans":
            field_grades = _span_grades(text, spans[row.place, field])
        else:
            numbers = parse_numbers(row.cells[column], place)
            field_grades = _word_grades(text, _word_scores(kind, numbers, len(text.split()), place))
        grades[starts[field] : starts[field] + len(text)] = field_grades
    return grades


def _word_scores(kind: str, numbers: list[float], word_count: int, place: str) -> list[float]:
    """A score for each word of a text, from the `numbers` in a table cell.

    For the kind `scores`, the numbers are those scores, and an empty cell gives zeros. Otherwise they are the positions
    of the marked words, which score 1 while the other words score 0.
    """
    if kind == "scores":
        if numbers and len(numbers) != word_count:
            raise AttriflowError(
                f"{place}: there are {len(numbers)} scores for {word_count} words. "
                "Give one for each word between spaces."
            )
        return numbers or [0.0] * word_count
    for position in numbers:
        if not position.is_integer() or not 0 <= position < word_count:
            raise AttriflowError(
                f"{place}: the text has the words 0 to {word_count - 1}, and no word {position:g}. Count from 0."
            )
    # A mask may have been made for other tokens than our words, and so be of another length.
    if len(set(numbers)) < len(numbers) and (len(numbers) == word_count or set(numbers) <= {0, 1}):
        raise AttriflowError(
            f"{place}: this looks like a score for each word, such as 0 or 1. Set the reference's 'kind' to 'scores'."
        )
    return [float(position in numbers) for position in range(word_count)]


def _word_grades(text: str, scores: Sequence[float]) -> Grades:
    grades = np.zeros(len(text))
    for (start, end), score in zip(word_spans(text), scores, strict=True):
        grades[start:end] = score
    return grades


def _span_grades(text: str, marks: Sequence[Mark]) -> Grades:
    grades = np.zeros(len(text))
    for start, end in locate_marks(text, marks):
        grades[start:end] = 1
    return grades


def _rationale(grades: Grades, is_marked: np.ndarray) -> Rationale:
    return Rationale(marked=[(start, end) for start, end, _ in _runs(is_marked)], graded=_runs(grades))


def _runs(values: np.ndarray) -> list[tuple[int, int, float]]:
    """The start, the end and the value of each stretch of equal values other than zero."""
    runs = []
    start = 0
    for value, group in groupby(values.tolist()):
        end = start + len(list(group))
        if value:
            runs.append((start, end, float(value)))
        start = end
    return runs
