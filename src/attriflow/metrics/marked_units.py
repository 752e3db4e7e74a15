"""Mapping annotated character spans onto the pieces that an explanation scores, such as words or sentences."""

from collections.abc import Sequence

import numpy as np

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import TEXT
from attriflow.methods.explanation import Explanation


def unit_grades(graded: Sequence[tuple[int, int, float]], explanation: Explanation, record: Record) -> np.ndarray:
    """For each scored word or sentence, the annotators' grade: that of the overlapping span in `graded`, or else 0.

    A span is (start, end, grade), in characters. Of several spans, the grade with the largest absolute value counts.
    """
    field_starts = record.starts()
    grades = []
    for field, (first, last) in zip(_unit_fields(explanation), explanation.spans or [], strict=True):
        offset = field_starts[field]
        overlapping = [grade for start, end, grade in graded if start < offset + last and offset + first < end]
        grades.append(max(overlapping, key=abs, default=0.0))
    return np.array(grades)


def marked_units(spans: Sequence[tuple[int, int]], explanation: Explanation, record: Record) -> np.ndarray:
    """For each scored word or sentence, whether any of these character `spans` overlaps it."""
    return unit_grades([(*span, 1.0) for span in spans], explanation, record) > 0


def annotated_units(rationale: Rationale, explanation: Explanation) -> np.ndarray:
    """For each scored word or sentence, whether it lies in a field of the input (such as `context`) that was annotated.

    A field that nobody was asked to mark says nothing about a method.
    """
    return np.array([not rationale.fields or field in rationale.fields for field in _unit_fields(explanation)])


def _unit_fields(explanation: Explanation) -> list[str]:
    return explanation.fields or [TEXT] * len(explanation.scores)
