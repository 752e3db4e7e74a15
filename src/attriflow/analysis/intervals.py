"""95% intervals and tests for a mean over seeds and examples, taken as crossed random effects.

Examples that belong together count as one cluster; see `clusters.py`. Below, an example that stands alone is a cluster.

A t interval is too narrow where most values are the same, and where a few large ones carry the mean. It is then
widened, never narrowed, and the p-value follows it.

- Where over half of the values are the same, one more cluster is added at each end (Agresti and Coull 1998). The ends
  are those of the metric's range, or for a difference plus and minus the largest one seen. Without ends, equal values
  get no interval. Coverage is then at least 92% for every proportion from 0.005 to 0.995, with 4 to 100 examples, where
  the plain interval's falls to 2%. The added variance has the clusters' degrees of freedom. With the seeds' two, a
  method that is right every time would get a larger p-value than one that is right nine times in ten.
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

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtr, stdtridf, stdtrit

from attriflow.analysis.clusters import ByCluster

MIN_SEEDS = 3
"""The fewest seeds with which an interval covers the variation between trainings. With fewer, it is over the examples
alone, and holds only for the models that were trained."""
LEVEL = 0.05
"""The significance level of every test, and one minus the coverage of every interval."""
Range = tuple[float | None, float | None]
"""The least and the most that a value can be. None stands for no bound."""
_NEAR_TIE = 1e-3
"""Values count as the same if they lie within this share of the metric's range from the median. A saturated probability
is as good as 0 or 1."""
SMALL_SAMPLE = 40
"""With fewer clusters than this, a test allows for more skewness than the sample shows."""
_LEAST_P_VALUE = 1e-30
"""The smallest p-value that is searched for. Below it, t quantiles lose their accuracy and no verdict changes."""


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval (`low`, `high`), and its `p_value` against a mean of zero."""

    mean: float
    error: float = np.nan
    """The standard error of the mean."""
    df: float = np.nan
    """The degrees of freedom of the standard error."""
    n_seeds: int = 0
    n_examples: int = 0
    n_clusters: int = 0
    seed_sd: float = np.nan
    """The standard deviation of the seeds' means."""
    variances: tuple[float, float, float] = (np.nan,) * 3
    """The parts of the squared standard error that come from the seeds, from the clusters of examples, and from the
    remainder (their interaction, and noise)."""
    seed_share: float = 0.0
    """The share of the squared standard error that is estimated from the seeds' mean square, which has few degrees of
    freedom. It is 0 with fewer than three seeds."""
    cluster_df: float = np.nan
    """The degrees of freedom of the part of the standard error that rests on the clusters, and not on the seeds."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """The least and the most that the mean can be. The interval is cut off there."""
    skew: float = 0.0
    """The skewness of the mean's distribution if the clusters' values are clearly skewed, and otherwise 0."""
    feared_skews: tuple[float, float] = (0.0, 0.0)
    """The lowest and the highest skewness of the mean that a test on a small sample allows for."""
    padding: tuple[float, float] | None = None
    """Where most values are the same: how far the mean would move, and what its standard error would be, if one made-up
    cluster of examples were added at each end of the range. That widens the interval. None elsewhere."""
    longest_tail: tuple[float, float] | None = None
    """A cap on how far skewness may widen the interval: the shift of the mean, and its standard error, if one made-up
    cluster were added at each end of the range. None if the range is open, or `padding` applies."""

    def within(self, ends: Range) -> "Estimate":
        """This estimate with its interval cut off at `ends` (lowest, highest), unless the mean lies outside them."""
        least = -np.inf if ends[0] is None else ends[0]
        most = np.inf if ends[1] is None else ends[1]
        # A mean outside its declared range shows that the declaration is wrong.
        slack = 1e-9
        if self.mean < least - slack or self.mean > most + slack:
            return self
        limits = (min(least, self.mean), max(most, self.mean))
        return self if limits == self.limits else replace(self, limits=limits)

    @property
    def low(self) -> float:
        return float(np.maximum(self.mean - self._margin(-1), self.limits[0]))

    @property
    def high(self) -> float:
        return float(np.minimum(self.mean + self._margin(1), self.limits[1]))

    @property
    def effective_error(self) -> float:
        """The standard error for which a t interval with `effective_df` reaches as far as this one's longer side."""
        return float(np.maximum(self._margin(-1), self._margin(1)) / self._padded_critical)

    @property
    def effective_df(self) -> float:
        """The degrees of freedom of `effective_error`. They differ from `df` only if `padding` brings the clusters'."""
        return self.df if self._measured_share == 1 else float(stdtridf(1 - LEVEL / 2, self._padded_critical))

    @cached_property
    def _padded_critical(self) -> float:
        return self._padded(self._critical, LEVEL, self._measured_share)

    @cached_property
    def _critical(self) -> float:
        return float(stdtrit(self.df, 1 - LEVEL / 2))

    @cached_property
    def _measured_share(self) -> float:
        """The share of the squared standard error that comes from the values, and not from `padding`."""
        if not (self.padding and self.padding[1]):
            return 1.0
        return (self.n_clusters * self.error / ((self.n_clusters + 2) * self.padding[1])) ** 2

    def _padded(self, critical: float, level: float, measured_share: float) -> float:
        """A critical value at this level, averaged with the clusters' own for the variance that `padding` adds."""
        if measured_share == 1:
            return critical
        return measured_share * critical - (1 - measured_share) * float(stdtrit(self.cluster_df, level / 2))

    def _margin(self, side: int) -> float:
        """How far the interval reaches above the mean (`side` 1) or below it (`side` -1)."""
        widened = [-side * self.error * _skewed(-side * self._critical, self.skew)] if self.skew else []
        padding = self.longest_tail if self.skew else self.padding
        if padding:
            shift, error = padding
            if not error:
                return np.nan  # Values that are all the same, on a scale without ends, say nothing about their spread.
            widened.append(side * shift + error * self._padded_critical)
        return max(self._critical * self.error, min(widened, default=0))

    @cached_property
    def statistic(self) -> float:
        """The absolute t statistic against a mean of zero, reduced as much as ties or skewness widened the interval."""
        if math.isnan(self.df):
            return np.nan
        return self._statistic_under(self.skew) if self.mean else 0.0

    @cached_property
    def tested_statistic(self) -> float:
        """The t statistic that the p-value rests on: `statistic`, reduced for skewness that a small sample may hide."""
        feared_skew = self.feared_skews[0 if self.mean > 0 else 1]
        if not (feared_skew and self.error and self.statistic):
            return self.statistic
        return min(self.statistic, self._statistic_under(feared_skew))

    def _statistic_under(self, skew: float) -> float:
        """The absolute t statistic, corrected for this skewness of the mean. It never exceeds |mean| / `error`."""
        side = np.sign(self.mean)
        size = abs(self.mean) / self.error if self.error else np.inf
        widened = [side * _unskewed(side * size, skew)] if skew else []
        padding = self.longest_tail if skew else self.padding
        if padding:
            shift, error = padding
            widened.append(side * (self.mean + shift) / error if error else 0.0)
        return float(min(max(max(widened, default=size), 0), size))

    @cached_property
    def p_value(self) -> float:
        """The two-sided p-value against a mean of zero. It is below 5% only where the interval leaves out zero."""
        if self._measured_share == 1 or self.n_seeds < MIN_SEEDS:
            return self._p_value_of(self.tested_statistic)
        # The made-up clusters bring degrees of freedom, which must not make the test bolder than it is without them.
        plain = self._p_value_of(abs(self.mean) / self.error) if self.error else 0.0
        return max(self._p_value_of(self.tested_statistic, self._measured_share), plain)

    def _p_value_of(self, statistic: float, measured_share: float = 1.0) -> float:
        """The p-value of a t statistic, by the stricter of Satterthwaite's test and Cochran and Cox's."""
        is_padded = measured_share < 1
        boldest = float(2 * stdtr(max(self.df, self.cluster_df) if is_padded else self.df, -statistic))
        if not (self.seed_share or is_padded) or not boldest < 1:
            return boldest

        def shortfall(log_level: float) -> float:
            level = math.exp(log_level)
            by_cochran_and_cox = float(critical_value(level, self.seed_share, self.n_seeds - 1, self.cluster_df))
            needed = max(by_cochran_and_cox, -float(stdtrit(self.df, level / 2)))
            return self._padded(needed, level, measured_share) - statistic

        least = np.log(max(boldest, _LEAST_P_VALUE))
        if shortfall(least) <= 0:
            return boldest
        return float(np.exp(brentq(shortfall, least, 0, xtol=1e-9))) if shortfall(0) < 0 else 1.0


def critical_value(
    level: float, seed_share: np.ndarray | float, seed_df: np.ndarray | float, cluster_df: np.ndarray | float
) -> np.ndarray:
    """The t statistic that a two-sided test at this level needs, after Cochran and Cox (1950).

    It is the mean of the critical values for `seed_df` and `cluster_df`, weighted by `seed_share` and 1 - `seed_share`.
    """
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
    """A two-way analysis of variance: the mean `squares` and `df` of the seeds, the examples and the remainder.

    Where values are missing, seeds are adjusted for examples and examples for seeds (Henderson's method III).
    """

    squares: np.ndarray
    df: np.ndarray
    to_variances: np.ndarray
    """The matrix that turns the three mean squares into unbiased variances, which may be negative."""

    @property
    def deviations(self) -> np.ndarray:
        """The standard deviations of the seeds, the examples and the remainder. A negative variance gives 0."""
        return np.sqrt(np.maximum(self.to_variances @ self.squares, 0))


def observed(cells: np.ndarray) -> np.ndarray:
    """Drop from `cells` (seeds, examples) the seeds and the examples that have no value at all."""
    present = ~np.isnan(cells)
    return cells if present.all() else cells[present.any(axis=1)][:, present.any(axis=0)]


def components(cells: np.ndarray) -> Components | None:
    """The two-way analysis of variance of the values `cells` (seeds, examples), or None if too many are NaN.

    It is None too with a single seed or a single example.
    """
    present = ~np.isnan(cells)
    seeds, examples = cells.shape
    total = int(np.count_nonzero(present))
    df = (seeds - 1, examples - 1, total - seeds - examples + 1)
    if min(df) < 1:
        return None
    filled = np.where(present, cells, 0)  # NumPy's nanmean would take most of a large study's aggregation.
    example_counts, seed_counts = present.sum(axis=0), present.sum(axis=1)
    within_example = (filled - filled.sum(axis=0) / example_counts) * present
    within_seed = (filled - (filled.sum(axis=1) / seed_counts)[:, None]) * present
    totals = within_example.sum(axis=1)
    by_seeds = totals @ totals / examples
    if total < cells.size:
        # The seed effects' normal equations, with the example effects absorbed.
        normal = np.diag(seed_counts) - (present / example_counts) @ present.T
        by_seeds = totals @ np.linalg.lstsq(normal, totals, rcond=1e-10)[0]
    remainder = max((within_example**2).sum() - by_seeds, 0)
    squares = np.maximum([by_seeds, (within_seed**2).sum() - remainder, remainder], 0) / df
    a, b = df[0] / (total - examples), df[1] / (total - seeds)
    return Components(squares, np.array(df), np.array([[a, 0, -a], [0, b, -b], [0, 0, 1]]))


def estimate(
    cells: np.ndarray,
    ends: Range = (None, None),
    unseen: tuple[float, float] | None = None,
    clusters: np.ndarray | None = None,
    may_be_sparse: bool = False,
) -> Estimate:
    """The mean of the values `cells` (seeds, examples) with its 95% interval and p-value. NaN is a missing value.

    `ends` is the range in which the values lie. `clusters` gives related examples, such as the questions on one
    passage, the same number. Without it, all examples are independent. `unseen` holds the lowest and the highest value
    to expect from one more cluster, for widening the interval. By default those are the `ends`, and where there are
    none the values' own extremes. `may_be_sparse` is for values that the seeds may have on different examples, as
    among the wrong predictions. The interval then covers the seeds even if they share too few examples to be crossed.
    """
    is_missing = np.isnan(cells)
    if is_missing.any():
        clusters = None if clusters is None else clusters[~is_missing.all(axis=0)]
        cells = observed(cells)
    by_cluster = ByCluster.of(cells, clusters)
    plain = _plain_estimate(cells, by_cluster, may_be_sparse).within(ends)
    if math.isnan(plain.error):
        return plain
    values = by_cluster.means[~np.isnan(by_cluster.means)]
    # Two seeds that always disagree give unequal values, and yet every example has the same mean.
    if _are_mostly_tied(values, ends) or plain.error == 0:
        low, high = unseen or ends
        padding = _padding(plain, values.min() if low is None else low, values.max() if high is None else high)
        return replace(plain, padding=padding)
    is_bounded = all(map(math.isfinite, plain.limits))
    longest_tail = _padding(plain, *(unseen or plain.limits)) if is_bounded else None
    skew, feared_skews = _skews(plain, by_cluster, len(values))
    if longest_tail or skew or any(feared_skews):
        return replace(plain, longest_tail=longest_tail, skew=skew, feared_skews=feared_skews)
    return plain


def _are_mostly_tied(values: np.ndarray, ends: Range) -> bool:
    """Whether over half of the values equal their median, within `_NEAR_TIE` of the range `ends` if it is closed."""
    span = 0 if ends[0] is None or ends[1] is None else ends[1] - ends[0]
    ordered = np.sort(values)  # For so few values, NumPy's median takes several times as long.
    median = (ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2
    return bool(2 * np.count_nonzero(np.abs(values - median) <= _NEAR_TIE * span) > len(values))


def _padding(plain: Estimate, low: float, high: float) -> tuple[float, float]:
    """The shift of the mean, and its new standard error, if two clusters with the values `low` and `high` are added.

    Agresti and Coull (1998) pad a proportion in this way.
    """
    n = plain.n_clusters
    added = np.array([low, high]) - plain.mean
    shift = added.sum() / (n + 2)
    squares = (n * plain.error) ** 2 + n * shift**2 + ((added - shift) ** 2).sum()
    return float(shift), float(np.sqrt(squares) / (n + 2)) if high > low else 0.0


def _skews(plain: Estimate, by_cluster: ByCluster, n_cells: int) -> tuple[float, tuple[float, float]]:
    """The skewness of the mean if it is clear (else 0), and the lowest and highest skewness that a test allows for.

    These are `Estimate.skew` and `Estimate.feared_skews`. A skewness is clear if it is two standard errors from zero.
    `n_cells` is the number of pairs of a seed and a cluster that have a value.
    """
    n = plain.n_clusters
    parts = _cluster_deviations(by_cluster.means) / n_cells
    weighted = parts if by_cluster.weighted is by_cluster.means else _cluster_deviations(by_cluster.weighted) / n_cells
    if n <= 2 or not np.count_nonzero(parts) or not np.count_nonzero(weighted):
        return 0.0, (0.0, 0.0)
    # The seeds' part of the error has no skewness, and so dilutes that of the clusters.
    scale = 1 / max(plain.error**2 / by_cluster.inflation / (weighted @ weighted), 1) ** 1.5
    skew = float(scale * (parts**3).sum() / (parts @ parts) ** 1.5)
    skew_error = float(scale * math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)) / n))
    clear_skew = skew if abs(skew) > 2 * skew_error else 0.0
    if n >= SMALL_SAMPLE:
        return clear_skew, (0.0, 0.0)
    return clear_skew, (min(2 * skew - skew_error, 0), max(2 * skew + skew_error, 0))


def _cluster_deviations(cells: np.ndarray) -> np.ndarray:
    """For each cluster, the sum over the seeds of (value - mean of all values). `cells` is (seeds, clusters)."""
    present = ~np.isnan(cells)
    mean = np.where(present, cells, 0).sum() / np.count_nonzero(present)
    return _column_sums(cells - mean)


def _column_sums(cells: np.ndarray) -> np.ndarray:
    """`np.nansum(cells, axis=0)`, without the overhead that would dominate the time for small tables."""
    return np.where(np.isnan(cells), 0, cells).sum(axis=0)


def _plain_estimate(values: np.ndarray, by_cluster: ByCluster, may_be_sparse: bool = False) -> Estimate:
    """The mean of `values` (seeds, examples) with a t interval that is not yet widened for ties or skewness.

    With three seeds or more, the degrees of freedom are Satterthwaite's.
    """
    if not values.size:
        return Estimate(np.nan)
    has_value = ~np.isnan(values)
    sums, counts = np.where(has_value, values, 0).sum(axis=1), has_value.sum(axis=1)
    mean = float(sums.sum() / counts.sum())
    cells = by_cluster.weighted
    seeds, clusters = cells.shape
    make_estimate = partial(
        Estimate,
        mean,
        n_seeds=seeds,
        n_examples=values.shape[1],
        n_clusters=clusters,
        seed_sd=float((sums / counts).std(ddof=1)) if seeds > 1 else np.nan,
        cluster_df=by_cluster.df,
    )
    if clusters < 2:
        return make_estimate()
    present = ~np.isnan(cells)
    total = int(np.count_nonzero(present))
    parts = components(cells) if seeds >= MIN_SEEDS else None
    if parts is None:
        variance = (_column_sums(cells - mean) ** 2).sum() / total**2 * clusters / (clusters - 1)
        variance *= by_cluster.inflation
        if may_be_sparse and seeds >= MIN_SEEDS:
            # Each seed has examples of its own, so the spread of the seeds' means covers both.
            by_seeds = (_column_sums((cells - mean).T) ** 2).sum() / total**2 * seeds / (seeds - 1)
            return make_estimate(error=math.sqrt(max(variance, by_seeds)), df=min(seeds - 1, by_cluster.df))
        return make_estimate(error=math.sqrt(variance), df=by_cluster.df, variances=(0, variance, 0))
    parts = Components(parts.squares * [1, by_cluster.inflation, 1], parts.df, parts.to_variances)
    dfs = np.array([seeds - 1, by_cluster.df, parts.df[2] * by_cluster.df / (clusters - 1)])
    seed_counts, cluster_counts = present.sum(axis=1), present.sum(axis=0)
    weights = np.array([seed_counts @ seed_counts, cluster_counts @ cluster_counts, total]) / total**2
    terms = weights @ parts.to_variances * parts.squares
    # Negative components are kept, since cutting them off widens intervals; the remainder alone is the floor.
    variance = max(terms.sum(), parts.squares[2] / total)
    # The seeds' few degrees of freedom count even where the seeds happen to agree. Pooling them away would halve such
    # intervals, and make the small p-values that Holm's correction looks for several times too common.
    least_df = min(seeds - 1, by_cluster.df)
    df = variance**2 / (terms**2 / dfs).sum() if np.count_nonzero(terms) else least_df
    return make_estimate(
        error=math.sqrt(variance),
        df=float(min(max(df, least_df), total - 1)),
        variances=tuple(weights * parts.deviations**2),
        seed_share=float(min(terms[0] / variance, 1)) if variance else 0.0,
    )


def t_interval(values: np.ndarray) -> Estimate:
    """The mean of a few independent values, such as one for each seed, with the ordinary t interval."""
    cells = observed(values[None].astype(float))
    return _plain_estimate(cells, ByCluster.of(cells, None))
