"""Each value of a sweep against its first one, paired by example and seed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attriflow.analysis.corrections import holm
from attriflow.analysis.intervals import LEVEL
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
from attriflow.analysis.verdicts import NO_VERDICT
from attriflow.models.config import Swept

COLUMNS = [
    *("dataset", "swept", "model", "method", "metric", "setting", "value", "mean", "ci_low", "ci_high", "flag"),
    *("against", "difference", "difference_low", "difference_high", "p_value", "p_adjusted", "verdict"),
    *("n_examples", "why_no_verdict", "holds_for"),
]
_NARROWEST_FIRST = (THESE_MODELS_ONLY, ANY_SEED, THIS_MODEL)


@dataclass
class _Member:
    swept: Swept
    table: Table
    key: Key

    def cells_at(self, other: Table) -> np.ndarray:
        """Its values for the other table's seeds and examples."""
        own = pd.DataFrame(self.table.cells[self.key], self.table.seeds, self.table.examples)
        return own.reindex(index=other.seeds, columns=other.examples).to_numpy()


def compare_values(tables: list[Table], models: Mapping[str, Swept], methods: Mapping[str, Swept]) -> pd.DataFrame:
    """`models` and `methods` hold the sweeps' members."""
    sweeps: dict[tuple[str, ...], list[_Member]] = defaultdict(list)
    for table in (table for table in tables if table.direction in SIGNS):
        if swept := models.get(table.model):
            for key in table.mains:
                sweeps[table.dataset, "model", swept.of, key[0], table.metric].append(_Member(swept, table, key))
        for name, own in methods.items():
            if (key := (name, "main")) in table.cells:
                sweeps[table.dataset, "method", table.model, own.of, table.metric].append(_Member(own, table, key))
    return pd.DataFrame([(*place, *row) for place, own in sweeps.items() for row in _rows(own)], columns=COLUMNS)


def _rows(members: list[_Member]) -> Iterator[tuple[object, ...]]:
    members = sorted(members, key=lambda member: member.swept.position)
    first, table = members[0], members[0].table
    differences = [
        paired(member.cells_at(table), table.cells[first.key], table.declared, table.clusters) for member in members
    ]
    of_first = table.flag(first.key) and f"the first value is flagged: {table.flag(first.key)}"
    flags = [
        member.table.flag(member.key) or of_first or (TOO_FEW if difference.n_clusters < MIN_EXAMPLES else "")
        for member, difference in zip(members, differences, strict=True)
    ]
    p_values = [np.nan if flag else difference.p_value for difference, flag in zip(differences, flags, strict=True)]
    for member, difference, p, flag in zip(
        members, differences, holm(np.array([np.nan, *p_values[1:]])), flags, strict=True
    ):
        mean = member.table.mean(member.key)
        of_member = (
            member.swept.setting,
            member.swept.value,
            mean.mean,
            mean.low,
            mean.high,
            member.table.flag(member.key),
        )
        if member is first:
            yield *of_member, *[None] * 7, mean.n_examples, "", member.table.holds_for
            continue
        outcome = "unclear" if not p < LEVEL else "better" if difference.mean * SIGNS[table.direction] > 0 else "worse"
        verdict = NO_VERDICT if flag else outcome
        # A comparison reaches no further than the narrower of its two sides.
        reach = min(table.holds_for, member.table.holds_for, key=_NARROWEST_FIRST.index)
        numbers = (difference.mean, difference.low, difference.high, difference.p_value, p)
        yield *of_member, first.swept.value, *numbers, verdict, difference.n_examples, flag, reach
