"""The headline verdict, the advice, the checks and the claims, on planted data."""

import numpy as np
import pandas as pd
import pytest
from planted import noisy, table
from scipy import stats

from attriflow.analysis import checks, claims
from attriflow.analysis.intervals import estimate
from attriflow.analysis.pairs import compare
from attriflow.analysis.papers import Subjects
from attriflow.analysis.power import advise
from attriflow.analysis.ranks import between_metrics
from attriflow.analysis.summary import summarise
from attriflow.analysis.sweeps import compare_values
from attriflow.analysis.verdicts import CorrectedTests, against_controls
from attriflow.models.config import Swept

CONTROLS = {"random": 0, "word_length": 0}


def judged(values, **fields):
    return against_controls([table(values, **fields)], CONTROLS).set_index("method")


def control_tests(values):
    """The tests behind `judged`, without the cost of a frame and of advice, for simulations."""
    return CorrectedTests.of([table(values)], CONTROLS).control_tests


@pytest.mark.parametrize("sign", [1, -1])
def test_a_method_must_beat_every_control(sign):
    means = {"good": 4, "between": 1, "level": 2, "random": 0, "word_length": 2}
    values = noisy(np.random.default_rng(0), {name: sign * mean for name, mean in means.items()}, examples=80)
    found = judged(values, direction="higher" if sign > 0 else "lower")
    assert found["verdict"].to_dict() == {"good": "beats", "between": "worse", "level": "unclear"}
    assert set(found["control"]) == {"word_length"} and found.loc["good", "ci_low"] < 2 < found.loc["good", "ci_high"]
    expected = max(stats.ttest_rel(values["good"][0], values[name][0]).pvalue for name in CONTROLS)
    assert found.loc["good", ["p_value", "p_adjusted"]].tolist() == pytest.approx(
        [expected, 3 * expected], rel=1e-6, abs=0
    )


@pytest.mark.parametrize(("seeds", "seed_sd"), [(1, 0), (3, 0.5), (5, 0.2)])
@pytest.mark.parametrize("weaker", [0, -5])
def test_a_method_equal_to_the_controls_seldom_beats_them(seeds, seed_sd, weaker):
    rng, means = np.random.default_rng(0), {"a": 0, "b": 0, "random": weaker, "word_length": 0}
    trials = (control_tests(noisy(rng, means, seeds, 30, seed_sd)) for _ in range(300))
    assert np.mean([any(test.verdict == "beats" for test in tests) for tests in trials]) <= 0.05


@pytest.mark.parametrize(("seeds", "seed_sd", "lead"), [(1, 0, 0.3), (5, 0, 0.3), (5, 0.3, 0.4)])
def test_the_advised_size_has_about_the_promised_power(seeds, seed_sd, lead):
    """The advice is for a lead as large as the one measured, so each trial's truth is its pilot's measurement."""
    rng, outcomes, more_seeds = np.random.default_rng(0), [], []
    while len(outcomes) < 200:
        (pilot,) = control_tests(noisy(rng, {"a": lead, "random": 0}, seeds, 40, seed_sd))
        measured_lead = pilot.leads["random"].mean
        if pilot.verdict == "unclear" and measured_lead > lead / 2 and (size := pilot.size_needed(n_tests=1)):
            (larger,) = control_tests(noisy(rng, {"a": measured_lead, "random": 0}, size.seeds, size.examples, seed_sd))
            outcomes.append(larger.verdict == "beats")
            more_seeds.append(size.seeds > seeds)
    assert 0.7 <= np.mean(outcomes) <= 0.9
    assert not seed_sd or np.mean(more_seeds) > 0.8


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize("pilot_number", range(4))
def test_the_size_advised_for_rare_hits_has_the_promised_power(seeds, pilot_number):
    """Such values are mostly tied, and more seeds alone would never settle them."""
    rng, level = np.random.default_rng(pilot_number), 0.05 / 18

    def lead(seeds, examples, rate):
        return estimate(1.0 * (rng.random((seeds, examples)) < rate), (-1, 1), (-1, 1))

    pilot = lead(seeds, 30, 0.12)
    advice = advise([pilot], level)
    larger = [lead(advice.seeds, round(30 * advice.growth), pilot.mean) for _ in range(100)]
    assert np.mean([study.p_value < level for study in larger]) >= 0.75


@pytest.mark.parametrize("fewer_seeds", [1, 3])
def test_the_size_advised_beside_a_method_on_fewer_seeds_has_the_promised_power(fewer_seeds):
    rng = np.random.default_rng(0)

    def lead(seeds, examples, mean):
        return estimate(mean + rng.normal(size=examples) + rng.normal(0, 0.3, (seeds, examples)))

    pilots = [lead(seeds, 60, 0.2) for seeds in (fewer_seeds, 5)]
    advice = advise(pilots, 0.05)
    examples = round(60 * advice.growth)
    larger = list(zip((fewer_seeds, advice.seeds), pilots, strict=True))
    settled = [all(lead(seeds, examples, pilot.mean).p_value < 0.05 for seeds, pilot in larger) for _ in range(100)]
    assert advice.seeds >= 5 and 0.65 <= np.mean(settled) <= 0.95


def test_a_method_that_never_misses_on_too_few_examples_gets_advice():
    assert 1 < advise([estimate(np.ones((3, 10)), (-1, 1), (-1, 1))], 0.05 / 180).growth < 2


def test_an_unclear_verdicts_row_shows_the_advised_size():
    values = noisy(np.random.default_rng(0), {"a": 0.3, "random": 0}, seeds=3, seed_sd=0.3)
    values["a"] += 0.2 - (values["a"] - values["random"]).mean()
    size = control_tests(values)[0].size_needed(n_tests=1)
    assert judged(values).loc["a", ["examples_needed", "seeds_needed"]].tolist() == [size.examples, size.seeds]


def test_the_advice_equals_the_textbook_size_of_a_t_test():
    values = np.random.default_rng(0).normal(size=(1, 20))
    found = estimate((values - values.mean()) / values.std(ddof=1) + 0.2)
    assert advise([found], 0.05).growth * 20 == pytest.approx(199, rel=0.08)
    assert advise([estimate(values - values.mean() + 1e-3)], 0.05) is None


def test_rounding_noise_is_never_significant():
    values = {"a": np.full((3, 50), -1e-15), "b": np.full((3, 50), 2e-9), "random": np.zeros((3, 50))}
    assert set(judged(values)["verdict"]) == {"unclear"} and set(judged(values)["lead"]) == {0}
    assert set(compare([table(values)])["better"]) == {"undecided"}


def test_intervals_stay_within_the_metrics_range():
    values = {"a": [[1] * 11 + [0.5]], "random": [[0] * 11 + [0.4]]}
    summary = summarise([table(values, range=(0, 1))]).query("`class` == 'all'").set_index("method")
    assert (summary.loc["a", "ci_high"], summary.loc["random", "ci_low"]) == (1, 0)
    assert 0.6 < summary.loc["a", "ci_low"] < stats.ttest_1samp(values["a"][0], 0).confidence_interval().low
    assert judged(values, range=(0, 1))["ci_high"].item() == 1 < judged(values)["ci_high"].item()


def answers(right, count=40, seed=0, **changes):
    labels = ["no", "yes"] * (count // 2)
    predicted = [label if n < right else {"no": "yes", "yes": "no"}[label] for n, label in enumerate(labels)]
    fields = {"labels": labels, "predicted": predicted, "outputs": np.arange(count)} | changes
    return checks.Answers(seed, 2, **fields)


ONLY_YES = {"labels": ["yes"] * 40, "predicted": ["yes"] * 40, "validation_labels": ["no", "yes"] * 50}


@pytest.mark.parametrize(
    ("by_seed", "flag", "words"),
    [
        ([answers(26)], None, ""),
        ([answers(25)], "at chance", "62% of 40"),
        ([answers(40), answers(20, seed=7)], "at chance", "seed 7"),
        ([answers(0, predicted=["no"] * 40)], "collapsed", "predicts 'no'"),
        ([answers(40, outputs=np.full(40, 3) + 1e-6 * np.arange(40))], "collapsed", "same output"),
        ([answers(0, **ONLY_YES, validation_accuracy=0.5)], "at chance", "50% of 100"),
        ([answers(0, **ONLY_YES, validation_accuracy=0.8)], None, ""),
    ],
)
def test_a_model_that_has_not_learnt_its_task_is_flagged(by_seed, flag, words):
    found, message = checks.model_fault(by_seed) or (None, "")
    assert found == flag and words in message


def test_what_is_flagged_gives_no_verdict_and_leaves_the_others_theirs():
    values = noisy(np.random.default_rng(0), {"ig": 5, "rare": 5, "good": 5, "random": 0})
    values["rare"][:, 9:] = np.nan
    residuals = {"ig": np.full((1, 40), 0.2), "good": np.full((1, 40), 0.2)}
    tables = [table(values), table(residuals, "relative_completeness_error", direction="lower", role="diagnostic")]
    flags = pd.DataFrame(checks.flag_tables(tables, None, {"ig": "Raise."}), columns=checks.COLUMNS)
    assert flags.set_index("method")["flag"].to_dict() == {"ig": "not converged", "rare": "too few examples"}
    found = against_controls(tables, CONTROLS).set_index("method")["verdict"].to_dict()
    assert found == {"ig": "no verdict", "rare": "no verdict", "good": "beats"}
    assert compare(tables[:1]).query("better != 'undecided'")["method_a"].tolist() == ["good"]
    assert len(list(checks.flag_tables(tables, ("collapsed", "It is."), {}))) == 2
    assert set(against_controls(tables, CONTROLS)["verdict"]) == {"no verdict"}


def claim(name, values, metric, flags=(), **subjects):
    own = table(values, metric, direction="lower" if "error" in metric else "higher")
    own.flags = {(method, "main"): "not converged" for method in flags}
    methods = {key[0]: key[0] for key in own.cells}
    about = Subjects(**{"model_ids": {"m": "org/m"}, "sources": {"d": "table"}, "methods": methods} | subjects)
    return claims.judge([own], {}, about).set_index("claim_id").loc[name]


def around(mean, spread=0.01):
    return mean + spread * np.resize([1.0, -1], (1, 40))


@pytest.mark.parametrize(("mean", "verdict"), [(0.1, "supported"), (0.128, "inconclusive"), (0.2, "contradicted")])
def test_a_claim_of_a_bound(mean, verdict):
    found = claim("dmdintel-fit", {"dmdintel": around(mean)}, "reconstruction_error/exact")
    assert found["verdict"] == verdict and pd.notna(found["examples_needed"]) == (verdict == "inconclusive")


def test_the_claimed_fit_is_judged_on_plain_dmd_whichever_variant_was_chosen():
    errors = {"dmdintel": around(0.33), ("dmdintel", "dmd_amplitude"): around(0.07)}
    row = claim("dmdintel-fit", errors, "reconstruction_error/projected", options={"dmdintel": {"delay": 1}})
    assert row["verdict"] == "supported" and row["ours"] == pytest.approx(0.07)


def test_our_rule_for_the_delay_cannot_plainly_contradict_the_claimed_fit():
    options = {"dmdintel": {"delay": "auto"}}
    row = claim("dmdintel-fit", {"dmdintel": around(0.33)}, "reconstruction_error/projected", options=options)
    assert row["verdict"] == "contradicted under other settings" and "delay: 1" in row["caveat"]


@pytest.mark.parametrize(("worst", "verdict"), [(1e-4, "supported"), (2e-3, "contradicted")])
def test_a_claim_about_every_example(worst, verdict):
    assert claim("omenn-complete", {"omenn": [[0, 0, worst]]}, "relative_completeness_error")["verdict"] == verdict


@pytest.mark.parametrize(("shift", "verdict"), [(0.01, "supported"), (-0.019, "inconclusive"), (-0.1, "contradicted")])
def test_a_claim_of_no_difference(shift, verdict):
    values = {"dmdintel": around(0.5, 0), ("dmdintel", "layer_plus_1"): around(0.5 + shift)}
    assert claim("dmdintel-layer", values, "recall_at_3/r")["verdict"] == verdict


@pytest.mark.parametrize(
    ("ends", "verdict"), [((-0.05, 0.05), "supported"), ((0.05, 0.2), "inconclusive"), ((0.2, 0.3), "contradicted")]
)
def test_a_claim_about_a_synthetic_experiment(ends, verdict):
    summary = pd.DataFrame(
        [("bert", "share_of_additive_rise", 0, *ends)], None, "model metric mean ci_low ci_high".split()
    )
    found = claims.judge([], {"additive": summary}, Subjects({}, {}, {})).set_index("claim_id")
    assert found.loc["slalom-not-additive", "verdict"] == verdict


def test_a_flagged_rival_is_left_out_of_a_claim_and_a_flagged_method_gets_no_verdict():
    values = {"dmdintel": around(0.5), "pca": around(0.2, 0), "integrated_gradients": around(0.9, 0)}
    assert claim("dmdintel-recall", values, "recall_at_3/r")["verdict"] == "contradicted"
    found = claim("dmdintel-recall", values, "recall_at_3/r", ["integrated_gradients"])
    assert found["verdict"] == "supported" and "Without integrated_gradients: not converged" in found["caveat"]
    for flags in (["dmdintel"], ["pca", "integrated_gradients"]):
        assert claim("dmdintel-recall", values, "recall_at_3/r", flags)["verdict"] == "no verdict"


@pytest.mark.parametrize(
    ("changes", "caveat"),
    [
        ({}, ""),
        ({"model_ids": {"m": "distilbert/distilbert-base-uncased"}}, "two layers"),
        ({"words": {"d": 15}}, "100 words"),
        ({"options": {"slalom_fidel": {"budget": 1000}}}, "at least 5,000"),
        ({"options": {"integrated_gradients": {"budget": 1000}}}, ""),
        ({"sources": {"d": "yelp_hat"}}, "IMDB"),
    ],
)
def test_a_verdict_outside_the_papers_conditions_says_so(changes, caveat):
    inside = {
        "model_ids": {"m": "openai-community/gpt2, first 2 layers"},
        "sources": {"d": "imdb"},
        "words": {"d": 150},
    }
    values = {"slalom_fidel": around(1), "integrated_gradients": around(2, 0)}
    found = claim("slalom-removal", values, "removal_error", **inside | changes)
    assert found["verdict"] == "supported" and caveat in found["caveat"] and bool(found["caveat"]) == bool(caveat)


def test_slaloms_deletion_claim_is_for_six_layers_and_not_for_any_data_from_the_hub():
    values = {"slalom_eff": around(3), "lime": around(2, 0), "kernel_shap": around(1, 0)}
    study = {"model_ids": {"m": "openai-community/gpt2, first 2 layers"}, "sources": {"d": "hub"}}
    caveat = claim("slalom-deletion", values, "deletion_aopc", **study)["caveat"]
    assert "six layers" in caveat and "Yelp polarity" in caveat


def test_the_metrics_agreement_is_spearmans_over_the_methods():
    first, second = [1, 2, 3, 4], [0.4, 0.2, 0.3, 0.1]
    tables = [
        table(
            {name: around(mean) for name, mean in zip("abcd", means, strict=True)} | {"random": around(9)}, name, **more
        )
        for name, means, more in (("up", first, {}), ("down", second, {"direction": "lower"}))
    ]
    ranks, pairs = between_metrics(tables, CONTROLS)
    assert pairs["rank_correlation"].item() == pytest.approx(-stats.spearmanr(first, second).statistic)
    assert ranks.set_index("method")["mean_rank"].to_dict() == {"d": 1, "b": 2.5, "c": 2.5, "a": 4}
    tables[0].cells["c", "main"] = tables[0].cells["d", "main"] + 1e-8
    assert between_metrics(tables, CONTROLS)[0].set_index("method")["mean_rank"]["d"] == 1.25


def test_a_sweep_pairs_its_values_by_example():
    values = noisy(np.random.default_rng(0), {"low": 0, "same": 0, "high": 0.3}, examples=41, noise=0.1)
    tables = [table({"omenn": own}, model=name) for name, own in sorted(values.items())]
    tables[0].cells["omenn", "main"], tables[0].examples = values["high"][:, :0:-1], tables[0].examples[:0:-1]
    members = {name: Swept(of="m", setting="rate", value=name, position=at) for at, name in enumerate(values)}
    found = compare_values(tables, members, {}).set_index("value")
    assert found["verdict"].dropna().to_dict() == {"same": "unclear", "high": "better"}
    assert found.loc["high", "p_value"] == pytest.approx(
        stats.ttest_rel(values["high"][0, 1:], values["low"][0, 1:]).pvalue, abs=0
    )


def test_a_sweep_says_when_its_first_value_stops_the_verdicts():
    values = noisy(np.random.default_rng(0), {"low": 0, "high": 3})
    tables = [table({"omenn": cells}, model=name) for name, cells in values.items()]
    tables[0].flags = {("omenn", "main"): "at chance"}
    members = {name: Swept(of="m", setting="rate", value=name, position=at) for at, name in enumerate(values)}
    later = compare_values(tables, members, {}).iloc[1]
    assert not later["flag"] and later["verdict"] == "no verdict"
    assert later["why_no_verdict"] == "the first value is flagged: at chance"


def test_a_loss_shows_the_control_and_the_p_value_that_it_rests_on():
    values = {"a": around(0, 0), "random": around(1.2, 9), "word_length": around(1, 0.5)}
    row = judged(values).loc["a"]
    assert (row["verdict"], row["control"]) == ("worse", "word_length") and row["ci_high"] < 0
    assert row["p_value"] == pytest.approx(2 * stats.ttest_1samp(values["word_length"][0], 0).pvalue, abs=0)


def test_a_map_that_ignores_the_picture_gets_no_verdict():
    rng, pattern = np.random.default_rng(0), np.indices((16, 16)).sum(axis=0) % 2 + np.linspace(0, 0.9, 16)
    noise = rng.normal(size=(10, 16, 16))
    assert checks.are_one_map(list(pattern + 0.1 * noise)) and not checks.are_one_map(list(pattern + noise))
    tables = [table(noisy(rng, {"fixed": 5, "good": 5, "random": 0}))]
    (flag,) = checks.flag_tables(tables, None, {}, ["fixed"])
    verdicts = against_controls(tables, CONTROLS).set_index("method")["verdict"].to_dict()
    assert "ignores the picture" in flag and verdicts == {"fixed": "no verdict", "good": "beats"}
