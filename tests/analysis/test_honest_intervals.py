"""Intervals where a plain t interval fails: proportions near their ends, few examples, and heavy tails."""

from dataclasses import replace

import numpy as np
import pytest
from planted import declared
from scipy import stats

from attriflow.analysis.intervals import estimate, t_interval
from attriflow.analysis.tables import paired

SHARE = declared(range=(0, 1))


def covers(found, truth):
    return found.low <= truth <= found.high


@pytest.mark.parametrize("examples", [4, 10, 30, 100])
def test_a_proportion_is_covered_wherever_it_lies(examples):
    """Exactly, by the binomial distribution."""
    hits = np.arange(examples + 1)
    found = [estimate((np.arange(examples) < count)[None].astype(float), (0, 1)) for count in hits]
    for share in np.linspace(0.005, 0.995, 199):
        assert stats.binom.pmf(hits, examples, share) @ [covers(one, share) for one in found] >= 0.92
    assert found[0].low == 0 and found[0].high == pytest.approx(1 - 0.025 ** (1 / examples), rel=0.25)


def test_a_saturated_probability_counts_as_a_proportion():
    values = np.random.default_rng(0).random((1, 30)) * 1e-4
    assert estimate(values, (-1, 1)).high > 0.05


def test_equal_values_on_a_scale_without_ends_get_no_interval():
    found = estimate(np.zeros((1, 4)), (0, None))
    assert found.mean == 0 and np.isnan(found.low) and np.isnan(found.high)


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize(("wins", "losses"), [(0.03, 0), (0.1, 0.02), (0.97, 0)])
def test_a_difference_of_proportions_is_covered(seeds, wins, losses):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        draws = np.where(rng.random((seeds, 24)) < 0.5, rng.random(24), rng.random((seeds, 24)))
        covered.append(covers(paired(1.0 * (draws < wins), 1.0 * (draws > 1 - losses), SHARE), wins - losses))
    assert np.mean(covered) >= 0.93


def test_four_wins_and_no_loss_show_nothing_and_ten_do():
    """As the exact sign test has it. The plain t test finds the four significant."""
    four, ten = ((np.arange(30) < count)[None].astype(float) for count in (4, 10))
    assert t_interval(four[0]).p_value < 0.05 < paired(four, 0 * four, SHARE).p_value
    assert 1e-4 < paired(ten, 0 * ten, SHARE).p_value < 0.01
    assert paired(four, four, SHARE).high > 0.05 and paired(four, four, SHARE).p_value == 1


@pytest.mark.parametrize(
    ("distribution", "examples", "least"),
    [(stats.chi2(1), 30, 0.93), (stats.lognorm(1), 30, 0.90), (stats.lognorm(1.5), 100, 0.90)],
)
def test_heavy_tails_are_covered_better_than_by_the_plain_interval(distribution, examples, least):
    trials, truth = distribution.rvs((1000, examples), random_state=0), distribution.mean()
    ours = np.mean([covers(estimate(values[None]), truth) for values in trials])
    assert ours >= least and ours > 0.02 + np.mean([covers(t_interval(values), truth) for values in trials])


def test_a_skewed_share_is_covered_without_a_tail_beyond_its_range():
    trials = np.random.default_rng(0).beta(0.2, 2, (500, 1, 20))
    assert np.mean([covers(estimate(values, (0, 1)), 0.2 / 2.2) for values in trials]) >= 0.93
    values = np.array([[*np.linspace(0.15, 0.25, 18), 1, 1]])
    assert t_interval(values[0]).high < estimate(values, (0, 1)).high < 0.5 < estimate(values).high


def test_the_p_value_agrees_with_the_interval_and_neither_is_bolder_than_the_plain_one():
    rng, widened = np.random.default_rng(0), 0
    for trial in range(600):
        size = rng.integers(3, 60)
        values = (
            rng.choice([-1.0, 0, 1], size, p=rng.dirichlet([1, 5, 2])) if trial % 2 else 2 - rng.lognormal(size=size)
        )
        found, plain = (
            estimate(values[None], (-1, 1) if trial % 2 else (-99, 2) if trial % 4 else (None, None)),
            t_interval(values),
        )
        assert found.p_value >= plain.p_value - 1e-12 and not (found.p_value < 0.05 and covers(found, 0))
        assert size < 40 or (found.p_value < 0.05) == (not covers(found, 0))
        widened += found.p_value > plain.p_value + 0.01
    assert widened > 100


def pooled_p_value(cells):
    """Satterthwaite's test as it is often run: a variance component that comes out negative leaves the model."""
    (seeds, examples), mean = cells.shape, cells.mean()
    remainder = cells - cells.mean(0) - cells.mean(1, keepdims=True) + mean
    df = np.array([seeds - 1, examples - 1, (seeds - 1) * (examples - 1)])
    squares = np.array([examples * cells.mean(1).var(ddof=1), seeds * cells.mean(0).var(ddof=1), 0])
    squares[2] = (remainder**2).sum() / df[2]
    kept = squares[:2] > squares[2]
    terms = squares * [*kept, 1 - kept.sum()]
    return 2 * stats.t.sf(abs(mean) / np.sqrt(terms.sum() / cells.size), terms.sum() ** 2 / (terms**2 / df).sum())


def test_three_seeds_that_agree_by_luck_do_not_make_a_small_p_value():
    """That is why our interval can be twice as wide as the pooled one."""
    rng = np.random.default_rng(0)
    trials = 0.3 * rng.normal(size=(2000, 3, 1)) + rng.normal(size=(2000, 3, 30))
    ours, pooled = (
        np.mean([p(cells) < 0.005 for cells in trials]) for p in (lambda c: estimate(c).p_value, pooled_p_value)
    )
    assert ours <= 0.01 and pooled > 0.02


def test_two_seeds_that_always_disagree_get_an_interval_with_a_width():
    interval = estimate(np.array([[0.0] * 24, [1.0] * 24]), ends=(-1, 1))
    assert interval.low < 0.45 and interval.high > 0.55


def test_three_seeds_with_the_same_values_give_the_interval_of_one_seed():
    for hits in (0, 1, 17, 20):
        values = (np.arange(20) < hits).astype(float)
        once, thrice = (estimate(np.tile(values, (seeds, 1)), (0, 1)) for seeds in (1, 3))
        assert (thrice.low, thrice.high, thrice.p_value) == pytest.approx((once.low, once.high, once.p_value))
        # `attriflow compare` tests two studies on different examples with these.
        assert (thrice.effective_error, thrice.effective_df) == pytest.approx((once.effective_error, 19))


@pytest.mark.parametrize("misses", range(8))
def test_a_method_that_almost_never_misses_beats_a_control_that_never_hits(misses):
    """The seeds then hardly vary, and their two degrees of freedom must not decide the test."""
    hits = (np.arange(60) >= misses).reshape(20, 3).T.astype(float)
    assert paired(hits, 0 * hits, SHARE).p_value < 0.05 / 18


def test_tied_values_of_three_seeds_are_never_judged_more_boldly_than_by_the_plain_test():
    rng, n_tied = np.random.default_rng(0), 0
    for _ in range(300):
        hit_rates = rng.beta(4, 1, (3, 1))
        values = (rng.random((3, rng.integers(5, 60))) < hit_rates) - rng.random()
        padded = estimate(values, (-1, 1))
        if padded.padding and padded.error:
            n_tied += 1
            plain = replace(padded, padding=None)
            assert padded.p_value >= plain.p_value and padded.low <= plain.low and padded.high >= plain.high
            assert not (padded.p_value < 0.05 and covers(padded, 0))
    assert n_tied > 200
