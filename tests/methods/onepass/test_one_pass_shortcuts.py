"""What makes the one-pass methods fast or small, each against the plain computation."""

from functools import cache

import numpy as np
import pytest
import timm
import tiny
import torch
from torch import nn
from torch.nn import functional

import attriflow
from attriflow.errors import UnsupportedError
from attriflow.methods.onepass import rules_attention
from attriflow.models.running import shortcuts


@pytest.mark.parametrize("shared", [1, 2, 4])
@pytest.mark.parametrize("masking", ["none", "causal", "boolean", "additive", "by key", "nothing seen"])
@pytest.mark.parametrize(("queries", "keys"), [(7, 7), (5, 9), (9, 5)])
def test_the_values_gradient_equals_autograds(monkeypatch, queries, keys, masking, shared):
    monkeypatch.setattr(rules_attention, "_QUERIES_PER_BLOCK", 3)
    torch.manual_seed(0)
    query, key = torch.randn(2, 4, queries, 6).double(), torch.randn(2, shared, keys, 6).double()
    value, gradient = torch.randn(2, shared, keys, 3).double().requires_grad_(), torch.randn(2, 4, queries, 3).double()
    seen = (torch.rand(2, 1, queries, keys) < 0.6).tril()
    mask = {
        "boolean": seen,
        "additive": torch.randn(1, 4, queries, keys).double().masked_fill(~seen[:1], -torch.inf),
        "by key": seen[:, :, -1:],
        "nothing seen": seen & False,
    }.get(masking)
    options = {"is_causal": masking == "causal", "scale": 0.7 if shared == 2 else None}
    output = functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True, **options)
    (expected,) = torch.autograd.grad(output, value, gradient)
    torch.testing.assert_close(rules_attention.values_gradient(gradient, query, key, mask, **options), expected)


def both_ways(clf, inputs, method, **settings):
    plain, again = (
        attriflow.explain(clf, inputs, method=method, options={"recompute": recompute}, **settings)
        for recompute in (False, True)
    )
    for first, second in zip(plain, again, strict=True):
        np.testing.assert_allclose(second.scores, first.scores, atol=1e-6)
        assert second.rest == pytest.approx(first.rest, abs=1e-6)


@pytest.mark.parametrize("method", ["omenn", "omenn_layers", "attnlrp", "gim"])
@pytest.mark.parametrize(("family", "head"), [("gpt2", False), ("gpt2", True), ("bert", True), ("qwen3", True)])
def test_recomputation_changes_no_score_of_a_text(two_layers, family, head, method):
    both_ways(two_layers(family, head), ["great", "the phone was quite poor"], method, target=1)


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_recomputation_changes_no_score_of_a_response(models, dtype):
    lm = attriflow.load_language_model(tiny.text_folder(models, "llama"), prompt=tiny.PROMPT, device="cpu", dtype=dtype)
    plain, again = (
        attriflow.explain(lm, tiny.TEXTS, response=" great phone", options={"recompute": recompute})
        for recompute in (False, True)
    )
    for first, second in zip(plain, again, strict=True):
        np.testing.assert_allclose([*second.scores, second.rest], [*first.scores, first.rest], atol=1e-4)


@pytest.mark.parametrize("method", ["omenn", "omenn_layers", "attnlrp", "reslrp"])
@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_recomputation_changes_no_score_of_a_picture(name, method):
    torch.manual_seed(0)
    sizes = {"img_size": 64} if name == "test_vit" else {}
    model, pixels = tiny.like_trained(timm.create_model(name, **sizes)).double(), torch.randn(3, 64, 64).double()
    both_ways(attriflow.load_image_classifier(model, preprocess=lambda picture: pixels), [tiny.picture(0)], method)


def test_recomputation_runs_each_block_twice_and_keeps_little(load):
    clf, runs, kept = load(), [], {}
    clf.model.model.layers[0].mlp.up_proj.register_forward_pre_hook(
        lambda _, given: runs.append(given[0].requires_grad)
    )
    for recompute in (False, True):
        kept[recompute], runs[:] = [], []
        with torch.autograd.graph.saved_tensors_hooks(lambda t, own=kept[recompute]: own.append(t) or t, lambda t: t):
            attriflow.explain(clf, tiny.TEXTS[:1], options={"recompute": recompute})
        assert sum(runs) == 1 + recompute
    assert sum(map(torch.numel, kept[True])) < sum(map(torch.numel, kept[False])) / 5


@pytest.mark.parametrize("method", ["omenn", "attnlrp"])
def test_a_block_that_changes_its_input_is_not_recomputed(method):
    class Changing(nn.Sequential):
        def forward(self, x):
            x += super().forward(x)
            return x

    block = Changing(nn.Linear(12, 12), nn.GELU(), nn.Linear(12, 12))
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 12), block, nn.Linear(12, 2))
    clf = attriflow.load_image_classifier(model, preprocess=lambda picture: torch.ones(3, 2, 2))
    with pytest.raises(UnsupportedError, match="cannot run twice"):
        attriflow.explain(clf, [tiny.picture(0)], method=method, options={"recompute": True})


@pytest.fixture(scope="module")
def unprompted():
    """Builds a fresh language model of two layers that reads its input with no template around it."""
    tokenizer = cache(tiny.family_tokenizer)

    def build(family):
        model = tiny.text_model(family, num_hidden_layers=2).double()
        return attriflow.load_language_model(model, tokenizer=tokenizer(family), chat_template=False)

    return build


@pytest.mark.parametrize("method", ["omenn", "attnlrp", "gradient_x_input", "occlusion"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox"])
def test_running_the_last_mlp_only_where_it_is_read_changes_no_score(unprompted, monkeypatch, family, method):
    """Without a prompt the last token belongs to a word, which must keep the last MLP's biases."""
    lm = unprompted(family)
    responses = [" great", " poor camera today", " great", " the", " the phone"]

    def scores():
        found = attriflow.explain(lm, tiny.TEXTS, method=method, response=responses)
        found += attriflow.explain(lm, tiny.TEXTS[:1], method=method, response=" great")
        return np.concatenate([one.scores for one in found])

    assert shortcuts._last_mlp(lm.model) is not None
    short = scores()
    monkeypatch.setattr(shortcuts, "_last_mlp", lambda model: None)
    np.testing.assert_allclose(short, scores(), atol=1e-6)


def test_a_layer_that_is_used_twice_runs_whole(load):
    model = load().model
    model.model.layers[-1].mlp = model.model.layers[0].mlp
    assert shortcuts._last_mlp(model) is None


def test_a_models_own_checkpointing_is_named():
    model = timm.create_model("test_vit").eval()
    model.set_grad_checkpointing(True)
    clf = attriflow.load_image_classifier(model, preprocess=lambda picture: torch.ones(3, 160, 160))
    with pytest.raises(UnsupportedError, match=r"^A model's own gradient checkpointing"):
        attriflow.explain(clf, [tiny.picture(0)])


@pytest.mark.parametrize("family", ["phi3", "llama"])
def test_positions_that_depend_on_the_length_are_those_of_each_input_alone(family):
    texts = [" ".join(tiny.FILLER[:count]) for count in (2, 3, 9, 10)]
    tokenizer, factors = tiny.family_tokenizer(family), {"short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    plain = attriflow.load_text_classifier(
        tiny.text_model(family), tokenizer=tokenizer, prompt=tiny.PROMPT, labels=tiny.LABELS
    )
    rows = [plain.prompter.encode(text).ids for text in texts]
    switch = {"original_max_position_embeddings": len(rows[2]) - 1}
    rope = {"rope_type": "longrope", "rope_theta": 10000.0, "factor": 4.0, **factors, **switch}
    model = tiny.text_model(family, rope_parameters=rope, **switch)
    clf = attriflow.load_text_classifier(model, tokenizer=tokenizer, prompt=tiny.PROMPT, labels=tiny.LABELS)
    expected = np.array([model(torch.tensor([ids])).logits[0, -1, clf.label_ids].tolist() for ids in rows])
    np.testing.assert_allclose(clf.logits(texts), expected, atol=1e-5)
    for method in ("omenn", "gradient_x_input", "dmdintel"):
        outputs = [found.output for found in attriflow.explain(clf, texts, method=method, target=1)]
        np.testing.assert_allclose(outputs, expected @ [-1, 1], atol=1e-5)


@pytest.mark.parametrize("size", [(6, 8), (7, 8)])
def test_a_convolution_over_patches_has_the_true_gradient(size):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 5, (3, 2), (3, 2)), torch.nn.Flatten(), torch.nn.Linear(40, 2))
    x = torch.randn(2, 3, *size, requires_grad=True)
    (gradient,) = torch.autograd.grad(model(x)[:, 1].sum(), x)
    torch.testing.assert_close(attriflow.decompose(model, x.detach(), 1).weight, gradient * x.detach())
