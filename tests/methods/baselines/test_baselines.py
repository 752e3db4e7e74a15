import sys
from itertools import product

import numpy as np
import pytest
import timm
import tiny
import torch
import torchvision
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

import attriflow
from attriflow.methods import timing
from attriflow.methods.examples import TextExample
from attriflow.methods.slalom.model import Slalom
from attriflow.models import funnybirds
from attriflow.models.loading.image import build_image_classifier
from attriflow.models.running.image_classifier import ImageClassifier, Preprocessing


def wrapped(model):
    return ImageClassifier(model.eval(), Preprocessing(to_tensor), ["a", "b"])


def explain_one(clf, source, method, **options):
    return attriflow.explain(clf, [source], method=method, options=options, target=1)[0]


@pytest.mark.parametrize("method", ["omenn", "gradient_x_input", "integrated_gradients", "gradient_shap"])
def test_a_linear_model_gets_weight_times_pixel(method):
    layer, picture = nn.Linear(48, 2, bias=False), tiny.picture(0, (4, 4))
    expected = (layer.weight[1].detach().reshape(3, 4, 4) * to_tensor(picture)).sum(0)
    np.testing.assert_allclose(
        explain_one(wrapped(nn.Sequential(nn.Flatten(), layer)), picture, method).scores, expected, atol=1e-6
    )


def test_integrated_gradients_converges_and_its_batches_do_not_grow_with_the_steps(load):
    clf, rows = load("gpt2", dtype="float64"), []
    clf.model.register_forward_hook(lambda module, args, output: rows.append(len(output.logits)))
    few = explain_one(clf, tiny.TEXTS[0], "integrated_gradients", steps=8)
    explain_one(clf, tiny.TEXTS[0], "integrated_gradients", steps=64)
    largest = max(rows)
    many = explain_one(clf, tiny.TEXTS[0], "integrated_gradients", steps=256)
    assert max(rows) == largest < 64
    assert abs(many.residual) < min(1e-6, abs(few.residual))


def test_gradient_shap_equals_captum_on_the_plain_function(load):
    from captum.attr import GradientShap

    from attriflow.seeding import derive_rng, seeded_globals

    clf = load("gpt2", dtype="float64")
    example = TextExample(clf, tiny.TEXTS[0], 1)
    with seeded_globals(int(derive_rng(0, "gradient_shap", example.text).integers(2**32))):
        plain = GradientShap(example.forward).attribute(example.embeddings, 0 * example.embeddings, n_samples=20)
    np.testing.assert_allclose(
        explain_one(clf, example.text, "gradient_shap").scores, example.pool(plain.sum(-1)), atol=1e-9
    )


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("occlusion", {}),
        *product(["kernel_shap", "lime"], [{"recipe": "authors", "budget": 2000}, {"recipe": "captum"}]),
    ],
)
def test_deletion_methods_recover_an_additive_model(load, monkeypatch, method, options):
    clf, worth = load(), {"the": 0.0, "phone": 1.0, "was": -2.0, "great": 3.0}

    def logits(texts):
        return np.array([[0, sum(worth[word] for word in text.split())] for text in texts])

    monkeypatch.setattr(clf, "run", lambda encoded, size: list(logits([one.text for one in encoded])))
    np.testing.assert_allclose(
        explain_one(clf, "the phone was great", method, **options).scores, list(worth.values()), atol=0.1
    )


class Residual(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.third = (nn.Conv2d(n, 4, 3, padding=1, bias=False) for n in (3, 4, 4))
        self.pool, self.head, self.in_place = nn.AdaptiveAvgPool2d(1), nn.Linear(4, 2, bias=False), in_place
        self.relu = nn.ReLU(inplace=True) if in_place else torch.relu

    def forward(self, x):
        x = self.relu(self.first(x))
        for layer in (self.second, self.third):
            x = self.relu(layer(x).add_(x) if self.in_place else layer(x) + x)
        return self.head(self.pool(x).flatten(1))


def test_lrp_conserves_the_logit_across_residual_sums():
    found = explain_one(wrapped(Residual(False)), tiny.picture(0, (8, 8)), "lrp")
    assert found.scores.sum() == pytest.approx(found.output, rel=0.02)


@pytest.mark.parametrize("method", ["lrp", "fullgrad", "omenn", "gradient_x_input"])
def test_shared_in_place_relus_give_the_same_map(method):
    maps = [
        explain_one(wrapped(Residual(in_place)), tiny.picture(0, (8, 8)), method).scores for in_place in (False, True)
    ]
    np.testing.assert_allclose(*maps, atol=1e-6)


def test_fullgrad_terms_add_up_on_a_relu_network(models):
    found = explain_one(
        attriflow.load_image_classifier(tiny.image_folder(models, "resnet")), tiny.picture(0), "fullgrad"
    )
    assert found.details["input_sum"] + found.details["bias_sum"] == pytest.approx(found.output, abs=1e-4)


def test_gradcam_is_the_class_activation_map_under_average_pooling():
    torch.manual_seed(1)
    model = nn.Sequential(nn.Conv2d(3, 6, 2, 2), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 2))
    picture = tiny.picture(0, (8, 8))
    cam = torch.einsum("c,chw->hw", model[4].weight[1], model[:2](to_tensor(picture))).relu().detach() / 16
    assert cam.max() > 0
    blocks = explain_one(wrapped(model), picture, "gradcam", upsampling="nearest").scores
    np.testing.assert_allclose(blocks, np.kron(cam, np.ones((2, 2))), atol=1e-7)
    smooth = Image.fromarray(cam.numpy()).resize((8, 8), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(explain_one(wrapped(model), picture, "gradcam").scores, smooth, atol=1e-7)


def test_attention_methods_equal_their_formulas_on_the_models_own_attentions(models):
    clf, picture = attriflow.load_image_classifier(tiny.image_folder(models, "vit"), device="cpu"), tiny.picture(0)
    found = {method: explain_one(clf, picture, method).scores[::8, ::8].ravel() for method in ("rollout", "chefer")}
    clf.model.set_attn_implementation("eager")
    output = clf.model(clf.pixels(picture, "")[None].requires_grad_(), output_attentions=True)
    (a, b), (da, db), eye = (
        output.attentions,
        torch.autograd.grad(output.logits[0, 1], output.attentions),
        torch.eye(17),
    )
    rollout = (b[0].mean(0) + eye) / 2 @ ((a[0].mean(0) + eye) / 2)
    chefer = (eye + (b * db)[0].relu().mean(0)) @ (eye + (a * da)[0].relu().mean(0))
    np.testing.assert_allclose(
        [found["rollout"], found["chefer"]], torch.stack([rollout, chefer])[:, 0, 1:].detach(), atol=1e-6
    )


def test_timms_and_torchvisions_vgg_get_the_same_lrp_map():
    torch.manual_seed(0)
    ours = timm.create_model("vgg11", num_classes=2, mlp_ratio=1 / 256)
    theirs = torchvision.models.VGG(ours.features, init_weights=False, num_classes=2)
    dense = [nn.Linear(512 * 49, 16), nn.Linear(16, 4096), nn.Linear(4096, 2)]
    for layer, source in zip(dense, (ours.pre_logits.fc1, ours.pre_logits.fc2, ours.head.fc), strict=True):
        source.bias.data.uniform_(0, 0.1)
        layer.load_state_dict({"weight": source.weight.flatten(1), "bias": source.bias})
    theirs.classifier = nn.Sequential(dense[0], nn.ReLU(), dense[1], nn.ReLU(), dense[2])
    first, second = (explain_one(wrapped(model), tiny.picture(0, (224, 224)), "lrp") for model in (ours, theirs))
    assert first.output == pytest.approx(second.output, abs=1e-5) and np.ptp(second.scores) > 0
    np.testing.assert_allclose(first.scores, second.scores, atol=1e-3 * np.abs(second.scores).max())


@pytest.mark.parametrize(("architecture", "layer"), [("resnet18", "layer4"), ("vgg11", "features")])
def test_gradcam_takes_funnybirds_own_layers(architecture, layer):
    clf = build_image_classifier(None, f"torchvision:{architecture}", labels=["a", "b"])
    funnybirds.adapt(clf)
    found, blocks = (
        explain_one(clf, tiny.picture(0, (64, 64)), "gradcam", upsampling=mode) for mode in (None, "nearest")
    )
    assert found.details["layer"] == layer
    np.testing.assert_array_equal(found.scores, blocks.scores)


def test_a_methods_time_leaves_out_our_diagnostics(load, monkeypatch):
    clock, real = [0.0], Slalom.predict

    def slow(model, counts):
        clock[0] += 100 * (sys._getframe(1).f_code.co_name == "fit_and_score" and np.ndim(counts) != 1)
        return real(model, counts)

    clf = load()
    clf.model.register_forward_pre_hook(lambda *_: clock.__setitem__(0, clock[0] + 1))
    monkeypatch.setattr(Slalom, "predict", slow)
    monkeypatch.setattr(timing, "_clock", lambda: clock[0])
    with timing.timed() as watch:
        explain_one(clf, tiny.TEXTS[2], "slalom_eff", budget=30)
    assert clock[0] > 100 > watch.seconds > 0


def test_fullgrad_counts_the_bias_of_a_group_norm():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
    nn.init.normal_(model[1].bias)
    picture = tiny.picture(0, (8, 8))
    explanation = explain_one(wrapped(model), picture, "fullgrad")
    biases = [layer.bias.requires_grad_() for layer in (model[0], model[1], model[4])]
    gradients = torch.autograd.grad(model(to_tensor(picture)[None])[0, explanation.target], biases)
    expected = sum(float(bias.detach() @ gradient) for bias, gradient in zip(biases, gradients, strict=True))
    assert explanation.details["bias_sum"] == pytest.approx(expected, abs=1e-5)
