"""95% intervals and tests for a mean over seeds and examples, taken as crossed random effects.

Examples that belong together count as one cluster; see `clusters.py`. Below, an example that stands alone is a cluster.

A t interval is too narrow where most values are the same, and where a few large ones carry the mean. It is then
widened, never narrowed, and the p-value follows it.

- Where over half of the values are the same, one more cluster is added at each end (Agresti and Coull 1998). The ends
  are the metric's range; for a difference, the largest seen, either way. Without ends, equal values get no interval.
  This covers at least 92% for every proportion from 0.005 to 0.995, with 4 to 100 examples. The plain interval falls to
  2%.
- Where the skewness is two standard errors from zero, Hall's (1992) transformation extends the tail's side, by no more
  than a cluster at each end would. Coverage rises from 91% to 96% for 30 squared normal errors, from 87% to 92% for 30
  log-normal values, and from 85% to 93% for 100 with sigma 1.5. No interval can allow for a tail that the sample has
  missed: ten of those last values are covered 81% of the time, and four 68%.

With three seeds, our interval can be twice as wide as that of a mixed model which drops a negative variance component,
since we keep the seeds' two degrees of freedom.

Holm's correction looks at p-values far below 5%, where a t distribution that fits the interval is too bold. So the test
is stricter than the interval in two cases:

- With three seeds or more, the critical value is Cochran and Cox's: the seeds' and the clusters' own, weighted by their
  shares of the variance. Satterthwaite's trusts three seeds that happen to agree.
- A sample of fewer than 40 clusters understates a long tail. The test allows for twice the skewness that was measured,
  and one standard error of it more, on the side that speaks against the verdict. These two numbers are our own choice.
  If the metric has a range, that too costs no more than a cluster at each end would.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

from attriflow.analysis.clusters import ByCluster

MIN_SEEDS = 3
"""With fewer, an interval is over examples alone, and holds for those trained models only."""
LEVEL = 0.05
Range = tuple[float | None, float | None]
_NEAR_TIE = 1e-3
"""As a share of the metric's range. A saturated probability is as good as 0 or 1."""
SMALL_SAMPLE = 40
_LEAST_P_VALUE = 1e-30
"""Below this, the t distribution's quantiles lose their accuracy, and no verdict changes."""


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float = np.nan
    """The standard error."""
    df: float = np.nan
    n_seeds: int = 0
    n_examples: int = 0
    n_clusters: int = 0
    seed_sd: float = np.nan
    """The standard deviation of the seeds' means."""
    variances: tuple[float, float, float] = (np.nan,) * 3
    """What seeds, clusters and the remainder each add to the squared standard error."""
    seed_share: float = 0.0
    """The share of the squared standard error that rests on the seeds' few degrees of freedom."""
    cluster_df: float = np.nan
    """The degrees of freedom of the other share."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """The least and the most that the mean can be. The interval ends there."""
    skew: float = 0.0
    """The skewness of the mean, where the clusters are clearly skewed."""
    feared_skews: tuple[float, float] = (0.0, 0.0)
    """The lowest and the highest skewness of the mean that a test on a small sample allows for."""
    padding: tuple[float, float] | None = None
    """How far one more cluster at each end would move the mean, and its standard error then. It applies where most
    values are the same."""
    longest_tail: tuple[float, float] | None = None
    """The same two numbers, as the most that skewness may cost. A metric with a range has no longer tail."""

    def within(self, ends: Range) -> "Estimate":
        least, most = -np.inf if ends[0] is None else ends[0], np.inf if ends[1] is None else ends[1]
        # A mean outside its declared range shows that the declaration is wrong.
        slack = 1e-9
        is_outside = self.mean < least - slack or self.mean > most + slack
        return self if is_outside else replace(self, limits=(min(least, self.mean), max(most, self.mean)))

    @property
    def low(self) -> float:
        return float(np.maximum(self.mean - self._margin(-1), self.limits[0]))

    @property
    def high(self) -> float:
        return float(np.minimum(self.mean + self._margin(1), self.limits[1]))

    @property
    def effective_error(self) -> float:
        """The standard error that would give the longer side of the interval, however that was widened."""
        return float(np.maximum(self._margin(-1), self._margin(1)) / self._critical)

    @cached_property
    def _critical(self) -> float:
        return float(stdtrit(self.df, 1 - LEVEL / 2))

    def _margin(self, side: int) -> float:
        """How far the interval reaches above the mean (1) or below it (-1)."""
        widened = [-side * self.error * _skewed(-side * self._critical, self.skew)] if self.skew else []
        if padding := self.longest_tail if self.skew else self.padding:
            shift, error = padding
            if not error:
                return np.nan  # Values that are all the same, on a scale without ends, say nothing about their spread.
            widened.append(side * shift + self._critical * error)
        return max(self._critical * self.error, min(widened, default=0))

    @cached_property
    def statistic(self) -> float:
        """The size of the t statistic against a mean of zero, as far as the widened interval bears it out."""
        if not self.mean or np.isnan(self.df):
            return np.nan if np.isnan(self.df) else 0.0
        return self._statistic_under(self.skew)

    @cached_property
    def tested_statistic(self) -> float:
        """The same statistic, once a small sample's unseen skewness is allowed for."""
        feared_skew = self.feared_skews[0 if self.mean > 0 else 1]
        if not (feared_skew and self.error and self.statistic):
            return self.statistic
        return min(self.statistic, self._statistic_under(feared_skew))

    def _statistic_under(self, skew: float) -> float:
        side, size = np.sign(self.mean), abs(self.mean) / self.error if self.error else np.inf
        widened = [side * _unskewed(side * size, skew)] if skew else []
        if padding := self.longest_tail if skew else self.padding:
            shift, error = padding
            widened.append(side * (self.mean + shift) / error if error else 0.0)
        return float(np.clip(max(widened, default=size), 0, size))

    @cached_property
    def p_value(self) -> float:
        """Two-sided, against a mean of zero. It is below 5% only where the interval leaves out zero."""
        by_satterthwaite = float(2 * stdtr(self.df, -self.tested_statistic))
        if not self.seed_share or not by_satterthwaite < 1:
            return by_satterthwaite

        def shortfall(log_level: float) -> float:
            needed = critical_value(np.exp(log_level), self.seed_share, self.n_seeds - 1, self.cluster_df)
            return float(needed) - self.tested_statistic

        least = np.log(max(by_satterthwaite, _LEAST_P_VALUE))
        if shortfall(least) <= 0:
            return by_satterthwaite
        return float(np.exp(brentq(shortfall, least, 0, xtol=1e-9))) if shortfall(0) < 0 else 1.0


def critical_value(
    level: float, seed_share: np.ndarray | float, seed_df: np.ndarray | float, cluster_df: np.ndarray | float
) -> np.ndarray:
    """The t statistic that a two-sided test at this level needs, after Cochran and Cox (1950)."""
    return -(seed_share * stdtrit(seed_df, level / 2) + (1 - seed_share) * stdtrit(cluster_df, level / 2))


def _unskewed(t: float, skew: float) -> float:
    """Hall's (1992) transformation, which takes the skewness out of a t statistic."""
    a = skew / 3
    return t + a * t**2 + a**2 * t**3 / 3 + a / 2


def _skewed(t: float, skew: float) -> float:
    """The inverse of `_unskewed`."""
    a = skew / 3
    return float((np.cbrt(1 + 3 * a * (t - a / 2)) - 1) / a)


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


def estimate(
    cells: np.ndarray,
    ends: Range = (None, None),
    unseen: tuple[float, float] | None = None,
    clusters: np.ndarray | None = None,
) -> Estimate:
    """The mean of the defined cells of (seeds, examples), for values that lie between `ends`.

    `unseen` holds the lowest and the highest value to expect from a further cluster. By default those are the ends,
    and else the values' own extremes. `clusters` numbers each example's cluster; without it, each stands alone.
    """
    clusters = None if clusters is None else clusters[~np.isnan(cells).all(axis=0)]
    cells = observed(cells)
    by_cluster = ByCluster.of(cells, clusters)
    plain = _by_satterthwaite(cells, by_cluster).within(ends)
    if np.isnan(plain.error):
        return plain
    values = by_cluster.means[~np.isnan(by_cluster.means)]
    span = 0 if ends[0] is None or ends[1] is None else ends[1] - ends[0]
    if (np.abs(values - np.median(values)) <= _NEAR_TIE * span).mean() <= 0.5:
        is_bounded = np.isfinite(plain.limits).all()
        longest_tail = _padding(plain, *(unseen or plain.limits)) if is_bounded else None
        return _with_skew(replace(plain, longest_tail=longest_tail), by_cluster)
    low, high = unseen or ends
    padding = _padding(plain, values.min() if low is None else low, values.max() if high is None else high)
    return replace(plain, padding=padding)


def _padding(plain: Estimate, low: float, high: float) -> tuple[float, float]:
    """The effect of one more cluster at each end, as Agresti and Coull (1998) add for a proportion."""
    n, added = plain.n_clusters, np.array([low, high]) - plain.mean
    shift = added.sum() / (n + 2)
    squares = (n * plain.error) ** 2 + n * shift**2 + ((added - shift) ** 2).sum()
    return float(shift), float(np.sqrt(squares) / (n + 2)) if high > low else 0.0


def _with_skew(plain: Estimate, by_cluster: ByCluster) -> Estimate:
    """Add the skewness of the clusters' means. It counts as clear if it is two standard errors from zero."""
    n, n_cells = plain.n_clusters, (~np.isnan(by_cluster.means)).sum()
    parts, weighted = (
        np.nansum(cells - np.nanmean(cells), axis=0) / n_cells for cells in (by_cluster.means, by_cluster.weighted)
    )
    if n <= 2 or not parts.any() or not weighted.any():
        return plain
    # The seeds' part of the error has no skewness, and so dilutes that of the clusters.
    scale = 1 / max(plain.error**2 / by_cluster.inflation / (weighted @ weighted), 1) ** 1.5
    skew = float(scale * (parts**3).sum() / (parts @ parts) ** 1.5)
    skew_error = float(scale * np.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)) / n))
    if n < SMALL_SAMPLE:
        plain = replace(plain, feared_skews=(min(2 * skew - skew_error, 0), max(2 * skew + skew_error, 0)))
    return replace(plain, skew=skew) if abs(skew) > 2 * skew_error else plain


def _by_satterthwaite(values: np.ndarray, by_cluster: ByCluster) -> Estimate:
    """The plain t interval for `values` (seeds, examples), with Satterthwaite's degrees of freedom."""
    if not values.size:
        return Estimate(np.nan)
    sums, counts = np.nansum(values, axis=1), (~np.isnan(values)).sum(axis=1)
    mean, cells = float(sums.sum() / counts.sum()), by_cluster.weighted
    present, (seeds, clusters) = ~np.isnan(cells), cells.shape
    seed_sd, total = float((sums / counts).std(ddof=1)) if seeds > 1 else np.nan, present.sum()
    without_error = Estimate(mean, np.nan, np.nan, seeds, values.shape[1], clusters, seed_sd, cluster_df=by_cluster.df)
    if clusters < 2:
        return without_error
    parts = components(cells) if seeds >= MIN_SEEDS else None
    if parts is None:
        variance = (np.nansum(cells - mean, axis=0) ** 2).sum() / total**2 * clusters / (clusters - 1)
        variance *= by_cluster.inflation
        return replace(without_error, error=float(np.sqrt(variance)), df=by_cluster.df, variances=(0, variance, 0))
    parts = replace(parts, squares=parts.squares * [1, by_cluster.inflation, 1])
    dfs = np.array([seeds - 1, by_cluster.df, parts.df[2] * by_cluster.df / (clusters - 1)])
    weights = np.array([(present.sum(axis=1) ** 2).sum(), (present.sum(axis=0) ** 2).sum(), total]) / total**2
    terms = weights @ parts.to_variances * parts.squares
    # Negative components are kept, since cutting them off widens intervals; the remainder alone is the floor.
    variance = max(terms.sum(), parts.squares[2] / total)
    # The seeds' few degrees of freedom count even where the seeds happen to agree. Pooling them away would halve such
    # intervals, and make the small p-values that Holm's correction looks for several times too common.
    df = variance**2 / (terms**2 / dfs).sum() if terms.any() else dfs[:2].min()
    return replace(
        without_error,
        error=float(np.sqrt(variance)),
        df=float(np.clip(df, dfs[:2].min(), total - 1)),
        variances=tuple(weights * parts.deviations**2),
        seed_share=float(min(terms[0] / variance, 1)) if variance else 0.0,
    )


def t_interval(values: np.ndarray) -> Estimate:
    """The plain interval for a few values, such as one for each seed."""
    cells = observed(values[None].astype(float))
    return _by_satterthwaite(cells, ByCluster.of(cells, None))
