"""Slices of the examples, on values with a known truth."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from planted import declared, noisy, table
from scipy import stats

from attriflow.analysis.measured import Measurements, ModelSetup, StudyDesign
from attriflow.analysis.papers import Subjects
from attriflow.analysis.slices import Slice, summarise_slices
from attriflow.analysis.slicing import ExampleFacts, choose_slices
from attriflow.analysis.statistics import Statistics
from attriflow.declarations.metric import RELATIVE_RESIDUAL
from attriflow.errors import AttriflowError


def ids(count):
    return [f"e{number}" for number in range(count)]


def statistics(values, by=(), is_wrong=False, direction="higher", residuals=None, fault=None, clusters=None, **facts):
    """The statistics of (seeds, examples) for each method. Even examples have the class x, and odd ones y."""
    shape = next(iter(values.values())).shape
    is_wrong = np.broadcast_to(is_wrong, shape)
    rows = [
        ("d", "m", seed, method, "main", f"e{n}", "xy"[n % 2], "xy"[(n + is_wrong[seed, n]) % 2], metric, value)
        for metric, by_method in {"score": values, RELATIVE_RESIDUAL.name: residuals or {}}.items()
        for method, cells in by_method.items()
        for (seed, n), value in np.ndenumerate(cells)
    ]
    design = StudyDesign(
        subjects=Subjects({"m": ""}, {"d": "table"}, {method: method for method in values}),
        **{name: [] for name in ("illustrations", "without_classes")},
        **{name: {} for name in ("synthetic", "labels", "swept_models", "swept_methods", "repeats")},
        remedies={"a": "Take more steps."},
        is_rehearsal=False,
        ours="a",
        finetuned=["m"],
        clusters={"d": clusters or {}},
        slices={"d": choose_slices(by, ExampleFacts(ids(shape[1]), **facts))} if by else {},
    )
    metrics = {"score": declared(direction=direction, role="headline"), RELATIVE_RESIDUAL.name: RELATIVE_RESIDUAL}
    setup = ModelSetup(dataset="d", model="m", declared=metrics, choices={}, alternatives=[], fault=fault)
    columns = "dataset model seed method variant example_id label predicted metric value"
    stored = pa.Table.from_pandas(pd.DataFrame(rows, columns=columns.split()))
    return Statistics(design, [Measurements(setup, stored, [], pd.DataFrame())])


def means(*arguments, **options):
    rows = statistics(*arguments, **options).frame("slices")
    return rows[rows["about"] == "mean"].set_index(["slice", "method"]).sort_index()


@pytest.mark.parametrize(("direction", "sign"), [("higher", 1), ("lower", -1)])
def test_a_planted_effect_is_found_in_its_slice_with_the_numbers_of_a_paired_t_test(direction, sign):
    values = noisy(np.random.default_rng(0), {"a": 0, "b": 0, "random": 0}, examples=240)
    values["a"][:, 180:] += 1.5 * sign
    study = statistics(values, ["length", "class"], direction=direction, lengths=range(1, 241))
    rows = study.frame("slices")
    assert rows["exploratory"].all() and set(rows.query("by == 'class'")["slice"]) == {"x", "y"}
    found = rows.query("by == 'length' and verdict in ['beats', 'better', 'worse']")
    assert set(found["slice"]) == {"181 to 240 words"}
    assert found[["method", "against", "verdict"]].to_numpy().tolist() == [
        ["a", "random", "beats"],
        ["a", "b", "better"],
        ["a", "random", "better"],
    ]
    long_a, long_b = values["a"][0, 180:], values["b"][0, 180:]
    mean, pair = found.iloc[0], found.iloc[1]
    assert mean[["ci_low", "ci_high"]].tolist() == pytest.approx(stats.ttest_1samp(long_a, 0).confidence_interval())
    test = stats.ttest_rel(sign * long_a, sign * long_b)
    assert pair[["lead_low", "lead_high"]].tolist() == pytest.approx(test.confidence_interval())
    assert pair["p_value"] == pytest.approx(test.pvalue, rel=1e-6, abs=0)
    # In each of six slices, two methods are tested against the controls, and ours against two rivals.
    strongest = rows.loc[rows["p_value"].idxmin()]
    assert strongest["p_adjusted"] == pytest.approx(6 * 4 * strongest["p_value"], rel=1e-6, abs=0)

    unsliced = statistics(values, direction=direction).frames()
    assert study.frames().keys() - unsliced.keys() == {"slices"}
    for name, frame in unsliced.items():
        pd.testing.assert_frame_equal(study.frame(name), frame)


def test_each_seed_has_its_own_wrong_predictions():
    rng = np.random.default_rng(0)
    values, is_wrong = noisy(rng, {"a": 1, "random": 0}, seeds=3, examples=80), rng.random((3, 80)) < 0.3
    values["a"][0, np.flatnonzero(is_wrong[0])[0]] = np.nan  # It takes the random control's value.
    filled = np.where(np.isnan(values["a"]), values["random"], values["a"])
    rows = means(values, ["correct"], is_wrong)
    for name, mask in {"wrong": is_wrong, "right": ~is_wrong}.items():
        assert rows.loc[name, "a"]["mean"] == pytest.approx(filled[mask].mean())
        assert rows.loc[name, "a"]["lead"] == pytest.approx((filled - values["random"])[mask].mean())
        assert rows.loc[name, "a"]["n_examples"] == mask.any(axis=0).sum()
    is_wrong[2] = False
    reach = means(values, ["correct"], is_wrong).xs("a", level="method")["holds_for"]
    assert reach.to_dict() == {"right": "any training seed", "wrong": "these trained models only"}


def test_few_examples_few_clusters_and_flags_give_no_verdict():
    values = noisy(np.random.default_rng(0), {"a": 9, "random": 0}, examples=60)
    columns = {"part": ["big"] * 41 + ["nine"] * 9 + ["ten"] * 10}

    def outcomes(**options):
        rows = means(values, ["part", "correct"], columns=columns, **options).xs("a", level="method")
        return (rows["verdict"] + rows["flag"].map(lambda flag: flag and f": {flag}")).to_dict()

    too_few = "no verdict: too few examples"
    plain = {"big": "beats", "nine": too_few, "ten": "beats", "right": "beats", "wrong": too_few}
    assert outcomes() == plain
    assert outcomes(clusters={name: number // 2 for number, name in enumerate(ids(60))}) == plain | {"ten": too_few}
    assert set(outcomes(fault=("collapsed", "")).values()) == {"no verdict: collapsed"}
    residuals = {"a": np.array([[0.0] * 50 + [0.2] * 10])}  # On the whole, that is within the limit.
    assert outcomes(residuals=residuals) == plain | {"ten": "no verdict: not converged"}


NULL_CASES = {
    "one seed": {"seeds": 1},
    "groups of five": {"seeds": 1, "examples": 200, "group": 5},
    "three seeds": {"seeds": 3},
    "three seeds that err on different examples": {"seeds": 3, "examples": 200, "error_rate": 0.06, "shared": 0},
}


def simulate(studies, seeds, examples=100, group=1, error_rate=0.2, shared=0.7):
    """With equal methods: the share of studies with any win and with any winning pair, and the intervals' coverage.

    Returns the coverage in four fixed slices, and then among the wrong predictions.
    """
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(studies):
        values = noisy(rng, dict.fromkeys(["a", "b", "c", "random"], 0), seeds, examples, 0.5 * (seeds > 1))
        if group > 1:
            values = {name: cells + rng.normal(size=examples // group).repeat(group) for name, cells in values.items()}
        whole = table(values, clusters=np.arange(examples) // group if group > 1 else None, role="headline")
        hardness = shared**0.5 * rng.normal(size=examples) + (1 - shared) ** 0.5 * rng.normal(size=(seeds, examples))
        masks = {f"part {n}": np.tile(np.arange(examples) * 4 // examples == n, (seeds, 1)) for n in range(4)}
        masks |= {"wrong": hardness < stats.norm.ppf(error_rate), "right": hardness >= stats.norm.ppf(error_rate)}
        slices = [Slice("by", name, pd.DataFrame(mask, columns=ids(examples))) for name, mask in masks.items()]
        rows = summarise_slices([whole], {("d", "m"): slices}, ["random"], [])
        is_pair, is_covered = rows["about"] == "pair", (rows["lead_low"] < 0) & (rows["lead_high"] > 0)
        coverage = [is_covered[is_pair & rows["slice"].str.startswith(name)].mean() for name in ("part", "wrong")]
        is_decided = rows["verdict"][is_pair].isin(["better", "worse"])
        outcomes.append([(rows["verdict"] == "beats").any(), is_decided.any(), *coverage])
    return np.mean(outcomes, axis=0)


@pytest.mark.parametrize("case", ["groups of five", "three seeds that err on different examples"])
def test_equal_methods_seldom_win_in_any_slice_and_intervals_cover(case):
    any_win, any_pair, *coverage = simulate(40, **NULL_CASES[case])
    assert max(any_win, any_pair) <= 0.1 and min(coverage) >= 0.9


def divided(cells):
    (slicing,) = choose_slices(["column"], ExampleFacts(ids(len(cells)), columns={"column": cells}))
    return slicing.skipped or {name: [*slicing.members.values()].count(n) for n, name in enumerate(slicing.names)}


@pytest.mark.parametrize(
    ("cells", "sizes"),
    [
        (["b", " a ", "", None, np.nan, pd.NA, "NA", "b"], {"NA": 1, "a": 1, "b": 2, "(missing)": 4}),
        (["10", 2, "2.0", 10.0, "NA", ""], {"2": 2, "10": 2, "(missing)": 2}),
        ([True, False, True], {"False": 1, "True": 2}),
        (["1_2", "12"], {"12": 1, "1_2": 1}),
        (["01", "1"], {"01": 1, "1": 1}),
        ([["b", "a"], ["a", "b"], ["a"], []], {"a": 1, "a, b": 2, "(missing)": 1}),
        ([*range(-20, 20), None], {"-20 to -1": 20, "0 to 19": 20, "(missing)": 1}),
        (np.linspace(1, 1.011, 12), {"1 to 1.005": 6, "1.006 to 1.011": 6}),
        ([0] * 80 + [*range(1, 41)], {"0": 80, "1 to 10": 10, "11 to 40": 30}),
        (["big"] * 10 + ["small"] * 9 + ids(30), {"big": 10, "(other)": 39}),
        (ids(21), "There are no slices by 'column', since it has many values, and none of them has 10 test examples."),
        (["same"] * 5, "There are no slices by 'column', since all test examples would lie in one slice."),
    ],
)
def test_a_column_is_divided_by_what_it_holds(cells, sizes):
    assert str(divided(cells)) == str(sizes)  # As text, so that the order counts.


def test_lengths_follow_given_edges_and_what_does_not_apply_is_skipped():
    facts = ExampleFacts(ids(4), [15, 39, 40, 50], {"length": "abab"}, False, False, "tokens", [15, 40, 70])
    length, column, correct, by_class = choose_slices(["length", "column:length", "correct", "class", "class"], facts)
    assert length.names == ["15 to 39 tokens", "40 to 50 tokens"] and column.names == ["a", "b"]
    assert correct.skipped and by_class.skipped and choose_slices(["length"], ExampleFacts(ids(4)))[0].skipped
    assert length.without_column_values() == length and column.without_column_values().names == ["value 1", "value 2"]
    with pytest.raises(AttriflowError, match="Did you mean 'correct'"):
        choose_slices(["corect"], facts)
    with pytest.raises(AttriflowError, match="3 values for 4 examples"):
        choose_slices(["mine"], ExampleFacts(ids(4), columns={"mine": [1, 2, 3]}))
