"""How often simulated studies of equal methods give any star or any winner of a pair, and how often a lead is found."""

from dataclasses import dataclass

import numpy as np
import pytest
from planted import table

from attriflow.analysis.pairs import pair_tests
from attriflow.analysis.ranks import mark_main_metric
from attriflow.analysis.verdicts import CorrectedTests

METHODS = ("a", "b", "c", "random")


@dataclass
class Case:
    """An example's values have a standard deviation of one, and the other spreads are shares of that."""

    cluster_sizes: tuple[int, ...] = (1,) * 100
    correlation: float = 0.0
    seeds: int = 1
    training_noise: float = 0.0
    retrained_share: float = 0.0
    """The share of an example's variance that each seed draws anew."""
    tables: int = 1
    control_tail: float = 0.0
    """With this, the control's values are log-normal, with this sigma."""
    has_range: bool = False
    """Whether the values are shares: the methods' near 0.1, and the control's mostly near 0 and sometimes near 1."""
    hits_below: float | None = None
    """With this, a value is 1 if it would have been below this number, and otherwise 0."""
    lead: float = 0.0
    """Of the first method, in standard deviations of the paired differences."""
    trials: int = 600

    def study(self, rng):
        clusters = np.repeat(np.arange(len(self.cluster_sizes)), self.cluster_sizes)
        tables = [self._table(rng, number, clusters) for number in range(self.tables)]
        mark_main_metric(tables)
        return tables

    def _table(self, rng, number, clusters):
        values = {method: self._values(rng, clusters) for method in METHODS}
        values["a"] += self.lead * 2**0.5
        if sigma := self.control_tail:
            values["random"] = rng.lognormal(0, sigma, values["a"].shape) - np.exp(sigma**2 / 2)
        if self.has_range:
            values = {method: rng.beta(5, 45, cells.shape) for method, cells in values.items()}
            values["random"] = rng.beta(0.2, 1.8, values["a"].shape)
        if self.hits_below is not None:
            values = {method: cells < self.hits_below for method, cells in values.items()}
        ends = (0, 1) if self.has_range or self.hits_below is not None else (None, None)
        # Each data set has another main metric, so that only the main table ties them together.
        simulated = table(values, f"score{number % 3}", f"m{number}", clusters=clusters, range=ends)
        simulated.dataset = f"d{number % 3}"
        return simulated

    def _values(self, rng, clusters):
        of_example = self.correlation**0.5 * rng.normal(size=len(self.cluster_sizes))[clusters]
        of_example += (1 - self.correlation) ** 0.5 * rng.normal(size=len(clusters))
        anew = self.retrained_share**0.5 * rng.normal(size=(self.seeds, len(clusters)))
        shifts = self.training_noise * rng.normal(size=(self.seeds, 1))
        return (1 - self.retrained_share) ** 0.5 * of_example + anew + shifts

    def rates(self):
        """The shares of the studies with any star, and with any winner of a pair."""
        rng, outcomes = np.random.default_rng(0), []
        for _ in range(self.trials):
            tables = self.study(rng)
            control_tests = CorrectedTests.of(tables, ["random"]).control_tests
            stars = [test.method for test in control_tests if test.verdict == "beats"]
            pairs = pair_tests(tables)
            if self.lead:
                outcomes.append(("a" in stars, pairs[0].better == "a"))
            else:
                outcomes.append((bool(stars), any(pair.better != "undecided" for pair in pairs)))
        return np.mean(outcomes, axis=0)


EQUAL_METHODS = {
    "independent examples": Case(),
    "groups of five": Case((5,) * 20, correlation=0.5),
    "groups of unequal size": Case((30, 20, 10, 10, 5, 5, *(1,) * 20), correlation=0.5),
    "each text ten times": Case((10,) * 10, correlation=1),
    "three seeds": Case(seeds=3, training_noise=0.3),
    "three seeds that also change single examples": Case(seeds=3, training_noise=0.3, retrained_share=0.5),
    "three seeds and groups": Case((5,) * 20, correlation=0.5, seeds=3, training_noise=0.3, retrained_share=0.2),
    "five seeds": Case(seeds=5, training_noise=0.3),
    "three seeds and mostly hits": Case(seeds=3, training_noise=0.3, retrained_share=0.5, hits_below=1.3),
    "6 tables": Case(tables=6, trials=300),
    "18 tables": Case(tables=18, trials=200),
    "20 examples and a skewed control": Case((1,) * 20, control_tail=1),
    "20 examples and a very skewed control": Case((1,) * 20, control_tail=1.5),
    "20 examples and a skewed control within a range": Case((1,) * 20, has_range=True),
}
TRUE_LEADS = {
    "one seed": Case(lead=0.5, trials=300),
    "three seeds": Case(lead=0.5, seeds=3, retrained_share=0.2, trials=300),
    "five seeds": Case(lead=0.5, seeds=5, retrained_share=0.5, trials=300),
}


@pytest.mark.parametrize("case", EQUAL_METHODS.values(), ids=EQUAL_METHODS)
def test_equal_methods_seldom_get_a_star_or_win_a_pair(case):
    assert case.rates().max() <= 0.07


@pytest.mark.parametrize("case", TRUE_LEADS.values(), ids=TRUE_LEADS)
def test_a_lead_of_half_a_standard_deviation_is_found_nine_times_in_ten(case):
    assert case.rates().min() >= 0.9


@pytest.mark.parametrize("lucky", [1, 2, 3])
def test_a_method_that_finds_the_deciding_word_wins_though_the_control_is_sometimes_lucky(lucky):
    """The differences are then very skewed, but no example speaks for the control."""
    noise = 0.03 * np.random.default_rng(0).normal(size=(2, 1, 16))
    values = {"a": 0.5 + noise[0], "random": 0.5 * (np.arange(16) < lucky) + noise[1]}
    (test,) = CorrectedTests.of([table(values, range=(-1, 1))], ["random"]).control_tests
    assert test.p_adjusted < 0.05 / 18
