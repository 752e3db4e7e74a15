"""The user's own rationales, as marked positions, character spans or a score for each word."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from attriflow.data.config import Dataset, Reference
from attriflow.data.rankings import Rankings, parse_numbers
from attriflow.data.rationales import Rationale, ReferenceSet, by_record_id
from attriflow.data.records import Record
from attriflow.data.sources.table import NamedRow, file_rows, named_rows, table_files
from attriflow.data.tables import Row, cell_text, read_rows
from attriflow.data.words import match_key, word_spans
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
    rows, originals = by_record_id(rows, records), _original_texts(dataset) if reference.kind == "spans" else {}
    is_graded = reference.kind == "scores" or any(len(own) > 1 for own in rows.values())
    found = ReferenceSet()
    for record in records:
        found.counts["missing_examples"] += record.id not in rows
        if record.id in rows:
            each = [
                _row_grades(row, reference.kind, columns, record, originals.get(record.id, {}))
                for row in rows[record.id]
            ]
            grades = np.mean(each, axis=0)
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
        rows = read_rows(Path(reference.path), [dataset.columns.id or "id", *columns])
        return named_rows(rows, dataset, None)
    files = table_files(Path(dataset.path or "."))
    return (row for file, split in files.items() for row in file_rows(file, dataset, split, columns))


def _original_texts(dataset: Dataset) -> dict[str, dict[str, object]]:
    """Each field as the table has it. Character offsets count in that, before spaces and line ends were tidied."""
    files = table_files(Path(dataset.path)) if dataset.path and dataset.origin.reads_tables else {}
    return {
        name: {field: row.cells.get(column) for field, column in dataset.field_columns.items()}
        for file, split in files.items()
        for name, row in file_rows(file, dataset, split)
    }


def _row_grades(
    row: Row, kind: str, columns: Mapping[str, str], record: Record, originals: Mapping[str, object]
) -> Grades:
    grades, starts = np.zeros(len(record.text or "")), record.starts()
    texts = dict(zip(record.parts.names, record.parts.texts, strict=True))
    for field, column in columns.items():
        place, cell = f"{row.place}, column '{column}'", row.cells[column]
        if field not in texts:
            raise AttriflowError(f"{place}: the example has no field '{field}'. {suggest(field, texts)}")
        text, original = texts[field], originals.get(field)
        if kind == "spans":
            own = _span_grades(text, original if isinstance(original, str) else text, _offsets(cell, place), place)
        else:
            own = _word_grades(text, _word_scores(kind, parse_numbers(cell, place), len(text.split()), place))
        grades[starts[field] : starts[field] + len(text)] = own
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
    if words > 2 and len(numbers) == words and set(numbers) <= {0, 1}:
        raise AttriflowError(
            f"{place}: this looks like a 0 or 1 for each word. Set the reference's 'kind' to 'scores'."
        )
    return [float(position in numbers) for position in range(words)]


def _word_grades(text: str, scores: Sequence[float]) -> Grades:
    grades = np.zeros(len(text))
    for (start, end), score in zip(word_spans(text), scores, strict=True):
        grades[start:end] = score
    return grades


def _offsets(cell: object, place: str) -> list[float]:
    """From [[0, 4], [9, 12]], from 0-4; 9-12, or from objects with a start and an end."""
    text = cell_text(cell)
    if named := [re.findall(rf"""["']{key}["']: *(\d+)""", text) for key in ("start", "end") if "start" in text]:
        return [float(offset) for pair in zip(*named, strict=False) for offset in pair]
    return parse_numbers(re.sub(r"(?<=\d) *[-:] *", " ", text), place)


def _span_grades(text: str, original: str, offsets: list[float], place: str) -> Grades:
    if len(offsets) % 2:
        raise AttriflowError(f"{place}: each span needs a start and an end. Write them as [[0, 4], [9, 12]].")
    grades = np.zeros(len(text))
    for start, end in zip(offsets[::2], offsets[1::2], strict=True):
        if not 0 <= start < end <= len(original):
            raise AttriflowError(
                f"{place}: the span {start:g} to {end:g} is not within the text's {len(original)} characters."
            )
        first, last = (len(cell_text(original[: int(offset)]).lstrip()) for offset in (start, end))
        grades[first:last] = 1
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
