from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from planted import declared
from scipy import stats

from attriflow.analysis import claims, published
from attriflow.analysis.corrections import holm
from attriflow.analysis.intervals import components, estimate
from attriflow.analysis.pairs import compare
from attriflow.analysis.references import agreement_between, jaccard_by_chance
from attriflow.analysis.summary import summarise
from attriflow.analysis.tables import METRIC_COLUMNS, split_tables
from attriflow.data.references.rationales import Rationale


def simulated(rng, examples, seed_sd, example_sd, seeds=5):
    return (
        seed_sd * rng.normal(size=(seeds, 1))
        + example_sd * rng.normal(size=examples)
        + rng.normal(size=(seeds, examples))
    )


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(("seed_sd", "example_sd"), [(3, 0.3), (0.01, 3), (1, 1), (0, 0)])
@pytest.mark.parametrize("examples", [30, 1000])
def test_intervals_cover_the_true_mean(examples, seed_sd, example_sd, missing):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        cells = simulated(rng, examples, seed_sd, example_sd)
        found = estimate(np.where(rng.random(cells.shape) < missing, np.nan, cells))
        covered.append(found.low <= 0 <= found.high)
    assert 0.90 <= np.mean(covered) <= 0.99


def test_components_are_unbiased_with_missing_cells():
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        cells = simulated(rng, 30, 2, 3)
        cells[0, :20] = np.nan
        parts = components(cells)
        found.append(parts.to_variances @ parts.squares)
    np.testing.assert_allclose(np.mean(found, axis=0), [4, 9, 1], rtol=0.1)


def test_with_two_seeds_the_interval_is_the_t_interval_over_examples():
    cells = simulated(np.random.default_rng(0), 40, 1, 1, seeds=2)
    found, expected = estimate(cells), stats.ttest_1samp(cells.mean(0), 0)
    assert (found.low, found.high, found.p_value) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06])


def tables(means, metric="recall_at_3/r", direction="higher"):
    """A small lead on examples that differ a great deal, so that only a paired test finds it."""
    rng = np.random.default_rng(0)
    difficulty = 5 * rng.normal(size=40)
    rows = [
        (
            "d",
            "m",
            seed,
            method,
            "main",
            f"e{n}",
            "ab"[n % 2],
            "a",
            metric,
            mean + difficulty[n] + rng.normal() / 10 if n else None,
        )
        for method, mean in means.items()
        for seed in range(4)
        for n in range(40)
    ]
    return list(split_tables(pd.DataFrame(rows, columns=METRIC_COLUMNS), {metric: declared(metric, direction)}))


def test_summaries_count_undefined_values_and_comparisons_are_paired():
    found = tables({"a": 0.3, "b": 0})
    summary = summarise(found).set_index(["method", "class"])
    assert summary.loc["a", "all"][["n_examples", "n_seeds", "n_undefined"]].tolist() == [39, 4, 4]
    assert (
        summary.loc["a", "b"]["n_undefined"] == 0
        and summary.loc["a", "all"]["ci_low"] < summary.loc["b", "all"]["mean"]
    )
    (row,) = compare(found).itertuples()
    assert row.better == "a" and row.ci_low < 0.3 < row.ci_high
    assert compare(tables({"a": 0.3, "b": 0}, direction="lower"))["better"].item() == "b"


@pytest.mark.parametrize(
    ("metric", "rivals", "claim", "verdict"),
    [
        ("recall_at_3/r", (-1, -1), "dmdintel-recall", "supported"),
        ("recall_at_3/r", (1, -1), "dmdintel-recall", "contradicted"),
        ("recall_at_3/r", (0, -1), "dmdintel-recall", "inconclusive"),
        ("recall_at_3/r", (-1, -1), "dmdintel-rbo", "not tested"),
        ("accuracy_drop_at_3", (1, -1), "dmdintel-accuracy-drop", "supported"),
        ("accuracy_drop_at_3", (1, 1), "dmdintel-accuracy-drop", "contradicted"),
    ],
)
def test_verdicts_follow_the_intervals_and_name_the_model(metric, rivals, claim, verdict):
    means = dict(zip(("dmdintel", "pca", "integrated_gradients"), (0, *rivals), strict=True))
    subjects = claims.Subjects({"m": "org/model"}, {"d": "table"}, {name: name for name in means})
    row = claims.judge(tables(means, metric), {}, subjects).set_index("claim_id").loc[claim]
    assert row["verdict"] == verdict and (row["tested_on"] == "org/model") == (verdict != "not tested")


@pytest.mark.parametrize(
    ("claim", "metric", "means", "verdict"),
    [
        ("dmdintel-accuracy-drop", "accuracy_drop_at_3", {"integrated_gradients": 1, "gradient_shap": 1}, "supported"),
        ("omenn-vit", "faithfulness_correlation", {"chefer_lrp": -1, "chefer": 1}, "supported"),
        ("omenn-vit", "faithfulness_correlation", {"chefer_lrp": 1, "chefer": -1}, "contradicted"),
    ],
)
def test_a_claim_is_judged_against_its_papers_rivals_alone(claim, metric, means, verdict):
    method = claim.partition("-")[0]
    means = means | {method: 0, "pca": -1}
    subjects = claims.Subjects({"m": "google/vit-base-patch16-224"}, {"d": "table"}, {name: name for name in means})
    judged = claims.judge(tables(means, metric), {}, subjects).set_index(["claim_id", "method"])
    assert judged.loc[(claim, method), "verdict"] == verdict


def test_a_claim_is_judged_for_each_scored_class():
    rng = np.random.default_rng(0)
    rows = [
        ("d", "m", 0, method, "main", str(n), "ab"[n % 2], "a", "recall_at_3/r", lead * (-1) ** n + rng.normal(0, 0.1))
        for method, lead in (("dmdintel", 1), ("pca", 0))
        for n in range(40)
    ]
    found = list(split_tables(pd.DataFrame(rows, columns=METRIC_COLUMNS), {"recall_at_3/r": declared("recall_at_3/r")}))

    def verdicts(scored):
        subjects = claims.Subjects({"m": "m"}, {"d": "table"}, {"dmdintel": "dmdintel", "pca": "pca"}, scored)
        own = claims.judge(found, {}, subjects).query("claim_id == 'dmdintel-recall'")
        return dict(zip(own["class"], own["verdict"], strict=True))

    assert verdicts({}) == {"all": "inconclusive"}
    assert verdicts({"d": ["a", "b"]}) == {"a": "supported", "b": "contradicted"}


def test_a_published_figure_stands_beside_ours_for_its_own_model_and_class():
    summary = pd.DataFrame(
        [
            ("d", model, method, "main", label, metric, mean + shift, 0, 1)
            for metric in ("recall_at_10/ranks", "rbo_at_3/ranks", "recall_at_10/marks")
            for method, mean in (("mine", 0.5), ("random", 0.3))
            for model, label, shift in (("big", "bad", 0), ("big", "fine", 0.1), ("small", "bad", 0.2))
        ],
        columns=["dataset", "model", "method", "variant", "class", "metric", "mean", "ci_low", "ci_high"],
    )
    ids = {"big": "Qwen/Qwen3-4B-Instruct-2507", "small": "Qwen/Qwen3-0.6B"}
    subjects = claims.Subjects(ids, {"d": "hatexplain"}, {"mine": "dmdintel", "random": "random"})
    table = published.beside_ours(summary, subjects, {"d": ["fine", "bad"]})
    (row,) = table.dropna(subset="ours").itertuples()
    assert len(table) == 3 * (4 * 3 + 3) and (row.model, row.published, row.ours, row.random) == ("big", 0.64, 0.5, 0.3)
    subjects.whole_and_tuned = ["small"]
    assert published.beside_ours(summary, subjects, {"d": ["fine", "bad"]})["ours"].isna().all()


def test_references_agree_beside_chance():
    pairs = [(set(a), set(b)) for a in combinations(range(5), 2) for b in combinations(range(5), 3)]
    assert jaccard_by_chance(5, 2, 3) == pytest.approx(np.mean([len(a & b) / len(a | b) for a, b in pairs]))
    ranked, marked = Rationale(ranked=["one", "two"]), Rationale(marked=[(4, 7)])
    found = agreement_between({"a": ranked}, {"a": marked}, {"a": "one two three four the"}, True, 0.9, {})
    expected = {"jaccard": 1 / 2, "jaccard_by_chance": 1 / 4, "auroc": 2 / 3}
    assert {name: estimate.mean for name, estimate in found.items()} == pytest.approx(expected)
