"""Which of two methods is better, for every pair of methods and for each variant against its own method."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from attriflow.analysis.corrections import holm_within
from attriflow.analysis.intervals import LEVEL, MIN_SEEDS
from attriflow.analysis.tables import SIGNS, Key, Table

COLUMNS = [
    *("dataset", "model", "metric", "method_a", "variant_a", "method_b", "variant_b", "difference", "ci_low"),
    *("ci_high", "p_value", "p_adjusted", "better", "n_examples", "n_seeds", "interval_over", "flag", "n_clusters"),
]


def compare(tables: list[Table]) -> pd.DataFrame:
    """Holm's correction runs over all pairs of methods in a family of tables, and apart from that over its variants."""
    ranked = (table for table in tables if table.is_compared and table.declared.role not in ("property", "check"))
    pairs = [(table, *pair) for table in ranked for pair in _pairs(table)]
    flags = [table.flag(a, b) for table, a, b in pairs]
    families = [(table.family_of(a, b), b[1] == "main") for table, a, b in pairs]
    differences = [table.difference(a, b) for table, a, b in pairs]
    p_values = [np.nan if flag else difference.p_value for difference, flag in zip(differences, flags, strict=True)]
    rows = []
    for (table, a, b), gap, flag, p in zip(pairs, differences, flags, holm_within(families, p_values), strict=True):
        better = ("a" if gap.mean * SIGNS[table.direction] > 0 else "b") if p < LEVEL else "undecided"
        over = "seeds and examples" if gap.n_seeds >= MIN_SEEDS else "examples"
        numbers = (gap.mean, gap.low, gap.high, gap.p_value, p, better, gap.n_examples, gap.n_seeds)
        rows.append((table.dataset, table.model, table.metric, *a, *b, *numbers, over, flag, gap.n_clusters))
    return pd.DataFrame(rows, columns=COLUMNS)


def _pairs(table: Table) -> Iterator[tuple[Key, Key]]:
    yield from combinations(table.mains, 2)
    for method, variant in table.cells:
        if variant != "main" and (method, "main") in table.cells:
            yield (method, "main"), (method, variant)
