"""How far two references agree with each other."""

import numpy as np

from attriflow.analysis.intervals import Estimate, t_interval
from attriflow.data.rationales import Rationale
from attriflow.data.words import match_key
from attriflow.metrics.agreement import distinct, rbo


def agreement_between(
    first: dict[str, Rationale], second: dict[str, Rationale], texts: dict[str, str], drop_stop_words: bool, p: float
) -> dict[str, Estimate]:
    """The Jaccard index of their words and, if both are ranked, their rank-biased overlap."""
    values: dict[str, list[float | None]] = {}
    for name in sorted(first.keys() & second.keys()):
        pair = first[name], second[name]
        a, b = (
            distinct(one.ranked or [match_key(texts[name][s:e]) for s, e in one.marked or []], drop_stop_words)
            for one in pair
        )
        if a and b:
            values.setdefault("jaccard", []).append(len(set(a) & set(b)) / len({*a, *b}))
            if all(one.ranked for one in pair):
                values.setdefault("rbo", []).append(rbo(a, b, p))
    return {metric: t_interval(np.array(found)) for metric, found in values.items()}
