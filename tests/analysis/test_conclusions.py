"""Which method is named best and how surely, on values with a known truth."""

import numpy as np
import pytest
from planted import table
from scipy import stats

from attriflow.analysis import pairs, ranks, robustness, verdicts
from attriflow.analysis.claims import judge
from attriflow.analysis.conclusions import Result, conclude
from attriflow.analysis.papers import Subjects
from attriflow.analysis.summary import summarise
from attriflow.analysis.wording import choice_in_words
from attriflow.metrics.alternatives import Alternatives

CONTROLS = ["random"]


def values(means, spreads=None, examples=60, seeds=1):
    """Values (seeds, examples) for each method, whose mean is exactly the one given."""
    rng = np.random.default_rng(0)
    noise = {name: (spreads or {}).get(name, 0.1) * rng.normal(size=(seeds, examples)) for name in means}
    return {name: mean + noise[name] - noise[name].mean() for name, mean in means.items()}


def concluded(cells, /, direction="higher", alternatives=None, **fields):
    main = table(cells, direction=direction, role="headline")
    for name, value in fields.items():
        setattr(main, name, value)
    main.alternatives = {name: table(other, role="headline") for name, other in (alternatives or {}).items()}
    tables = [main]
    ranks.mark_main_metric(tables)
    no_claims = judge([], {}, Subjects(model_ids={}, sources={}, methods={}, scored_classes={}))
    findings, alternative_means = robustness.judge_again(tables, CONTROLS, no_claims.assign(holds_for=""))
    return conclude(
        summarise(tables),
        pairs.compare(tables),
        verdicts.against_controls(tables, CONTROLS),
        "score",
        direction,
        alternatives=alternative_means,
        robustness=findings,
        ours=main.ours,
        tests_of_ours=verdicts.against_rivals(tables, CONTROLS),
        on_fewer_seeds=main.method_seeds,
    )


@pytest.mark.parametrize(("direction", "sign"), [("higher", 1), ("lower", -1)])
def test_a_large_lead_is_beyond_noise_in_either_direction(direction, sign):
    conclusion = concluded(values({"b": 2 * sign, "a": 3 * sign, "c": sign, "random": 0}), direction)
    assert conclusion.result is Result.CLEAR
    assert conclusion.text(str.upper).replace("\u2212", "") == (
        "A is best (3.000), and its lead over the next, B (2.000), is beyond noise. A beats the controls. "
        "B and C also beat the controls."
    )


def test_a_lead_that_only_an_uncorrected_test_would_accept_is_within_noise():
    cells = values({"a": 1.045, "b": 1, **dict.fromkeys("cdefg", 0.5), "random": 0})
    assert 0.005 < stats.ttest_rel(cells["a"][0], cells["b"][0]).pvalue < 0.05
    conclusion = concluded(cells)
    assert conclusion.result is Result.CLOSE
    assert conclusion.answer() == "a has the best mean (1.045), but its lead over b (1.000) is within noise."


def test_beating_the_next_is_not_enough_if_a_noisy_method_further_down_may_be_better():
    conclusion = concluded(values({"a": 3, "b": 2.8, "noisy": 2.7, "random": 0}, {"noisy": 4}))
    assert conclusion.rivals == {"b": "better", "noisy": "unclear"} and conclusion.result is Result.CLOSE


def test_the_first_sentence_names_the_closest_method_and_the_next_names_the_others():
    conclusion = concluded(values({"a": 1.002, "b": 1.001, "c": 1, "d": 0.5, "random": 0}))
    assert "over b (1.001) is within noise. The tests cannot rule out c either. a beats" in conclusion.text()


def test_the_best_method_is_no_winner_if_it_does_not_beat_the_controls():
    conclusion = concluded(values({"a": 2, "b": 1, "random": 3}))
    assert conclusion.result is Result.NOT_ABOVE_CONTROLS
    assert conclusion.answer().endswith("is beyond noise, but it loses to a control.")
    assert conclusion.remarks() == ["The control random (3.000) does at least as well."]


def test_methods_that_tie_are_named_together():
    cells = values({"a": 2, "c": 1, "random": 0})
    conclusion = concluded(cells | {"b": cells["a"] + 1e-9})
    assert conclusion.result is Result.CLOSE
    assert (
        conclusion.text()
        == "b and a tie for the best mean (2.000). Each beats the controls. c also beats the controls."
    )


def test_a_flagged_method_is_not_named_best_but_is_not_hidden():
    conclusion = concluded(values({"a": 3, "b": 2, "random": 0}), flags={("a", "main"): "not converged"})
    assert conclusion.result is Result.ONLY_METHOD
    assert conclusion.text() == (
        "b (2.000) is the only method that can be judged. b beats the controls. "
        "a (3.000) is left out, since the scores have not converged."
    )


def test_too_few_examples_or_no_value_name_no_method():
    conclusion = concluded(values({"a": 3, "b": 2, "random": 0}, examples=6))
    assert conclusion.result is Result.UNDECIDED and "since there are too few examples" in conclusion.text()
    assert "none has a value" in concluded(values({"a": np.nan, "random": 0})).text()


@pytest.mark.parametrize(
    ("paired_lead", "said"),
    [(-1, "over the next, costly (run under fewer seeds), is beyond"), (1, "worse than costly")],
)
def test_a_method_on_fewer_seeds_counts_by_its_paired_test_and_not_by_its_mean(paired_lead, said):
    shifts = np.array([[10], [0], [0]])
    cells = {name: rows + shifts for name, rows in values({"a": 2, "costly": 2, "random": 0}, seeds=3).items()}
    cells["costly"] += [[paired_lead], [np.nan], [np.nan]]
    main = {"method_seeds": {"costly": [0]}, "cells": {(name, "main"): rows for name, rows in cells.items()}}
    conclusion = concluded(cells, **main, as_random={})
    assert conclusion.best == ["a"] and said in conclusion.answer()
    assert conclusion.result is (Result.CLEAR if paired_lead < 0 else Result.MIXED)


def test_the_users_own_method_comes_first():
    conclusion = concluded(values({"a": 3, "mine": 2, "b": 2.001, "c": 1, "random": 0}), ours="mine")
    assert conclusion.text().startswith(
        "Your method, mine, is better than c; it is within noise of b; it is worse than a; it beats the controls. a is"
    )


def test_it_names_the_choices_that_change_the_best_method_or_blur_its_lead():
    alternatives = {
        "rank_by: magnitude": values({"a": 1, "b": 2, "random": 0}),
        "fractions: [0.5]": values({"a": 2.001, "b": 2, "random": 0}),
        "drop_stop_words: false": values({"a": 4, "b": 2, "random": 0}),
    }
    cells = values({"a": 3, "b": 2, "random": 0})
    assert concluded(cells, alternatives=alternatives).remarks()[1:] == [
        "b would come first when ranking by the size of the scores.",
        "The lead would not be beyond noise when taking the top 50% of the input.",
    ]
    assert "No other method comes first" in concluded(cells, alternatives={"patch: 8": cells}).text()


def test_every_alternative_has_words_of_its_own():
    written = Alternatives(standard=True, rbo_p=[0.5], replacement=["a; b: c"], fractions=[[0.1, 0.25]])
    names = {alternative.name for inputs in ("text", "image") for alternative in written.for_inputs(inputs)}
    phrases = set(map(choice_in_words, names))
    assert len(phrases) == len(names) and not any(f"{key} " in " ".join(phrases) for key in ("rbo_p", "_by", "_on"))
    assert {"replacing removed text with “a; b: c”", "taking the top 10% and 25% of the input"} < phrases
