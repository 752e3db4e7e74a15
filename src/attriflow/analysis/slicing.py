"""Dividing a data set's test examples into slices, such as short and long texts. `slices.py` has their statistics."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from attriflow.analysis.tables import MIN_EXAMPLES, MOST_CLASSES
from attriflow.data.cells import cell_text
from attriflow.errors import AttriflowError, suggest
from attriflow.metrics.registry import BUILT_IN_SLICES, slice_column

MISSING, OTHER = "(missing)", "(other)"
"""The slices of the examples whose cell is empty, and of those whose value is too rare for a slice of its own."""
_MOST_NUMBERS = 10
"""A column of numbers is cut into ranges if it has more different values than this. Ratings thus keep theirs."""
_MOST_RANGES = 4
_EXAMPLES_PER_RANGE = 30
_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
"""What tables write for a missing number. In a column of words, these are values like any other."""


class Slicing(BaseModel):
    """One way to divide a data set's examples, for one entry of the config's `evaluation.slices`."""

    by: str
    """The config's entry, such as `length` or a column's name."""
    kind: Literal["length", "correct", "class", "values", "ranges"]
    """The last two are a column's. The slices of `correct` and `class` are read from each model's metric values."""
    names: list[str] = []
    """The slices' names, in the order in which they are shown."""
    members: dict[str, int] = {}
    """The position in `names` of each example's slice, by the example's id."""
    skipped: str = ""
    """If the data set cannot be divided in this way, a sentence that says why."""

    def without_column_values(self) -> "Slicing":
        """A copy in which a column's slices are only numbered, for an archive that must hold none of the data."""
        if self.kind not in ("values", "ranges"):
            return self
        noun = "range" if self.kind == "ranges" else "value"
        names = [name if name in (MISSING, OTHER) else f"{noun} {n}" for n, name in enumerate(self.names, 1)]
        return self.model_copy(update={"names": names})


@dataclass(frozen=True)
class ExampleFacts:
    """What is known of a data set's examples. Each sequence has one item for each of `ids`, in the same order."""

    ids: Sequence[str]
    lengths: Sequence[int] | None = None
    """Each input's length in `length_unit`. None for pictures."""
    columns: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """Each example's cell in any further columns, by the column's name. None, NaN and "" are missing cells."""
    has_classes: bool = True
    """Whether the examples have true classes."""
    is_judged: bool = True
    """Whether a prediction can be called right or wrong."""
    length_unit: str = "words"
    length_edges: Sequence[int] = ()
    """The lengths at which a new range begins. By default the ranges get equally many examples."""


def choose_slices(names: Sequence[str], facts: ExampleFacts) -> list[Slicing]:
    """Divide the examples in each of the ways that `names` lists. The result is an entry of `StudyDesign.slices`.

    A name is `length`, `correct`, `class` or one of `facts.columns`. Any other name raises an error.
    """
    return [_slicing(name, facts) for name in dict.fromkeys(names)]


def _slicing(by: str, facts: ExampleFacts) -> Slicing:
    if by == "correct":
        reason = "no prediction is compared with a label or a right answer"
        return Slicing(by=by, kind="correct") if facts.is_judged else skipped_slicing(by, reason)
    if by == "class":
        return Slicing(by=by, kind="class") if facts.has_classes else skipped_slicing(by, "there are no true classes")
    if by == "length":
        if facts.lengths is None:
            return skipped_slicing(by, "pictures have no length")
        names, positions = _ranges(np.array(facts.lengths, float), facts.length_edges)
        slicing = Slicing(by=by, kind="length", names=[f"{name} {facts.length_unit}" for name in names])
    else:
        cells = _cells(slice_column(by) or by, facts)
        kind, names, positions = _column_slices(cells)
        slicing = Slicing(by=by, kind=kind, names=names)
    if names == [OTHER]:
        return skipped_slicing(by, f"it has many values, and none of them has {MIN_EXAMPLES} test examples")
    if len(names) < 2:
        return skipped_slicing(by, "all test examples would lie in one slice")
    return slicing.model_copy(update={"members": dict(zip(facts.ids, positions, strict=True))})


def skipped_slicing(by: str, reason: str) -> Slicing:
    """A `Slicing` without slices. `reason` completes the sentence "There are no slices by 'x', since"."""
    return Slicing(by=by, kind="values", skipped=f"There are no slices by '{by}', since {reason}.")


def _cells(column: str, facts: ExampleFacts) -> list[str]:
    if column not in facts.columns:
        raise AttriflowError(
            f"There is nothing called '{column}' to slice by. {suggest(column, [*BUILT_IN_SLICES, *facts.columns])}"
        )
    cells = facts.columns[column]
    if len(cells) != len(facts.ids):
        raise AttriflowError(
            f"The slices '{column}' have {len(cells)} values for {len(facts.ids)} examples. Give one for each."
        )
    return [_value_name(cell, column) for cell in cells]


def _value_name(cell: object, column: str) -> str:
    """A cell as the name of its slice. A list, such as an example's tags, is named by its items in any order."""
    if isinstance(cell, Mapping):
        raise AttriflowError(f"The column '{column}' holds mappings. Slice by a column of words or numbers.")
    if isinstance(cell, list | tuple | set | np.ndarray):
        return ", ".join(sorted({_value_name(item, column) for item in cell} - {""}))
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return "" if cell is pd.NA else " ".join(cell_text(cell).split())


def _column_slices(cells: list[str]) -> tuple[Literal["values", "ranges"], list[str], list[int]]:
    """Whether a column is divided by its values or into ranges, the slices' names, and each cell's slice."""
    numbers = _as_numbers(cells)
    if numbers is None:
        return "values", *by_value(cells)
    is_present = ~np.isnan(numbers)
    distinct = np.unique(numbers[is_present])
    is_ranged = len(distinct) > _MOST_NUMBERS
    names, present_positions = _ranges(numbers[is_present], () if is_ranged else distinct[1:].tolist())
    positions = np.full(len(cells), len(names))
    positions[is_present] = present_positions
    return "ranges" if is_ranged else "values", names if is_present.all() else [*names, MISSING], positions.tolist()


def _as_numbers(cells: list[str]) -> np.ndarray | None:
    """The cells as numbers, with NaN for the missing ones. None unless the column holds numbers and nothing else."""
    try:
        numbers = np.array([math.nan if cell.casefold() in _NO_NUMBER else float(cell) for cell in cells])
    except ValueError:
        return None
    # Python reads "1_2" as 12. And identifiers of many digits would be rounded, so that different ones fall together,
    # as would 01 and 001.
    are_codes = any("_" in cell or re.fullmatch(r"\d{16,}|0\d+", cell) for cell in cells)
    return None if are_codes or np.isnan(numbers).all() else numbers


def by_value(cells: Sequence[str]) -> tuple[list[str], list[int]]:
    """A slice for each different text: the slices' names in alphabetical order, and each cell's position among them.

    Of more than `MOST_CLASSES` texts, only the commonest get slices, and only if they are enough for a verdict.
    """
    counts = Counter(cell for cell in cells if cell not in ("", MISSING, OTHER))
    kept = set(counts)
    if len(counts) > MOST_CLASSES:
        commonest = sorted(counts, key=lambda cell: (-counts[cell], cell))[: MOST_CLASSES - 1]
        kept = {cell for cell in commonest if counts[cell] >= MIN_EXAMPLES}
    slices = [cell if cell in kept else MISSING if cell in ("", MISSING) else OTHER for cell in cells]
    names = [*sorted(kept), *(name for name in (OTHER, MISSING) if name in slices)]
    position_of = {name: position for position, name in enumerate(names)}
    return names, [position_of[name] for name in slices]


def _ranges(numbers: np.ndarray, edges: Sequence[float]) -> tuple[list[str], list[int]]:
    """Cut numbers into ranges that begin at `edges`, or else at quantiles. Returns their names and each number's range.

    A range is named by its least and greatest number, as in "3 to 12". An empty range is left out.
    """
    starts = np.array(edges, float) if len(edges) else _even_edges(numbers)
    _, positions = np.unique(np.searchsorted(starts, numbers, side="right"), return_inverse=True)
    ends = [(numbers[positions == n].min(), numbers[positions == n].max()) for n in range(positions.max() + 1)]
    shown = _distinct_texts(sorted({float(end) for pair in ends for end in pair}))
    return [" to ".join(dict.fromkeys(shown[end] for end in pair)) for pair in ends], positions.tolist()


def _even_edges(numbers: np.ndarray) -> np.ndarray:
    """The numbers at which two to four ranges begin that are as equal in size as ties allow. The first has no edge."""
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) == 1:
        return distinct
    n_ranges = min(max(len(numbers) // _EXAMPLES_PER_RANGE, 2), _MOST_RANGES)
    n_below = counts.cumsum()[:-1]
    wanted = np.arange(1, n_ranges) * len(numbers) / n_ranges
    return np.unique(distinct[1:][np.abs(n_below - wanted[:, None]).argmin(axis=1)])


def _distinct_texts(numbers: list[float]) -> dict[float, str]:
    """Each number as text: whole numbers in full, and others with the fewest digits, from 3, that tell them apart."""
    for digits in range(3, 18):
        texts = {number: cell_text(float(f"{number:.{digits}g}") if number % 1 else number) for number in numbers}
        if len(set(texts.values())) == len(numbers):
            break
    return texts
