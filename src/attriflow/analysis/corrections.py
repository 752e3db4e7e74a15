"""Holm's correction, which keeps the chance of any false verdict in a family of tests at the level of one test."""

from collections.abc import Hashable, Sequence

import numpy as np


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjust the p-values of one family of tests by Holm's method. NaN stays NaN, and does not count as a test."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: int((~np.isnan(p_values)).sum())]
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def holm_within(families: Sequence[Hashable], p_values: Sequence[float]) -> np.ndarray:
    """Adjust p-values by Holm's method, separately in each family of tests. `families` has each p-value's family."""
    members: dict[Hashable, list[int]] = {}
    for position, family in enumerate(families):
        members.setdefault(family, []).append(position)
    adjusted = np.array(p_values, float)
    for positions in members.values():
        adjusted[positions] = holm(adjusted[positions])
    return adjusted
