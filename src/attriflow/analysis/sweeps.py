"""Testing sweeps: settings of a model or a method for which the config lists several values.

The results under each value are tested against those under the first, paired by example and seed.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attriflow.analysis.corrections import holm
from attriflow.analysis.intervals import Estimate
from attriflow.analysis.tables import (
    ANY_SEED,
    MIN_EXAMPLES,
    SIGNS,
    THESE_MODELS_ONLY,
    THIS_MODEL,
    TOO_FEW,
    Key,
    Table,
    paired,
)
from attriflow.analysis.verdicts import paired_verdict
from attriflow.models.config import Swept

COLUMNS = [
    *("dataset", "swept", "model", "method", "metric", "setting", "value", "mean", "ci_low", "ci_high", "flag"),
    *("against", "difference", "difference_low", "difference_high", "p_value", "p_adjusted", "verdict"),
    *("n_examples", "why_no_verdict", "holds_for"),
]
_NARROWEST_FIRST = (THESE_MODELS_ONLY, ANY_SEED, THIS_MODEL)


@dataclass
class _Member:
    """One value of a swept setting, and where its results are: under the method `key` in `table`."""

    swept: Swept
    table: Table
    key: Key

    def cells_at(self, other: Table) -> np.ndarray:
        """The metric's values under this setting, arranged by the seeds and examples of `other`. NaN where missing."""
        cells = pd.DataFrame(self.table.cells[self.key], self.table.seeds, self.table.examples)
        return cells.reindex(index=other.seeds, columns=other.examples).to_numpy()


def compare_values(tables: list[Table], models: Mapping[str, Swept], methods: Mapping[str, Swept]) -> pd.DataFrame:
    """The rows of `sweeps.csv`: the results under each value of a swept setting, tested against the first value's.

    `models` and `methods` say, by name, which sweep and value each swept model or method stands for.
    """
    sweeps: dict[tuple[str, ...], list[_Member]] = defaultdict(list)
    for table in tables:
        if table.direction not in SIGNS:
            continue
        if swept := models.get(table.model):
            for key in table.mains:
                sweeps[table.dataset, "model", swept.of, key[0], table.metric].append(_Member(swept, table, key))
        for name, swept in methods.items():
            key = (name, "main")
            if key in table.cells:
                sweeps[table.dataset, "method", table.model, swept.of, table.metric].append(_Member(swept, table, key))
    rows = [(*place, *row) for place, members in sweeps.items() for row in _rows(members)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _rows(members: list[_Member]) -> Iterator[tuple[object, ...]]:
    """Yield one sweep's rows of `sweeps.csv`, from the column `setting` on. Holm's correction is over these rows."""
    first, *later = sorted(members, key=lambda member: member.swept.position)
    table = first.table
    # The first value is compared with nothing, so the columns from `against` to `verdict` stay empty.
    yield *_member_cells(first), *[None] * 7, table.mean(first.key).n_examples, "", table.holds_for_methods(first.key)

    gaps = [paired(member.cells_at(table), table.cells[first.key], table.declared, table.clusters) for member in later]
    reasons = [_why_no_verdict(member, first, gap) for member, gap in zip(later, gaps, strict=True)]
    p_values = np.array([np.nan if reason else gap.p_value for gap, reason in zip(gaps, reasons, strict=True)])
    for member, gap, p_adjusted, reason in zip(later, gaps, holm(p_values), reasons, strict=True):
        verdict = paired_verdict(gap.mean * SIGNS[table.direction], p_adjusted, reason)
        # A comparison holds no more widely than the narrower of its two sides.
        holds_for = min(
            (side.table.holds_for_methods(side.key) for side in (first, member)), key=_NARROWEST_FIRST.index
        )
        numbers = gap.mean, gap.low, gap.high, gap.p_value, p_adjusted
        yield *_member_cells(member), first.swept.value, *numbers, verdict, gap.n_examples, reason, holds_for


def _member_cells(member: _Member) -> tuple[object, ...]:
    """The part of a row of `sweeps.csv` that needs no comparison: setting, value, mean, interval and flag."""
    average = member.table.mean(member.key)
    flag = member.table.flag(member.key)
    return member.swept.setting, member.swept.value, average.mean, average.low, average.high, flag


def _why_no_verdict(member: _Member, first: _Member, gap: Estimate) -> str:
    """Why a sweep's value cannot be judged against the first value. Empty if it can."""
    if flag := member.table.flag(member.key):
        return flag
    if flag := first.table.flag(first.key):
        return f"the first value is flagged: {flag}"
    return TOO_FEW if gap.n_clusters < MIN_EXAMPLES else ""
