"""Reading rationales that a program gives as lists, with one entry for each example."""

import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from attriflow.data.readers.lists import parse_numbers
from attriflow.data.records import Record
from attriflow.data.references.grades import field_text, rationale_from, span_grades, word_grades, word_scores
from attriflow.data.references.rationales import Rationale, align
from attriflow.data.references.spans import MarkedCell, read_marks
from attriflow.errors import AttriflowError, AttriflowWarning

_FORMS = "a list of words, of word positions, of (start, end) pairs, or of a number for each word"
_Cells = dict[tuple[str, str], MarkedCell]
"""What was marked in each text, by (example id, field)."""


def read_given(
    name: str, entries: Sequence[object], records: Sequence[Record], scored_fields: Collection[str] = ()
) -> dict[str, Rationale]:
    """The rationales of the reference `name`, by the example's id. `entries` are in JSON's types.

    An entry is None if the example has no rationale. For an input of several texts, it is a mapping from their names,
    unless it ranks words or only one text gets scores (`scored_fields`). All entries have one form, which is told from
    them together: ranked words, spans, positions or scores.
    """
    cells = _cells(name, entries, records, scored_fields)
    items = [item for cell in cells.values() for item in _items(cell)]
    if not items:
        raise AttriflowError(f"The reference '{name}' marks nothing. Give each input {_FORMS}.")
    if all(isinstance(item, str) for item in items):
        return _ranked_words(name, cells, records)
    if all(isinstance(item, list | dict) for item in items):
        marks = read_marks(list(cells.values()))
        grades = [span_grades(cell.text, spans) for cell, spans in zip(cells.values(), marks, strict=True)]
        is_graded = False
    elif all(isinstance(item, int | float | None) for item in items):
        grades, is_graded = _graded_words(list(cells.values()))
    else:
        raise AttriflowError(f"The reference '{name}' mixes several forms. Give each input {_FORMS}.")
    by_example: dict[str, dict[str, np.ndarray]] = {}
    for (example_id, field), field_grades in zip(cells, grades, strict=True):
        by_example.setdefault(example_id, {})[field] = field_grades
    return {
        record.id: _rationale(record, by_example[record.id], is_graded) for record in records if record.id in by_example
    }


def _cells(name: str, entries: Sequence[object], records: Sequence[Record], scored_fields: Collection[str]) -> _Cells:
    cells: _Cells = {}
    for record, entry in zip(records, entries, strict=True):
        place = f"The reference '{name}', example {record.id}"
        if entry is None:
            continue
        names = list(scored_fields or record.parts.names)
        if not isinstance(entry, Mapping) and len(names) > 1 and not _ranks_words(entry):
            raise AttriflowError(
                f"{place}: the input has several texts ({', '.join(names)}). Say which is marked, as in "
                f"{{'{names[-1]}': {entry!r:.30}}}."
            )
        for field, marks in (entry if isinstance(entry, Mapping) else {names[0]: entry}).items():
            cells[record.id, field] = MarkedCell(place, marks, field_text(record, field, place))
    return cells


def _ranks_words(entry: object) -> bool:
    return isinstance(entry, list) and all(isinstance(item, str) for item in entry)


def _items(cell: MarkedCell) -> list[object]:
    if not isinstance(cell.value, list):
        raise AttriflowError(f"{cell.place}: expected {_FORMS}, not {cell.value!r:.60}.")
    return cell.value


def _ranked_words(name: str, cells: _Cells, records: Sequence[Record]) -> dict[str, Rationale]:
    rankings: dict[str, list[str]] = {}
    for (example_id, _), cell in cells.items():
        rankings.setdefault(example_id, []).extend(map(str, _items(cell)))
    aligned = align(rankings, records)
    if count := aligned.counts["invented_words"]:
        message = f"The reference '{name}' lists {count} words that their texts lack, and those are left out."
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return aligned.rationales


def _graded_words(cells: Sequence[MarkedCell]) -> tuple[list[np.ndarray], bool]:
    """Each cell's grade for each character, and whether the cells hold a score for each word and not positions."""
    numbers = [
        parse_numbers([float(item) if isinstance(item, bool) else item for item in _items(cell)], cell.place)
        for cell in cells
    ]
    word_counts = [len(cell.text.split()) for cell in cells]
    # Positions are distinct whole numbers, and do not mark every word of every text.
    are_scores = all(len(listed) in (0, count) for listed, count in zip(numbers, word_counts, strict=True)) or any(
        len(set(listed)) < len(listed) or not all(map(float.is_integer, listed)) for listed in numbers
    )
    grades = [
        word_grades(cell.text, word_scores("scores" if are_scores else "positions", listed, count, cell.place))
        for cell, listed, count in zip(cells, numbers, word_counts, strict=True)
    ]
    return grades, are_scores


def _rationale(record: Record, by_field: Mapping[str, np.ndarray], is_graded: bool) -> Rationale:
    grades = np.zeros(len(record.text or ""))
    for field, field_grades in by_field.items():
        start = record.starts()[field]
        grades[start : start + len(field_grades)] = field_grades
    rationale = rationale_from(grades, grades > 0)
    rationale.fields = list(by_field)
    if not is_graded:
        rationale.graded = None
    return rationale
