import math
from itertools import combinations

import numpy as np
import pytest

import attriflow
from attriflow.methods.slalom.fitting import Counts
from attriflow.methods.slalom.model import Slalom, recover
from attriflow.methods.slalom.synthetic import additive


def output(values, importances, tokens):
    weights = [math.exp(importances[token]) for token in tokens]
    return sum(w * values[token] for w, token in zip(weights, tokens, strict=True)) / sum(weights) if tokens else 0.0


@pytest.mark.parametrize("seed", range(10))
def test_exact_recovery_takes_2v_minus_1_queries(seed):
    rng, asked = np.random.default_rng(seed), []
    values, importances = rng.normal(size=(2, 12))
    values[:3] = values[0]
    found = recover(lambda tokens: asked.append(tokens) or output(values, importances, tokens), 12)
    assert len(asked) == 23
    np.testing.assert_allclose([found.values, found.importances], [values, importances - importances.mean()], atol=1e-6)


@pytest.mark.parametrize(("size", "spread"), [(1, 1), (2, 1), (6, 1), (7, 6)])
def test_shapley_and_removal_scores_match_enumeration(size, spread):
    values, importances = np.random.default_rng(size).normal(size=(2, size)) * [[1], [spread]]
    shapley, removal = np.zeros(size), np.zeros(size)
    for word in range(size):
        for count in range(size):
            for others in combinations(set(range(size)) - {word}, count):
                removal[word] = output(values, importances, [*others, word]) - output(values, importances, others)
                shapley[word] += removal[word] / size / math.comb(size - 1, count)
    model = Slalom(values, importances)
    np.testing.assert_allclose([model.scores("shapley"), model.scores("removal")], [shapley, removal], atol=1e-9)


@pytest.fixture
def standing_in(load, monkeypatch):
    """A classifier whose margin is the given function of the words, and the texts that it was asked."""

    def build(function):
        clf, asked = load(), []

        def run(encoded, size):
            asked.extend(one.text for one in encoded)
            return [np.array([0, function(one.text.split())]) for one in encoded]

        monkeypatch.setattr(clf, "run", run)
        return clf, asked

    return build


@pytest.mark.parametrize("method", ["slalom_eff", "slalom_fidel"])
def test_local_fits_recover_planted_parameters_within_the_budget(standing_in, method):
    values, importances = (
        dict(zip("abcdefghijkl", row, strict=True)) for row in np.random.default_rng(0).normal(size=(2, 12))
    )
    clf, asked = standing_in(lambda words: output(values, importances, words))
    (found,) = attriflow.explain(clf, [" ".join("abcadefgbhijkl")], method=method, options={"budget": 120}, target=1)
    for name, truth in (("values", values), ("importances", importances)):
        assert np.corrcoef(found.details[name], [truth[word] for word in found.words])[0, 1] > 0.999
    assert found.scores.sum() == pytest.approx(found.output, abs=1e-3) and found.details["heldout_error"] < 1e-3
    assert len(asked[1:]) == len(set(asked[1:])) == found.details["queries"] <= 120


@pytest.mark.parametrize("method", ["slalom_eff", "slalom_fidel"])
def test_constant_models_are_finite_and_poor_fits_show(standing_in, method):
    constant, _ = standing_in(lambda words: 2.0)
    for found in attriflow.explain(constant, ["a", "a a a", "a b c d"], method=method, target=1):
        np.testing.assert_allclose(found.scores, 2 / len(found.words), atol=1e-6)
    parity, _ = standing_in(lambda words: 3.0 * (-1) ** len(words))
    assert attriflow.explain(parity, ["a b c d e f g h"], method=method)[0].details["heldout_error"] > 1


def test_only_the_bag_of_words_model_adds_up_repeats():
    rises = {model: value for model, metric, value in additive(0, 60) if metric == "share_of_additive_rise"}
    assert rises.pop("bag_of_words") > 0.15 > max(map(abs, rises.values()))


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_sparse_counts_multiply_as_the_matrix_does(share):
    rng = np.random.default_rng(0)
    matrix = (rng.random((40, 7)) < share) * rng.integers(1, 3, 7).astype(float)
    counts, x, y = Counts(matrix), rng.normal(size=7), rng.random(40)
    np.testing.assert_allclose(counts.times(x), matrix @ x, atol=1e-12)
    np.testing.assert_allclose(counts.transposed_times(y), y @ matrix, atol=1e-12)
    np.testing.assert_allclose(counts.gram(y), matrix.T @ np.diag(y) @ matrix, atol=1e-12)
