"""Turning marked words, spans and words' scores into a grade for each character, and grades into a rationale."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.references.spans import Mark, locate_marks
from attriflow.data.text.words import word_spans
from attriflow.errors import AttriflowError, suggest

Grades = np.ndarray
"""An annotator's score for each character of a text, with the shape (characters,). Unmarked characters have 0."""


def field_text(record: Record, field: str, place: str) -> str:
    """The record's text with this name, such as "premise". An unknown name is an error that begins with `place`."""
    texts = dict(zip(record.parts.names, record.parts.texts, strict=True))
    if field not in texts:
        raise AttriflowError(f"{place}: the example has no field '{field}'. {suggest(field, texts)}")
    return texts[field]


def word_scores(kind: str, numbers: list[float], word_count: int, place: str) -> list[float]:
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


def word_grades(text: str, scores: Sequence[float]) -> Grades:
    grades = np.zeros(len(text))
    for (start, end), score in zip(word_spans(text), scores, strict=True):
        grades[start:end] = score
    return grades


def span_grades(text: str, marks: Sequence[Mark]) -> Grades:
    grades = np.zeros(len(text))
    for start, end in locate_marks(text, marks):
        grades[start:end] = 1
    return grades


def rationale_from(grades: Grades, is_marked: np.ndarray) -> Rationale:
    """The rationale of a text whose characters have these grades, and are marked where the mask `is_marked` says."""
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
