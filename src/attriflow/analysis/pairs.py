"""Paired tests of which of two methods is better.

Every pair of methods is tested, and each method against its variants (the same method with other options).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.corrections import holm_within
from attriflow.analysis.intervals import LEVEL, MIN_SEEDS, Estimate
from attriflow.analysis.tables import SIGNS, Key, Table

COLUMNS = [
    *("dataset", "model", "metric", "method_a", "variant_a", "method_b", "variant_b", "difference", "ci_low"),
    *("ci_high", "p_value", "p_adjusted", "better", "n_examples", "n_seeds", "interval_over", "flag", "n_clusters"),
]


@dataclass
class PairTest:
    """The paired test of `a` against `b` by one metric, on one model and data set.

    `b` is another method, or `a` with other options.
    """

    table: Table
    a: Key
    b: Key
    difference: Estimate
    """The mean of `a` minus the mean of `b`."""
    flag: str
    p_adjusted: float = np.nan

    @property
    def better(self) -> str:
        """Which side is significantly better after Holm's correction: "a", "b" or "undecided"."""
        if not self.p_adjusted < LEVEL:
            return "undecided"
        return "a" if self.difference.mean * SIGNS[self.table.direction] > 0 else "b"


def pair_tests(tables: list[Table]) -> list[PairTest]:
    """Test every pair of methods in these tables, and each method against its variants (itself with other options).

    Holm's correction applies within each `FamilyOfTests`, and to those two sorts of pair separately.
    """
    tests = []
    for table in tables:
        if table.is_compared and table.declared.role not in ("property", "check"):
            tests += [PairTest(table, a, b, table.difference(a, b), table.flag(a, b)) for a, b in _pairs(table)]
    families = [(test.table.family_of_tests(test.a, test.b), test.b[1] == "main") for test in tests]
    p_values = [np.nan if test.flag else test.difference.p_value for test in tests]
    for test, p_adjusted in zip(tests, holm_within(families, p_values), strict=True):
        test.p_adjusted = p_adjusted
    return tests


def compare(tables: list[Table]) -> pd.DataFrame:
    """The rows of `comparisons.csv`: a test for each pair of methods, and for a method against its other options."""
    rows = []
    for test in pair_tests(tables):
        table, gap = test.table, test.difference
        place = table.dataset, table.model, table.metric, *test.a, *test.b
        outcome = gap.mean, gap.low, gap.high, gap.p_value, test.p_adjusted, test.better
        interval_over = "seeds and examples" if gap.n_seeds >= MIN_SEEDS else "examples"
        rows.append((*place, *outcome, gap.n_examples, gap.n_seeds, interval_over, test.flag, gap.n_clusters))
    return pd.DataFrame(rows, columns=COLUMNS)


def _pairs(table: Table) -> Iterator[tuple[Key, Key]]:
    yield from combinations(table.mains, 2)
    for method, variant in table.cells:
        if variant != "main" and (method, "main") in table.cells:
            yield (method, "main"), (method, variant)
