"""The seed study's statistics and the main table's, against planted answers and SciPy."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from planted import noisy, table
from scipy import stats

from attriflow.analysis import stability
from attriflow.analysis.pairs import compare
from attriflow.analysis.ranks import first_in_resamples, kendalls_w, main_table, mark_main_metric, rank_stability
from attriflow.analysis.seeds import order_changes, spread_of
from attriflow.analysis.verdicts import against_controls, against_rivals

CONTROLS = ("random", "word_length")


def drawn(rng, sds, repeats=3, seeds=5, examples=40):
    shapes = [(1, seeds, 1), (1, 1, examples), (1, seeds, examples), (repeats, seeds, examples)]
    return sum(rng.normal(0, sd, shape) for sd, shape in zip(sds, shapes, strict=True))


@pytest.mark.parametrize("sds", [(1, 1, 1, 1), (0.5, 2, 0.7, 1), (0.6, 0.6, 0.7, 1.5), (2, 0.5, 1, 0.2)])
@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_variance_components_are_recovered(sds, missing):
    rng, found = np.random.default_rng(0), []
    for _ in range(600):
        draws = np.where(rng.random((5, 40)) < missing, np.nan, drawn(rng, sds))
        spread = spread_of(draws)
        found.append([spread.seeds, spread.examples, spread.remainder, spread.sampling])
    np.testing.assert_allclose(np.mean(found, axis=0), np.square(sds), rtol=0.1)


def test_what_a_design_cannot_show_is_left_empty():
    rng = np.random.default_rng(0)
    one_model = spread_of(drawn(rng, (0, 2, 0, 1), seeds=1, examples=5000))
    np.testing.assert_allclose(one_model.shares, [np.nan, 0.2, 0.8], atol=0.02)
    no_repeats = spread_of(drawn(rng, (0, 2, 0, 1), repeats=1, examples=5000))
    np.testing.assert_allclose(no_repeats.shares, [0.2, np.nan, 0.8], atol=0.02)
    assert spread_of(drawn(rng, (1, 1, 1, 1), repeats=1, seeds=1)) is None


def test_similarities_are_scipys_correlations_and_the_sets_overlap():
    rng = np.random.default_rng(0)
    draws = [
        {str(n): (int(rng.random() < 0.2), rng.normal(size=1 + n % 7).round(n % 2 * 9)) for n in range(seed, 60)}
        for seed in range(3)
    ]
    found = stability.similarities([draws], k=3).set_index("example_id")
    for name, row in found.iterrows():
        pairs = [(a[name], b[name]) for a, b in combinations(draws, 2) if name in a and name in b]
        same = [(x, y) for (i, x), (j, y) in pairs if i == j]
        assert (row["n_pairs"], row["n_other_class"]) == (len(pairs), len(pairs) - len(same))
        expected = pd.Series([stats.spearmanr(x, y)[0] for x, y in same if np.ptp(x) and np.ptp(y)], dtype=float)
        assert row["rank_correlation"] == pytest.approx(expected.mean(), nan_ok=True)
        if int(name) % 2:  # These have no ties.
            overlaps = [len({*np.argsort(-x)[:3]} & {*np.argsort(-y)[:3]}) / 3 for x, y in same if len(x) > 3]
            assert row["top_overlap"] == pytest.approx(pd.Series(overlaps, dtype=float).mean(), nan_ok=True)


def test_ties_at_the_top_are_shared_and_not_broken_by_position():
    tied, first = np.array([1.0, 1, 1, 1, 0]), np.array([5.0, 4, 0, 0, 0])
    overlaps = [stability.similarities([[{"a": (0, tied)}, {"a": (0, other)}]], 2) for other in (tied, first)]
    assert [one["top_overlap"][0] for one in overlaps] == [1, 0.5]


def similarities_of_noise(rng, noise, examples, draws):
    """Each example has its own length and its own steadiness."""
    signals = [rng.normal(size=size) * rng.uniform(0.3, 1.7) for size in rng.integers(5, 25, examples)]
    noisy_draws = [
        {str(n): (0, signal + rng.normal(0, noise, len(signal))) for n, signal in enumerate(signals)}
        for _ in range(draws)
    ]
    return stability.similarities([noisy_draws], k=3).assign(dataset="d", model="m", method="a", between="seeds")


@pytest.mark.parametrize("noise", [0.3, 1, 100])
@pytest.mark.parametrize(("examples", "draws"), [(24, 2), (24, 5), (100, 3)])
def test_the_stability_intervals_cover_the_truth(noise, examples, draws):
    rng, trials = np.random.default_rng(0), 500
    population = similarities_of_noise(rng, noise, 4000, draws)
    truth = population[["rank_correlation", "top_overlap"]].mean()
    samples = population.sample(trials * examples, replace=True, random_state=0)
    rows = stability.summarise(samples.assign(model=np.repeat(range(trials), examples)), {})
    wanted = rows["measure"].map(truth)
    covered = ((rows["ci_low"] <= wanted) & (wanted <= rows["ci_high"])).groupby(rows["measure"]).mean()
    assert covered.between(0.92, 0.98).all(), covered


def test_order_changes():
    assert order_changes(np.array([1.0, 1, 1]), [np.array([0.0, 0, 2])]) == pytest.approx(2 / 3)


def test_the_concordance_is_friedmans_statistic_scaled():
    values = np.random.default_rng(0).integers(0, 4, (6, 5)) + np.arange(5) // 2
    assert kendalls_w(stats.rankdata(values, axis=1)) == pytest.approx(stats.friedmanchisquare(*values.T)[0] / (6 * 4))


def test_first_places_in_resamples_equal_those_of_all_resamples():
    merits = np.random.default_rng(0).normal(size=(3, 2, 3))
    firsts = [
        merits[:, list(seeds)][:, :, list(examples)].mean(axis=(1, 2)).argmax()
        for seeds, examples in product(product(range(2), repeat=2), product(range(3), repeat=3))
    ]
    np.testing.assert_allclose(first_in_resamples(merits), np.bincount(firsts, minlength=3) / len(firsts), atol=0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_seed_that_would_name_another_winner_is_counted(sign):
    by_seed = {"a": [3, 3, 3, 3, 0], "b": [1, 1, 1, 1, 1], "random": [9] * 5}
    values = {name: sign * (np.array(own)[:, None] + np.linspace(0, 1, 20)) for name, own in by_seed.items()}
    rows = rank_stability([table(values, direction="higher" if sign > 0 else "lower")], CONTROLS).set_index("method")
    assert rows["seed_ranks"].to_dict() == {"a": "1 1 1 1 2", "b": "2 2 2 2 1"}
    assert rows["seeds_with_another_winner"].tolist() == [1, 1]
    assert rows.loc["b", "first_in_resamples"] == pytest.approx(stats.binom.sf(3, 5, 0.2), abs=0.01)


def on_models(*means):
    rng, tables = np.random.default_rng(0), []
    for number, own in enumerate(means):
        tables.append(table(noisy(rng, own, examples=60)))
        tables[-1].model, tables[-1].ours = f"m{number}", "a"
    mark_main_metric(tables)
    return tables


def test_mean_ranks_are_among_the_methods_that_every_sound_column_has():
    tables = on_models({"a": 9, "b": 6, "c": 3, "random": 0}, {"a": 3, "b": 6, "random": 0}, {"a": 0, "random": 9})
    tables[2].flags = dict.fromkeys(tables[2].cells, "at chance")
    ranks = main_table(tables, []).groupby("method")["mean_rank"].first()
    assert ranks.to_dict() == pytest.approx({"a": 1.5, "b": 1.5, "c": np.nan, "random": 3}, nan_ok=True)


def test_ours_is_tested_against_each_rival_in_one_family_over_the_whole_table():
    tables = on_models({"a": 2, "b": 0, "c": 4}, {"a": 2, "b": 2, "c": 1})
    rows = against_rivals(tables, CONTROLS)
    assert rows["verdict"].tolist() == ["better", "worse", "unclear", "better"]
    raw = [stats.ttest_rel(*(one.cells[m, "main"][0] for m in ("a", rival))).pvalue for one in tables for rival in "bc"]
    assert rows["p_adjusted"].min() == pytest.approx(4 * min(raw), rel=1e-6, abs=0)


def test_ours_beats_the_controls_only_where_the_main_table_shows_it_ahead_of_each():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(60):
        tables = [table(noisy(rng, {"a": 0.7, "b": 0, "c": 0, "random": 0, "word_length": 0}))]
        tables[0].ours = "a"
        (verdict,) = against_controls(tables, ["random", "word_length"]).query("method == 'a'")["verdict"]
        duels = against_rivals(tables, ["random", "word_length"]).set_index("against")["verdict"]
        outcomes.add((verdict == "beats", duels["random"] == duels["word_length"] == "better"))
    assert outcomes == {(True, True), (False, False)}


def test_variants_sweeps_and_repeats_change_no_test_of_the_contenders():
    values = noisy(np.random.default_rng(0), {"a": 0.6, "b": 0.3, "random": 0, "b.2": 5, "extra": 1}, examples=60)
    plain, more = table({name: values[name] for name in ("a", "b", "random")}), table(values)
    more.cells["a", "other"] = more.cells["a", "repeat-2"] = more.cells.pop(("extra", "main"))
    more.set_aside({"a": 2}, {"b.2"})
    mark_main_metric([plain, more])
    plain.ours = more.ours = "a"
    for judge in (compare, lambda own: against_controls(own, CONTROLS), lambda own: against_rivals(own, CONTROLS)):
        before, after = judge([plain]), judge([more])
        assert len(before.merge(after)) == len(before)
    assert set(main_table([more], [])["method"]) == {"a", "b", "random"} and "repeat-2" not in set(
        compare([more])["variant_b"]
    )
