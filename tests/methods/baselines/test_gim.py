"""GIM against explicit matrices written from its formula."""

import numpy as np
import pytest
import tiny
import torch
from torch import nn
from torch.func import jacrev
from torch.nn import functional

import attriflow
from attriflow.methods.examples import TextExample
from attriflow.methods.onepass.engine import PassSettings, decompose_once
from attriflow.methods.onepass.rule_sets import GIM

HEADS = 2


def norm_matrices(norm, x):
    """(tokens, width, width): the layer norm's linear part, with each token's scale held fixed."""
    centring = torch.eye(x.shape[1]) - 1 / x.shape[1]
    return norm.weight[:, None] * centring / (x.var(1, correction=0) + norm.eps).sqrt()[:, None, None]


def through_norm(g, norm, x):
    return torch.einsum("to,toi->ti", g, norm_matrices(norm, x))


def attention_gradients(g, q, k, v):
    """For one causal head: the gradients of queries, keys and values."""
    scale, is_later = q.shape[1] ** -0.5, torch.ones(len(q), len(q)).triu(1).bool()
    z = (q @ k.T * scale).masked_fill(is_later, -torch.inf)
    g_a = g @ v.T / 2
    g_z = torch.stack([(s.diag() - s.outer(s)) @ row for s, row in zip((z / 2).softmax(1), g_a, strict=True)])
    return g_z @ k * scale / 2, g_z.T @ q * scale / 2, z.softmax(1).T @ g / 2


def gpt2_scores(model, ids, space, logit_weights):
    """Each token's score. `logit_weights` (tokens, vocabulary) is each logit's weight in the output."""
    inputs = {}
    for module in model.modules():
        module.register_forward_pre_hook(lambda module, args: inputs.update({module: args[0][0]} if args else {}))
    model(torch.tensor([ids]))
    body = model.transformer
    g = through_norm(logit_weights @ model.lm_head.weight, body.ln_f, inputs[body.ln_f])
    for block in reversed(body.h):
        before = inputs[block.mlp.act]
        slope = jacrev(lambda x: functional.gelu(x, approximate="tanh").sum())(before)
        g_mlp = (g @ block.mlp.c_proj.weight.T * slope) @ block.mlp.c_fc.weight.T
        g = g + through_norm(g_mlp, block.ln_2, inputs[block.ln_2])
        projected = inputs[block.attn.c_attn] @ block.attn.c_attn.weight + block.attn.c_attn.bias
        parts = (part.chunk(HEADS, 1) for part in (g @ block.attn.c_proj.weight.T, *projected.chunk(3, 1)))
        g_q, g_k, g_v = zip(*(attention_gradients(*head) for head in zip(*parts, strict=True)), strict=True)
        g_attention = torch.cat([*g_q, *g_k, *g_v], 1) @ block.attn.c_attn.weight.T
        g = g + through_norm(g_attention, block.ln_1, inputs[block.ln_1])
    return ((body.wte.weight[ids] - body.wte.weight[space]) * g).sum(1)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("activation", ["gelu_new", "gelu_fast", "gelu_pytorch_tanh"])
def test_gim_equals_its_matrices_however_gelu_and_attention_are_written(activation, attention):
    model = tiny.text_model("gpt2", activation_function=activation).double().requires_grad_(False)
    model.set_attn_implementation(attention)
    tokenizer = tiny.tokenizer()
    clf = attriflow.load_text_classifier(model, tokenizer=tokenizer, prompt=tiny.PROMPT, labels=tiny.LABELS)
    texts = tiny.TEXTS[:3]
    for text, found in zip(texts, attriflow.explain(clf, texts, method="gim", target=1), strict=True):
        example = TextExample(clf, text)
        weights = torch.zeros(len(example.encoded.ids), model.config.vocab_size).double()
        weights[-1, clf.label_ids] = torch.tensor([-1.0, 1.0]).double()
        expected = gpt2_scores(model, example.encoded.ids, *tokenizer.encode(" "), weights)
        np.testing.assert_allclose(found.scores, example.pool(expected[example.token_positions]), atol=1e-6)
        assert found.rest is None


def test_gim_equals_its_matrices_on_a_response():
    model, tokenizer = tiny.text_model("gpt2").double().requires_grad_(False), tiny.tokenizer()
    lm = attriflow.load_language_model(model, tokenizer=tokenizer)
    (found,) = attriflow.explain(lm, ["the phone was"], method="gim", response=" really great")
    ids = tokenizer.encode("the phone was really great")
    weights = torch.zeros(4, model.config.vocab_size).double()
    weights[2:] = functional.one_hot(torch.tensor(ids[3:]), weights.shape[1]) - 1 / weights.shape[1]
    expected = gpt2_scores(model, ids[:-1], *tokenizer.encode(" "), weights)
    np.testing.assert_allclose(found.scores, expected[:3], atol=1e-6)


@pytest.mark.parametrize(
    ("gated", "activation"),
    [
        (lambda up, gate: up * functional.silu(gate), functional.silu),
        (lambda up, gate: up * (gate * gate.sigmoid()), functional.silu),
        (lambda up, gate: up * gate.sigmoid(), torch.sigmoid),
        (lambda up, gate: functional.glu(torch.cat([up, gate], 1)), torch.sigmoid),
    ],
)
def test_a_gated_mlp_gives_half_to_each_branch_and_an_rms_norm_is_held_fixed(gated, activation):
    torch.manual_seed(0)
    x, fused, down = torch.randn(1, 3), nn.Linear(3, 8).requires_grad_(False), torch.randn(4)

    def network(x):
        normed = x * (x.pow(2).mean(1, keepdim=True) + 1e-6).pow(-0.5)
        return gated(*fused(normed).chunk(2, 1)) @ down[:, None]

    scale = x.square().mean().rsqrt()
    up, gate = fused(x * scale)[0].chunk(2)
    g = torch.cat([down * activation(gate), (down * up) @ jacrev(activation)(gate)]) / 2 @ fused.weight * scale
    (found,) = decompose_once(network, x, lambda out: [torch.ones_like(out)], PassSettings(GIM), torch.float32)
    torch.testing.assert_close(found.weight, x * g)


def test_padding_stands_in_where_a_space_is_no_token(load, monkeypatch):
    clf = load("bert")
    tokenizer, table = clf.prompter.tokenizer, clf.model.get_input_embeddings().weight
    encode = tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda text, **options: encode(text.strip(), **options))
    table.data[tokenizer.pad_token_id] = table[encode(" great", add_special_tokens=False)[0]]
    (found,) = attriflow.explain(clf, ["the phone was great"], method="gim")
    assert (found.scores == 0).tolist() == [False, False, False, True]
