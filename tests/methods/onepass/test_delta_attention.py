"""Gated delta attention, against its recurrence written out as a matrix."""

import inspect

import numpy as np
import pytest
import tiny
import torch
import transformers
from torch.nn import functional
from transformers.models.qwen3_next import modeling_qwen3_next as qwen

import attriflow
from attriflow.methods.onepass.engine import PassSettings, decompose_once
from attriflow.methods.onepass.rule_sets import ATTNLRP, OMENN
from attriflow.methods.onepass.rules_attention import DELTA_FUNCTION

_SIZES = {
    **{"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8},
    **{"linear_key_head_dim": 4, "linear_value_head_dim": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4},
    **{"vocab_size": 420, "initializer_range": 0.2, "layer_types": ["linear_attention", "full_attention"]},
}
_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 8,
}
FAMILIES = {"qwen3_next": _EXPERTS, "qwen3_5_text": {"intermediate_size": 32}, "qwen3_5_moe_text": _EXPERTS}
LONG = " ".join(tiny.FILLER * 7)
"""It has more tokens than one chunk."""


def language_model(family):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_SIZES, **FAMILIES[family], eos_token_id=2)
    model = tiny.like_trained(transformers.AutoModelForCausalLM.from_config(config))
    model.model.layers[0].linear_attn.A_log.data.fill_(-4)  # A slow decay, so that the state outlives a chunk.
    return attriflow.load_language_model(model, tokenizer=tiny.tokenizer())


def mixing_matrix(q, k, decay, beta):
    """M with o = M v, for one head. The state is linear in the values, so it is run on the identity."""
    state, rows = torch.zeros(k.shape[1], len(k)).double(), []
    for t, token in enumerate(torch.eye(len(k)).double()):
        state = decay[t].exp() * state
        state = state + beta[t] * k[t].outer(token - k[t] @ state)
        rows.append(q[t] @ state / q.shape[1] ** 0.5)
    return torch.stack(rows)


@pytest.mark.parametrize("rules", [OMENN, ATTNLRP], ids=lambda rules: rules.name)
@pytest.mark.parametrize("chunk_size", [2, 3, 64])
def test_only_the_values_get_a_gradient_wherever_the_chunks_end(chunk_size, rules):
    torch.manual_seed(0)
    x, readout = torch.randn(1, 7, 1, 11).double(), torch.randn(7, 3).double()

    def projected(x):
        q, k, v, decay, beta = x.split([3, 3, 3, 1, 1], -1)
        return q, functional.normalize(k, dim=-1), v, -functional.softplus(decay[..., 0]) / 9, beta[..., 0].sigmoid()

    def network(x):
        q, k, v, decay, beta = projected(x)
        output, _ = getattr(qwen, DELTA_FUNCTION)(q, k, v, g=decay, beta=beta, chunk_size=chunk_size)
        return (output[:, :, 0] * readout).sum((1, 2))[:, None]

    q, k, v, decay, beta = (part[0, :, 0] for part in projected(x))
    expected = functional.pad(mixing_matrix(q, k, decay, beta).T @ readout * v, (6, 2))
    before = getattr(qwen, DELTA_FUNCTION)
    (result,) = decompose_once(network, x, lambda out: [torch.ones_like(out)], PassSettings(rules), torch.float64)
    torch.testing.assert_close(result.weight[0, :, 0], expected, atol=1e-12, rtol=0)
    assert getattr(qwen, DELTA_FUNCTION) is before


def test_a_triangular_solve_holds_its_matrix_fixed():
    torch.manual_seed(0)
    x = torch.randn(1, 3, 5).double()

    def network(x):
        return torch.linalg.solve_triangular(x[..., :3], x[..., 3:] + 1, upper=False).sum((1, 2))[:, None]

    gradient = x[0, :, :3].tril().inverse().T @ torch.ones(3, 2).double()
    result = attriflow.decompose(network, x, 0)
    torch.testing.assert_close(result.weight[0], functional.pad(gradient * x[0, :, 3:], (3, 0)))
    torch.testing.assert_close(result.bias[0], gradient.sum())


@pytest.mark.parametrize("family", FAMILIES)
def test_omenn_sums_to_the_models_own_logits(family):
    lm, texts = language_model(family), [LONG, "the phone was"]
    (great,) = lm.prompter.tokenizer.encode(" great")
    logits = [lm.model(torch.tensor([lm.prompter.tokenizer.encode(text)])).logits[0, -1].detach() for text in texts]
    expected = [float(row[great] - row.mean()) for row in logits]
    lm.model.double()
    for method, options in (("omenn", {}), ("omenn", {"recompute": True}), ("omenn_layers", {})):
        explanations = attriflow.explain(lm, texts, response=" great", method=method, options=options)
        np.testing.assert_allclose([one.scores.sum() + one.rest for one in explanations], expected, atol=1e-4)
        assert max(abs(one.residual) for one in explanations) < 1e-10


@pytest.mark.parametrize("method", ["omenn", "attnlrp", "gim"])
@pytest.mark.parametrize("family", FAMILIES)
def test_no_score_depends_on_the_models_chunks(monkeypatch, family, method):
    lm = language_model(family)
    module = inspect.getmodule(lm.model)
    (usual,) = attriflow.explain(lm, [LONG], response=" great", method=method)
    function = getattr(module, DELTA_FUNCTION)
    monkeypatch.setattr(module, DELTA_FUNCTION, lambda *args, **rest: function(*args, **rest, chunk_size=5))
    (rechunked,) = attriflow.explain(lm, [LONG], response=" great", method=method)
    np.testing.assert_allclose(rechunked.scores, usual.scores, atol=1e-5)
    assert np.abs(usual.scores[:-5]).max() > 1e-3


def test_attnlrp_conserves_the_output_where_there_is_no_softmax_and_no_bias():
    lm = language_model("qwen3_5_text")
    lm.model.model.layers[1].self_attn.o_proj.weight.data.zero_()
    (explanation,) = attriflow.explain(lm, [LONG], response=" great", method="attnlrp")
    assert explanation.scores.sum() == pytest.approx(explanation.output, abs=1e-4)
