"""Testing each value of a sweep against the sweep's first value, paired by example and seed."""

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
    """One value of a sweep, and where its results are: the method `key` in `table`."""

    swept: Swept
    table: Table
    key: Key

    def cells_at(self, other: Table) -> np.ndarray:
        """This member's values, aligned with the seeds and examples of the `other` table. Missing ones are NaN."""
        cells = pd.DataFrame(self.table.cells[self.key], self.table.seeds, self.table.examples)
        return cells.reindex(index=other.seeds, columns=other.examples).to_numpy()


def compare_values(tables: list[Table], models: Mapping[str, Swept], methods: Mapping[str, Swept]) -> pd.DataFrame:
    """The rows of `sweeps.csv`. `models` and `methods` hold those that come from a sweep, by name."""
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
    """One sweep's cells of `sweeps.csv`, from the column `setting` on. Its tests are corrected together."""
    first, *later = sorted(members, key=lambda member: member.swept.position)
    table = first.table
    # The first value is compared with nothing, so the columns from `against` to `verdict` stay empty.
    yield *_member_cells(first), *[None] * 7, table.mean(first.key).n_examples, "", table.holds_for

    gaps = [paired(member.cells_at(table), table.cells[first.key], table.declared, table.clusters) for member in later]
    reasons = [_why_no_verdict(member, first, gap) for member, gap in zip(later, gaps, strict=True)]
    p_values = np.array([np.nan if reason else gap.p_value for gap, reason in zip(gaps, reasons, strict=True)])
    for member, gap, p_adjusted, reason in zip(later, gaps, holm(p_values), reasons, strict=True):
        verdict = paired_verdict(gap.mean * SIGNS[table.direction], p_adjusted, reason)
        # A comparison holds no more widely than the narrower of its two sides.
        holds_for = min(table.holds_for, member.table.holds_for, key=_NARROWEST_FIRST.index)
        numbers = gap.mean, gap.low, gap.high, gap.p_value, p_adjusted
        yield *_member_cells(member), first.swept.value, *numbers, verdict, gap.n_examples, reason, holds_for


def _member_cells(member: _Member) -> tuple[object, ...]:
    """The cells of `sweeps.csv` that describe one value by itself: the columns from `setting` to `flag`."""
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
