"""Integrated gradients with a tolerance, against integrals that are known in closed form."""

import numpy as np
import pytest
import tiny
import torch
from torch import nn

import attriflow

PIXELS = torch.tensor([[[1.0, 2.0, -1.0, 0.5]]], dtype=torch.float64)


class Planted(nn.Module):
    """Class 1 sums a function of each pixel alone, so a pixel's integral is that function's rise."""

    def __init__(self, function):
        super().__init__()
        self.function, self.unit, self.rows = function, nn.Parameter(torch.ones((), dtype=torch.float64)), []

    def forward(self, pixels):
        self.rows += [len(pixels)] * pixels.requires_grad
        total = self.function(pixels.flatten(1)).sum(1) * self.unit
        return torch.stack([0 * total, total], 1)

    def explained(self, batch_size=None, **options):
        clf = attriflow.load_image_classifier(self, preprocess=lambda picture: PIXELS, labels=["a", "b"])
        settings = {"options": options, "target": 1, "batch_size": batch_size}
        return attriflow.explain(clf, [tiny.picture(0)], method="integrated_gradients", **settings)[0]

    @property
    def rises(self):
        return (self.function(PIXELS[0]) - self.function(0 * PIXELS[0])).numpy()


def steep(x):
    return 5 * torch.tanh(5000 * x) + x**2 + 1


def test_a_steep_start_that_even_steps_miss_is_found():
    model = Planted(steep)
    found = model.explained(tolerance=0.001, batch_size=4)
    np.testing.assert_allclose(found.scores, model.rises, atol=0.01)
    assert found.rest == 4 and found.details["path_gradients"] == sum(model.rows) < 120 and max(model.rows) == 4
    assert 0 < abs(found.residual) / found.output <= found.details["path_residual"] + 1e-12 <= 0.001
    even = model.explained(steps=found.details["path_gradients"])
    assert np.abs(even.scores - model.rises).max() > 0.5 and "path_gradients" not in even.details


def test_it_converges_unless_the_steps_are_fixed():
    model = Planted(steep)
    assert np.abs(model.explained().scores - model.rises).sum() < 0.05 * model.function(PIXELS).sum()
    model.rows.clear()
    assert np.abs(model.explained(steps=20).scores - model.rises).sum() > 5 and sum(model.rows) == 20


def test_errors_that_cancel_in_the_sum_do_not_end_the_search():
    # The first pixel rises at 0.21 of the path, and the second falls by as much at 0.79.
    at, height = PIXELS[0] * torch.tensor([0.21, 0.79, 2, 2]), torch.tensor([1, -1, 0, 0])
    model = Planted(lambda x: height * torch.sigmoid(3000 * (x - at)))
    even = model.explained(steps=20)
    assert abs(even.residual) < 1e-3 and np.abs(even.scores).max() < 1e-3
    np.testing.assert_allclose(model.explained(tolerance=0.01).scores, [[1, -1, 0, 0]], atol=0.01)


@pytest.mark.parametrize("budget", [3, 10, 40])
def test_a_spent_budget_leaves_a_residual_that_shows(budget):
    model = Planted(steep)
    with pytest.warns(UserWarning, match="without converging"):
        found = model.explained(tolerance=0.001, budget=budget)
    assert budget - 6 < found.details["path_gradients"] == sum(model.rows) <= budget
    assert found.details["path_residual"] > 0.1 and abs(found.residual) > 1


def test_the_tolerance_is_relative_to_an_output_above_one():
    def gradients(scale):
        return Planted(lambda x: scale * steep(x)).explained(tolerance=0.01).details["path_gradients"]

    assert gradients(1e-4) == 18 < gradients(1) == gradients(1e4)


@pytest.mark.parametrize("baseline", ["zero", "mean"])
@pytest.mark.parametrize("generates", [False, True])
def test_texts_and_responses_get_the_scores_of_many_even_steps(models, load, generates, baseline):
    clf, response = load("gpt2", dtype="float64"), None
    if generates:
        clf = attriflow.load_language_model(tiny.text_folder(models, "gpt2"), device="cpu", dtype="float64")
        response = " great phone"
    found, expected = (
        attriflow.explain(clf, tiny.TEXTS[:1], method="integrated_gradients", options=options, response=response)[0]
        for options in ({"tolerance": 1e-4, "baseline": baseline}, {"steps": 100, "baseline": baseline})
    )
    np.testing.assert_allclose([*found.scores, found.rest], [*expected.scores, expected.rest], atol=1e-3)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_half_precision_spends_no_gradients_on_rounding_noise(load, family):
    def explained(dtype):
        options = {"tolerance": 0.002, "baseline": "mean"}
        clf = load(family, dtype=dtype)
        return attriflow.explain(clf, tiny.TEXTS[:2], method="integrated_gradients", options=options, target=1)

    for half, full in zip(explained("bfloat16"), explained("float32"), strict=True):
        assert half.details["path_residual"] <= 0.002
        assert half.details["path_gradients"] <= 2 * full.details["path_gradients"]
        np.testing.assert_allclose(half.scores, full.scores, atol=0.1)


def test_a_half_precision_image_model_meets_the_tolerance_too(models):
    clf = attriflow.load_image_classifier(tiny.image_folder(models, "vit"), device="cpu", dtype="bfloat16")
    (found,) = attriflow.explain(clf, [tiny.picture(0)], method="integrated_gradients", options={"tolerance": 0.02})
    assert found.details["path_residual"] <= 0.02 and abs(found.residual) < 0.05


class LargeActivation(nn.Module):
    """Class 1 sums high powers of the pixels, each beside a constant so large that bfloat16 rounds the power away."""

    def __init__(self):
        super().__init__()
        self.constant = nn.Parameter(torch.tensor(256, dtype=torch.bfloat16))

    def forward(self, pixels):
        total = ((pixels.flatten(1) ** 16 + self.constant) - self.constant).sum(1)
        return torch.stack([0 * total, total + 1], 1)


@pytest.mark.filterwarnings("ignore:Integrated gradients has spent its budget")
@pytest.mark.parametrize(("options", "flags"), [({}, []), ({"budget": 3}, ["not converged"])])
def test_a_half_precision_models_rounding_is_no_failure_to_converge(options, flags):
    def pixels(picture):
        return 0.88 + torch.tensor(np.asarray(picture.resize((4, 4)))).permute(2, 0, 1) / 2550

    clf = attriflow.load_image_classifier(LargeActivation(), preprocess=pixels, labels=["a", "b"])
    methods = [{"method": "integrated_gradients", "options": options}]
    evaluation = attriflow.evaluate(clf, [tiny.picture(seed) for seed in range(12)], methods=methods, metrics=["srg"])
    assert evaluation.metrics.query("metric == 'relative_completeness_error'")["value"].mean() > 0.05
    assert evaluation.table("flags").query("flag == 'not converged'")["flag"].tolist() == flags
