"""Quantised weights get right scores or a refusal."""

import copy

import numpy as np
import pytest
import timm
import tiny
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import attriflow
from attriflow import AttriflowError
from attriflow.errors import UnsupportedError
from attriflow.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
GRADIENTS = [
    "omenn",
    "omenn_layers",
    "attnlrp",
    "gim",
    "integrated_gradients",
    "gradient_shap",
    "gradient_x_input",
    "chefer",
]


class StoredAsIntegers(nn.Module):
    def __init__(self, linear, rounds_inputs):
        super().__init__()
        self.in_features, self.bias, self.rounds_inputs = linear.in_features, linear.bias, rounds_inputs
        self.scale = linear.weight.abs().max().item() / 127
        self.register_buffer("codes", (linear.weight / self.scale).round().to(torch.int8))

    def forward(self, inputs):
        if self.rounds_inputs:
            step = inputs.abs().max() / 127
            inputs = (inputs / step).round() * step
        return nn.functional.linear(inputs, self.codes.to(inputs.dtype) * self.scale, self.bias)


def dynamic(network, layers=(nn.Linear,)):
    return torch.ao.quantization.quantize_dynamic(network, set(layers), torch.qint8)


def by_hand(network, rounds_inputs):
    network = copy.deepcopy(network)
    for block in network.bert.encoder.layer:
        block.output.dense = StoredAsIntegers(block.output.dense, rounds_inputs)
    return network


@pytest.mark.parametrize("kind", ["bert", "llama", "llama's blocks", "by hand"])
def test_layers_that_round_their_inputs_are_only_run(kind):
    family = "llama" if "llama" in kind else "bert"
    network, tokenizer = tiny.text_model(family), tiny.family_tokenizer(family)
    layers = ["model.layers"] if "blocks" in kind else [nn.Linear]
    network = by_hand(network, True) if kind == "by hand" else dynamic(network, layers)
    prompted = {"prompt": tiny.PROMPT, "labels": tiny.LABELS} if family == "llama" else {}
    clf = attriflow.load_model(network, tokenizer=tokenizer, **prompted)
    for method in GRADIENTS:
        with pytest.raises(UnsupportedError, match="is quantised"):
            attriflow.explain(clf, tiny.TEXTS, method=method)

    def margin(text):
        logits = network(torch.tensor([clf.encode(text).ids])).logits[0]
        return (logits[-1, clf.label_ids] if prompted else logits).diff().item()

    found = attriflow.explain(clf, tiny.TEXTS, method="occlusion", target=1)[0]
    assert found.scores[-1] == pytest.approx(margin("the phone was great") - margin("the phone was"), abs=1e-5)


@pytest.mark.parametrize("method", ["omenn", "gradient_x_input"])
def test_weights_that_are_only_stored_as_integers_get_the_scores_of_their_values(method):
    plain, tokenizer = tiny.text_model("bert"), tiny.family_tokenizer("bert")
    stored = by_hand(plain, False)
    for block, other in zip(plain.bert.encoder.layer, stored.bert.encoder.layer, strict=True):
        block.output.dense.weight.data = other.output.dense.codes * other.output.dense.scale
    expected, found = (
        attriflow.explain(attriflow.load_model(network, tokenizer=tokenizer), tiny.TEXTS[:1], method=method)[0]
        for network in (plain, stored)
    )
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-5)


def test_a_quantised_table_of_embeddings_is_refused():
    settings = {nn.Embedding: torch.ao.quantization.float_qparams_weight_only_qconfig}
    network = torch.ao.quantization.quantize_dynamic(tiny.text_model("llama"), settings)
    with pytest.raises(AttriflowError, match="embeddings are quantised"):
        attriflow.load_model(network, tokenizer=tiny.tokenizer())


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_quantised_image_model_gives_its_own_logits_and_no_gradient(name):
    network, pictures = dynamic(tiny.like_trained(timm.create_model(name))), [tiny.picture(0), tiny.picture(1)]
    clf = attriflow.load_model(network)
    expected = [network(clf.pixels(picture, "")[None])[0].tolist() for picture in pictures]
    np.testing.assert_allclose(clf.logits(pictures), expected, atol=1e-5)
    for method in METHODS.built_in:
        if "image" in method.inputs and not method.is_control and method.name not in ("rollout", "stored"):
            with pytest.raises(UnsupportedError, match=r"quantised|attention|ReLU"):
                attriflow.explain(clf, pictures, method=method.name)


@pytest.mark.parametrize("kind", ["bert", "vit", "resnet"])
def test_a_file_of_integer_weights_whose_scales_nobody_applies_is_refused(tmp_path, models, kind):
    source = tiny.text_folder(models, kind) if kind == "bert" else tiny.image_folder(models, kind)
    for file in source.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    weights = load_file(source / "model.safetensors")
    name = max(name for name, weight in weights.items() if name.endswith("weight") and weight.ndim == 2)
    weights[name] = (100 * weights[name]).to(torch.int8)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(AttriflowError, match="holds integers"):
        attriflow.load_model(tmp_path)
