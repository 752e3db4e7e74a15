import numpy as np
import peft
import pytest
import timm
import tiny
import torch
import torchvision
import transformers

import attriflow


def torchvision_vgg():
    """torchvision's VGG with a narrow head. Its own head has 120 million weights, which take seconds to fill."""
    features = torchvision.models.vgg.make_layers([8, "M", 8])
    with torch.device("meta"):
        model = torchvision.models.VGG(features, init_weights=False)
    for index, sizes in {0: (8 * 7 * 7, 16), 3: (16, 16), 6: (16, 3)}.items():
        model.classifier[index] = torch.nn.Linear(*sizes)
    return model


_VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32, "patch_size": 8}
IMAGE_MODELS = {
    "timm vit": lambda: timm.create_model("test_vit", img_size=32),
    "timm resnet": lambda: timm.create_model("test_resnet"),
    "timm vgg": lambda: timm.models.VGG([8, "M", 8, "M"], mlp_ratio=0.002, norm_layer=torch.nn.BatchNorm2d),
    "timm convnext": lambda: timm.create_model("test_convnext"),
    "timm efficientnet": lambda: timm.create_model("test_efficientnet"),
    "torchvision resnet": lambda: torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1]),
    "torchvision vgg": torchvision_vgg,
    "torchvision vit": lambda: torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32),
    "transformers vit": lambda: transformers.ViTForImageClassification(transformers.ViTConfig(**_VIT, image_size=32)),
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_families_are_exact_in_float64(name):
    torch.manual_seed(0)
    model = tiny.like_trained(IMAGE_MODELS[name]()).double()
    if name == "torchvision vit":
        torch.nn.init.normal_(model.heads.head.weight)
    x = torch.randn(2, 3, 32, 32, dtype=torch.float64)
    result, plain = attriflow.decompose(model, x, [0, 1]), model(x)
    plain = getattr(plain, "logits", plain)[[0, 1], [0, 1]]
    torch.testing.assert_close(result.weight.sum((1, 2, 3)) + result.bias, plain, atol=1e-9, rtol=1e-9)
    assert result.weight.abs().sum() > 0 and result.bias.abs().min() > 0
    clf = attriflow.load_image_classifier(model, preprocess=lambda picture: x[0])
    (layers,) = attriflow.explain(clf, [tiny.picture(0)], method="omenn_layers", target=0)
    assert layers.scores.sum() + layers.rest == pytest.approx(plain[0].item(), abs=1e-8) and layers.details["cuts"] > 1


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_text_families_are_exact_in_float64_under_both_attentions(two_layers, family, lora):
    clf = two_layers(family)
    if lora:
        config = peft.LoraConfig(r=2, target_modules="all-linear", fan_in_fan_out=family == "gpt2")
        clf.model = tiny.like_trained(peft.get_peft_model(clf.model, config))
    logits = clf.logits(tiny.TEXTS)
    for method in ("omenn", "omenn_layers"):
        by_attention = []
        for attention in ("sdpa", "eager"):
            if family != "gpt_neo":  # It has only eager attention.
                clf.model.set_attn_implementation(attention)
            explanations = attriflow.explain(clf, tiny.TEXTS, method=method, target=1)
            sums = [e.scores.sum() + e.rest for e in explanations]
            np.testing.assert_allclose(sums, logits[:, 1] - logits[:, 0], atol=1e-5, err_msg=f"{method}, {attention}")
            assert max(abs(e.residual) for e in explanations) < 1e-6
            by_attention.append(np.concatenate([e.scores for e in explanations]))
        np.testing.assert_allclose(*by_attention, atol=1e-5, err_msg=method)


def test_a_bias_planted_at_one_token_belongs_to_its_word(load):
    clf = load("gpt2", dtype="float64")
    with torch.no_grad():
        for name, parameter in clf.model.named_parameters():
            parameter *= not (name.endswith("bias") or "wpe" in name)
        clf.model.transformer.wpe.weight[clf.prompter.encode("the phone was great").start + 2] = torch.randn(16)
    (found,) = attriflow.explain(clf, ["the phone was great"])
    assert np.flatnonzero(np.abs(found.details["bias"]) > 1e-12).tolist() == [2]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_exact_by_default_and_honest_on_request(load, dtype):
    clf = load(dtype=dtype)
    exact = attriflow.explain(clf, tiny.TEXTS)
    assert max(abs(e.residual) for e in exact) < 1e-4 and clf.dtype == getattr(torch, dtype)
    with pytest.warns(UserWarning, match="not exact"):
        rough = attriflow.explain(clf, tiny.TEXTS, options={"precision": "model"})
    assert 1e-5 < max(abs(e.residual) for e in rough) < 0.5


def test_rows_that_miss_are_redone_without_disturbing_the_others(load, monkeypatch):
    from attriflow.methods.onepass.engine import TOLERANCE

    clf = load()
    plain = attriflow.explain(clf, tiny.TEXTS)
    monkeypatch.setitem(TOLERANCE, torch.float32, float(np.median([abs(e.residual) / max(1, e.output) for e in plain])))
    redone = attriflow.explain(clf, tiny.TEXTS)
    assert 0 < sum(abs(e.residual) < 1e-12 for e in redone) < 5
    np.testing.assert_allclose(*(np.concatenate([e.scores for e in run]) for run in (plain, redone)), atol=1e-4)


def test_smoothing_reports_what_it_discards():
    from attriflow.methods.omenn.smoothed import smooth

    raw = np.zeros((9, 9))
    raw[4, 4], raw[0, 0] = 9, -3
    smoothed = smooth(raw, 1.0, 3)
    np.testing.assert_allclose(smoothed.values, np.pad(np.ones((3, 3)), 3), atol=1e-12)
    assert smoothed.diagnostics["discarded_share"] == pytest.approx(0.25)
