"""95% intervals for a mean over seeds and examples, taken as crossed random effects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

MIN_SEEDS = 3
"""With fewer, an interval is over examples alone, and holds for those trained models only."""
LEVEL = 0.05
Range = tuple[float | None, float | None]


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float = np.nan
    """The standard error."""
    df: float = np.nan
    n_seeds: int = 0
    n_examples: int = 0
    seed_sd: float = np.nan
    """The standard deviation of the seeds' means."""
    variances: tuple[float, float, float] = (np.nan,) * 3
    """What seeds, examples and the remainder each add to the squared standard error."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """The least and the most that the mean can be. The interval ends there."""

    def within(self, ends: Range) -> "Estimate":
        least, most = -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]
        # A mean outside its declared range shows that the declaration is wrong.
        slack = 1e-9
        is_outside = self.mean < least - slack or self.mean > most + slack
        return self if is_outside else replace(self, limits=(min(least, self.mean), max(most, self.mean)))

    @property
    def low(self) -> float:
        return float(np.maximum(self.mean - self._margin, self.limits[0]))

    @property
    def high(self) -> float:
        return float(np.minimum(self.mean + self._margin, self.limits[1]))

    @cached_property
    def _margin(self) -> float:
        return float(stdtrit(self.df, 1 - LEVEL / 2) * self.error)

    @cached_property
    def p_value(self) -> float:
        """Two-sided, against a mean of zero."""
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * stdtr(self.df, -abs(self.mean / self.error)))


@dataclass(frozen=True)
class Components:
    """Mean squares for seeds, examples and the remainder, each adjusted for the other (Henderson's method III)."""

    squares: np.ndarray
    df: np.ndarray
    to_variances: np.ndarray
    """Maps the mean squares to unbiased variances, which may be negative."""

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt((self.to_variances @ self.squares).clip(min=0))


def observed(cells: np.ndarray) -> np.ndarray:
    """(seeds, examples), without the seeds and examples that are NaN throughout."""
    present = ~np.isnan(cells)
    return cells if present.all() else cells[present.any(axis=1)][:, present.any(axis=0)]


def components(cells: np.ndarray) -> Components | None:
    present = ~np.isnan(cells)
    (seeds, examples), total = cells.shape, int(present.sum())
    df = np.array([seeds - 1, examples - 1, total - seeds - examples + 1])
    if df.min() < 1:
        return None
    filled = np.where(present, cells, 0)  # NumPy's nanmean would take most of a large study's aggregation.
    within_example, within_seed = (
        (filled - filled.sum(axis, keepdims=True) / present.sum(axis, keepdims=True)) * present for axis in (0, 1)
    )
    totals = within_example.sum(axis=1)
    by_seeds = totals @ totals / examples
    if total < cells.size:
        # The seed effects' normal equations, with the example effects absorbed.
        normal = np.diag(present.sum(axis=1)) - (present / present.sum(axis=0)) @ present.T
        by_seeds = totals @ np.linalg.lstsq(normal, totals, rcond=1e-10)[0]
    remainder = max((within_example**2).sum() - by_seeds, 0)
    squares = np.array([by_seeds, (within_seed**2).sum() - remainder, remainder]).clip(min=0) / df
    a, b = df[0] / (total - examples), df[1] / (total - seeds)
    return Components(squares, df, np.array([[a, 0, -a], [0, b, -b], [0, 0, 1]]))


def estimate(cells: np.ndarray) -> Estimate:
    """The mean of the defined cells of (seeds, examples), with a t interval and Satterthwaite's degrees of freedom."""
    cells = observed(cells)
    if not cells.size:
        return Estimate(np.nan)
    present, (seeds, examples) = ~np.isnan(cells), cells.shape
    sums, counts = np.where(present, cells, 0).sum(axis=1), present.sum(axis=1)
    mean, total = float(sums.sum() / counts.sum()), counts.sum()
    seed_sd = float((sums / counts).std(ddof=1)) if seeds > 1 else np.nan
    parts = components(cells) if seeds >= MIN_SEEDS else None
    if parts is None:
        if examples < 2:
            return Estimate(mean, np.nan, np.nan, seeds, examples, seed_sd)
        variance = (np.nansum(cells - mean, axis=0) ** 2).sum() / total**2 * examples / (examples - 1)
        return Estimate(mean, float(np.sqrt(variance)), examples - 1, seeds, examples, seed_sd, (0, variance, 0))
    weights = np.array([(counts**2).sum(), (present.sum(axis=0) ** 2).sum(), total]) / total**2
    terms = weights @ parts.to_variances * parts.squares
    # Negative components are kept, since cutting them off widens intervals; the remainder alone is the floor.
    variance = max(terms.sum(), parts.squares[2] / total)
    df = variance**2 / (terms**2 / parts.df).sum() if terms.any() else parts.df[:2].min()
    df = float(np.clip(df, parts.df[:2].min(), total - 1))
    by_seeds, by_examples, by_remainder = weights * parts.deviations**2
    return Estimate(mean, float(np.sqrt(variance)), df, seeds, examples, seed_sd, (by_seeds, by_examples, by_remainder))


def t_interval(values: np.ndarray) -> Estimate:
    return estimate(values[None].astype(float))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment. NaN stays NaN and does not count as a test."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: int((~np.isnan(p_values)).sum())]
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
