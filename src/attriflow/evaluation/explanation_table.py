"""The data frame that `explanations()` returns: a row for each explanation, with its metric values and marks."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import match_key
from attriflow.methods.explanation import Explanation
from attriflow.metrics.agreement import matching_words
from attriflow.metrics.marked_units import marked_units

_KEYS = ["dataset", "model", "seed", "method", "variant", "example_id"]
_EXPLANATION_FIELDS = ("target", "output", "rest", "residual", "words", "fields", "spans", "scores", "response")
COLUMNS = [*_KEYS, "text", "label", "predicted", *_EXPLANATION_FIELDS, "explanation"]


def explanation_row(
    place: Sequence[object], record: Record, classes: Sequence[str], explanation: Explanation
) -> tuple[object, ...]:
    """An explanation's values in the order of `COLUMNS`.

    `place` is its data set, model, seed, method and variant. `classes` names its true and its predicted class.
    """
    fields = (getattr(explanation, name) for name in _EXPLANATION_FIELDS)
    return (*place, record.id, record.text, *classes, *fields, explanation)


def with_marks(
    rows: pd.DataFrame, records: Mapping[str, Record], references: Mapping[str, Mapping[str, Rationale]]
) -> pd.DataFrame:
    """One data set's explanations with a column `marks/<name>` for each reference, such as people's highlights.

    A cell says for each of the explanation's units whether the reference marks it. It is None if the reference lacks
    the example. `records` and each reference are keyed by the examples' ids.
    """
    columns: dict[str, list[np.ndarray | None]] = {f"marks/{name}": [] for name in references}
    aligned: dict[tuple[object, ...], list[np.ndarray | None]] = {}
    for example_id, explanation in zip(rows["example_id"], rows["explanation"], strict=True) if references else ():
        # All methods and seeds have the same units as a rule, so they are aligned once.
        units = example_id, explanation.target, tuple(explanation.spans or ()), tuple(explanation.fields or ())
        if units not in aligned:
            rationales = (reference.get(example_id) for reference in references.values())
            aligned[units] = [_marks(rationale, explanation, records[example_id]) for rationale in rationales]
        for column, marks in zip(columns.values(), aligned[units], strict=True):
            column.append(None if marks is None else marks.copy())
    return rows.assign(**{name: pd.Series(cells, rows.index, object) for name, cells in columns.items()})


def _marks(rationale: Rationale | None, explanation: Explanation, record: Record) -> np.ndarray | None:
    """Whether each unit is marked, holds a word that the rationale lists, or speaks for the explained class."""
    if rationale is None:
        return None
    if rationale.marked is not None:
        return marked_units(rationale.marked, explanation, record)
    units = [[match_key(word) for word in unit.split()] for unit in explanation.words or ()]
    if rationale.weights is not None:
        listed = {word for word, by_class in rationale.weights.items() if by_class[explanation.target] > 0}
    else:
        words = [word for unit in units for word in unit]
        listed = {match for word in rationale.ranked or () for match in matching_words(word, words)}
    return np.array([not listed.isdisjoint(unit) for unit in units])


def with_metrics(rows: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    """The explanations with a column for each metric in `values`, which are rows of `metrics.parquet`.

    A metric whose name is taken by another column gets the prefix `metric:`. Where several classes of one example are
    explained, the values are in the first row, which is the predicted class's.
    """
    keys = pd.MultiIndex.from_frame(rows[_KEYS])
    row_numbers = np.flatnonzero(~keys.duplicated())
    positions = keys[row_numbers].get_indexer(pd.MultiIndex.from_frame(values[_KEYS]))
    values = values[positions >= 0]
    metric_numbers, metrics = values["metric"].factorize()
    grid = np.full((len(metrics), len(rows)), np.nan)
    grid[metric_numbers, row_numbers[positions[positions >= 0]]] = values["value"]
    names = [f"metric:{name}" if name in rows else name for name in metrics]
    return pd.concat([rows, pd.DataFrame(grid.T, rows.index, names).sort_index(axis="columns")], axis="columns")
