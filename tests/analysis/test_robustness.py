"""No method gains by failing, and each finding says which choices it depends on. All on planted data."""

import numpy as np
import pandas as pd
import pytest
from planted import noisy, table

from attriflow.analysis import checks, claims
from attriflow.analysis.papers import Subjects
from attriflow.analysis.robustness import idle_alternatives, judge_again
from attriflow.analysis.standing import Outcome, standing
from attriflow.analysis.summary import summarise
from attriflow.analysis.verdicts import against_controls

CONTROLS = ("random", "word_length")
NO_CLAIMS = claims.judge([], {}, Subjects({}, {}, {}))


def means(own):
    return summarise([own]).query("`class` == 'all'").set_index("method")


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seeds", [1, 3])
def test_a_method_that_fails_on_the_hardest_third_never_outranks_its_twin(sign, seeds):
    rng = np.random.default_rng(0)
    for _ in range(50):
        ease = rng.random(60)
        twin, chance = (sign * (lead * ease + lead / 4 + rng.normal(0, 0.05, (seeds, 60))) for lead in (1, 0.1))
        is_hard = ease < np.quantile(ease, 1 / 3)
        failing = np.where(is_hard, np.nan, twin)
        assert sign * np.nanmean(failing) > sign * twin.mean()
        found = means(
            table({"twin": twin, "failing": failing, "random": chance}, direction=("higher", "lower")[sign < 0])
        )
        assert found.loc["failing", "mean"] == pytest.approx(np.where(is_hard, chance, twin).mean())
        assert sign * found.loc["failing", "mean"] < sign * found.loc["twin", "mean"]
        assert found["n_as_random"].to_dict() == {"twin": 0, "failing": 20 * seeds, "random": 0}


def test_every_row_rests_on_the_same_cells():
    values = noisy(np.random.default_rng(0), {"a": 1, "lacks_a_job": 1, "never": 1, "random": 0}, seeds=3)
    values["random"][:, 0] = values["a"][:, 1] = values["lacks_a_job"][2] = values["never"][:] = np.nan
    own = table(values, missing={"lacks_a_job": 2})
    present = [~np.isnan(own.cells[name, "main"]) for name in ("a", "lacks_a_job", "random")]
    assert (present[0] == present[1]).all() and (present[0] == present[2]).all() and present[0].sum() == 2 * 39
    assert np.isnan(means(own).loc["never", "mean"]) and means(own).loc["a", "n_as_random"] == 2
    assert means(own.of_class("a")).equals(means(own))


def test_a_diagnostic_is_not_filled_in_and_a_control_that_is_seldom_defined_stops_no_verdict():
    values = noisy(np.random.default_rng(0), {"a": 5, "word_length": 0, "random": 0})
    values["word_length"][:, 3:] = np.nan
    assert means(table(values, role="diagnostic")).loc["word_length", "n_examples"] == 3
    assert against_controls([table(values)], CONTROLS)["verdict"].item() == "beats"


def test_a_method_behind_a_control_with_few_values_of_its_own_does_not_beat_the_controls():
    values = noisy(np.random.default_rng(0), {"a": 5, "word_length": 10, "random": 0}, examples=12)
    values["word_length"][:, 9:] = np.nan
    assert against_controls([table(values)], CONTROLS)[["control", "verdict"]].to_numpy().tolist() == [
        ["word_length", "unclear"]
    ]


def with_alternatives(by_choice, metric="score", choices=None, **fields):
    """The first entry is the study's own. The names of the others are `setting: value`."""
    rng = np.random.default_rng(0)
    main, *others = (table(noisy(rng, own, examples=60, noise=0.5), metric, **fields) for own in by_choice.values())
    main.choices = choices or {}
    for name, other in zip(list(by_choice)[1:], others, strict=True):
        other.choices, main.alternatives[name] = main.choices | dict([name.split(": ")]), other
    return main


@pytest.mark.parametrize("sign", [1, -1])
def test_a_finding_built_to_flip_depends_on_that_choice_and_a_true_lead_holds(sign):
    usual = {"flips": 4, "true": 2, "fades": 1, "dormant": 0, "random": 0}
    planted = {
        "": usual,
        "rank_by: magnitude": usual | {"flips": -2},
        "agreement_on: all": usual | {"fades": 0},
        "faithfulness_on: correct": usual | {"dormant": 1},
    }
    planted = {name: {method: sign * mean for method, mean in own.items()} for name, own in planted.items()}
    own = with_alternatives(planted, direction="higher" if sign > 0 else "lower")
    found, ranks = judge_again([own], CONTROLS, NO_CLAIMS)
    found = found.set_index(["about", "method", "against"])[
        ["finding", "robustness", "depends_on", "weakened_by", "instead"]
    ]
    assert {key: tuple(found.loc[key]) for key in found.index if key[0] != "pair"} == {
        ("winner", "flips", ""): ("clearly best", "depends", "rank_by: magnitude", "", "true"),
        ("verdict", "flips", ""): ("beats", "depends", "rank_by: magnitude", "", "worse"),
        ("verdict", "true", ""): ("beats", "holds", "", "", ""),
        ("verdict", "fades", ""): ("beats", "weakens", "", "agreement_on: all", ""),
        ("verdict", "dormant", ""): ("unclear", "depends", "faithfulness_on: correct", "", "beats"),
    }
    assert found.loc["pair", "flips", "true"]["depends_on"] == "rank_by: magnitude"
    assert found.loc["pair", "true", "random"]["robustness"] == "holds"
    assert ranks.query("method == 'flips'")["rank"].tolist() == [1, 5, 1, 1]


def test_a_clear_winner_weakens_where_it_only_stays_first_and_a_flagged_method_is_no_winner():
    own = with_alternatives(
        {"": {"ig": 9, "a": 3, "b": 1, "random": 0}, "patch: 8": {"ig": 9, "a": 3, "b": 3, "random": 0}}
    )
    level = own.alternatives["patch: 8"].cells
    level["b", "main"] += (level["a", "main"] - level["b", "main"]).mean() - 0.01
    residuals = table({"ig": np.ones((1, 60))}, "relative_completeness_error", role="diagnostic")
    list(checks.flag_tables([own, residuals], None, {"ig": ""}))
    found = judge_again([own], CONTROLS, NO_CLAIMS)[0]
    assert found.query("about == 'winner'")[["method", "robustness"]].to_numpy().tolist() == [["a", "weakens"]]
    assert "ig" not in {*found["method"], *found["against"]}


BEHIND, LEVEL = ({"omenn": 0, "gradient_x_input": lead} for lead in (2, -0.02))


def omenns_claim(own, **subjects):
    methods = {key[0]: key[0] for key in own.cells}
    about = Subjects({"m": "google/vit-base-patch16-224"}, {"d": "image_folder"}, methods, **subjects)
    return claims.judge([own], {}, about).set_index("claim_id", drop=False).loc["omenn-vit"]


@pytest.mark.parametrize(
    ("choices", "verdict", "caveat"),
    [
        ({"perturb_baseline": "minimum"}, "contradicted", ""),
        ({"perturb_baseline": "zero"}, "contradicted under other settings", "perturb_baseline: minimum"),
        ({"perturb_baseline": "minimum", "nr_runs": 10}, "contradicted under other settings", "nr_runs: 100"),
    ],
)
def test_a_claim_is_plainly_contradicted_only_under_its_sources_settings(choices, verdict, caveat):
    found = omenns_claim(with_alternatives({"": BEHIND}, "faithfulness_correlation", choices))
    assert found["verdict"] == verdict and caveat in found["caveat"] and bool(caveat) == bool(found["caveat"])


def test_a_claim_is_judged_under_the_alternative_that_has_its_sources_settings():
    by_choice = {"": BEHIND, "perturb_baseline: minimum": LEVEL}
    own = with_alternatives(by_choice, "faithfulness_correlation", {"perturb_baseline": "zero"})
    found = omenns_claim(own)
    assert found[["verdict", "caveat", "judged_under"]].tolist() == ["inconclusive", "", "perturb_baseline: minimum"]
    assert found[["robustness", "depends_on"]].tolist() == ["depends", "perturb_baseline: zero"]
    row = judge_again([own], CONTROLS, pd.DataFrame([found]))[0].query("about == 'claim'")
    assert row[["against", "instead"]].to_numpy().tolist() == [["omenn-vit", "contradicted under other settings"]]


def test_a_rivals_other_options_also_give_a_caveat():
    own = with_alternatives({"": {"omenn": 0, "integrated_gradients": 2}}, "faithfulness_correlation")
    found = omenns_claim(own, options={"integrated_gradients": {"baseline": "mean"}})
    assert found["verdict"] == "contradicted under other settings" and "baseline: zero" in found["caveat"]


@pytest.mark.parametrize(("lead", "verdict"), [(2, "contradicted"), (-2, "supported")])
def test_a_rival_with_other_options_is_left_out_beside_the_papers_own(lead, verdict):
    own = with_alternatives({"": {"omenn": 0, "theirs": lead, "added": 4}}, "faithfulness_correlation")
    methods = {"omenn": "omenn", "theirs": "integrated_gradients", "added": "integrated_gradients"}
    options = {"theirs": {"baseline": "zero"}, "added": {"baseline": "mean"}}
    about = Subjects({"m": "google/vit-base-patch16-224"}, {"d": "image_folder"}, methods, options=options)
    found = claims.judge([own], {}, about).set_index("claim_id").loc["omenn-vit"]
    assert found[["verdict", "measured", "caveat"]].tolist() == [verdict, "omenn minus theirs", ""]


def test_a_few_huge_values_do_not_save_a_claimed_bound():
    errors = table({"dmdintel": [[0.8] * 19 + [0.7] * 20 + [1e5]]}, "reconstruction_error/exact", role="diagnostic")
    found = claims.judge([errors], {}, Subjects({"m": "m"}, {"d": "table"}, {"dmdintel": "dmdintel"}))
    row = found.set_index("claim_id").loc["dmdintel-fit"]
    assert row["ci_low"] < 0.13 and row["verdict"] == "contradicted"


def test_an_alternative_that_changes_no_value_is_said_to_show_nothing():
    same, other = (with_alternatives({"main": {"a": 1, "random": 0}, "patch: 8": {"a": 1, "random": 0}}) for _ in "ab")
    same.alternatives["patch: 8"].cells = dict(same.cells)
    (row,) = idle_alternatives([same])
    assert "'patch: 8' changes no value" in row["reason"] and "shows nothing" in row["reason"]
    assert not list(idle_alternatives([same, other]))


def test_an_alternative_without_any_value_is_listed_as_skipped():
    own = with_alternatives({"main": {"a": 1, "random": 0}, "patch: 8": {"a": 1, "random": 0}})
    assert not list(idle_alternatives([own]))
    for cells in own.alternatives["patch: 8"].cells.values():
        cells[:] = np.nan
    assert [row["reason"] for row in idle_alternatives([own])] == [
        "The alternative 'patch: 8' gives no value on this data set."
    ]


def test_an_open_verdict_does_not_hold_under_an_alternative_that_gives_none():
    unclear, none = Outcome("unclear", 0), Outcome("no verdict", None)
    assert standing(unclear, {"a": unclear, "b": none})["n_alternatives"] == 1
