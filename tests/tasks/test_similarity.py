"""The cosine of two embeddings, against plain transformers."""

import json

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save_file

import attriflow
from attriflow import AttriflowError

PAIRS = [("the phone", "quite poor camera and broken screen"), ("lovely battery today", "great")]
POOLS = {
    "mean_tokens": lambda states: states.mean(0),
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(0).values,
    "lasttoken": lambda states: states[-1],
    "weightedmean_tokens": lambda states: torch.arange(1.0, len(states) + 1) @ states,
}


def cosine(network, tokenizer, pair, pool=POOLS["mean_tokens"], **options):
    rows = (tokenizer(text, return_tensors="pt", **options) for text in pair)
    return torch.cosine_similarity(*(pool(network(**row).last_hidden_state[0]) for row in rows), dim=0)


def assert_exact(encoder, expected):
    found = attriflow.explain(encoder, PAIRS)
    np.testing.assert_allclose([one.scores.sum() + one.rest for one in found], list(map(float, expected)), atol=1e-5)
    assert found[0].fields == ["text"] * 2 + ["text_pair"] * 6 and np.all(found[0].scores != 0)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("family", "mode"),
    [
        *(("bert", mode) for mode in POOLS),
        *((family, "mean_tokens") for family in ("mpnet", "roberta", "t5")),
        ("qwen3", "lasttoken"),
    ],
)
def test_scores_and_rest_sum_to_the_cosine_as_the_checkpoint_pools_it(tmp_path, family, mode):
    network, tokenizer = (
        tiny.network("ForTextEncoding" * (family == "t5"), family),
        tiny.pair_tokenizer(family == "bert"),
    )
    encoder = attriflow.load_model(tiny.with_pooling(tiny.saved(tmp_path, network, tokenizer), mode), device="cpu")
    assert_exact(encoder, [cosine(network, tokenizer, pair, POOLS[mode]) for pair in PAIRS])
    (found,) = attriflow.explain(encoder, PAIRS[1:], method="occlusion")
    without = [
        cosine(network, tokenizer, pair, POOLS[mode]) for pair in (("battery today", "great"), (PAIRS[1][0], ""))
    ]
    np.testing.assert_allclose(found.output - found.scores[[0, 3]], without, atol=1e-5)


def test_both_texts_get_their_own_gradient():
    network, tokenizer, seen = tiny.network("", "bert"), tiny.pair_tokenizer(), []
    with pytest.warns(UserWarning, match="the mean of its tokens' states"):
        encoder = attriflow.load_model(network, tokenizer=tokenizer)
    (found,) = attriflow.explain(encoder, PAIRS[:1], method="gradient_x_input")
    network.get_input_embeddings().register_forward_hook(lambda module, inputs, output: seen.append(output))
    with torch.enable_grad():
        gradients = torch.autograd.grad(cosine(network, tokenizer, PAIRS[0]), seen)
    expected = [(gradient * own).sum(-1)[0, 1:-1] for gradient, own in zip(gradients, seen, strict=True)]
    np.testing.assert_allclose(found.scores, torch.cat(expected), atol=1e-6)


def test_a_dense_layer_a_prompt_lower_case_and_a_limit_are_the_librarys(tmp_path):
    network, tokenizer, dense = tiny.network("", "bert"), tiny.pair_tokenizer(), torch.nn.Linear(16, 4)
    tiny.with_pooling(tiny.saved(tmp_path, network, tokenizer), do_lower_case=True, max_seq_length=6)
    (tmp_path / "2_Dense").mkdir()
    save_file(
        {f"linear.{name}": own for name, own in dense.state_dict().items()}, tmp_path / "2_Dense/model.safetensors"
    )
    files = {
        "modules.json": [
            *json.loads((tmp_path / "modules.json").read_text())[:2],
            {"path": "2_Dense", "type": "Dense"},
        ],
        "2_Dense/config.json": {"in_features": 16, "out_features": 4},
        "config_sentence_transformers.json": {"prompts": {"query": "and "}, "default_prompt_name": "query"},
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (found,) = attriflow.explain(attriflow.load_model(tmp_path, device="cpu"), [("The PHONE", PAIRS[0][1])])
    pair, options = [f"and {text}" for text in PAIRS[0]], {"truncation": True, "max_length": 6}
    expected = cosine(network, tokenizer, pair, lambda states: dense(states.mean(0)).tanh(), **options)
    assert found.scores.sum() + found.rest == pytest.approx(float(expected), abs=1e-5)
    assert found.words == ["The", "PHONE", "quite", "poor", "camera"] and found.details["truncated"]["words_cut"] == 3


def test_a_long_text_is_cut_where_the_library_cuts_it(tmp_path):
    network, tokenizer, pair = tiny.network("", "bert"), tiny.pair_tokenizer(), ("poor", "the phonecamera was great")
    encoder = attriflow.load_model(tiny.with_pooling(tiny.saved(tmp_path, network, tokenizer), max_seq_length=4))
    (found,) = attriflow.explain(encoder, [pair])
    assert found.output == pytest.approx(
        cosine(network, tokenizer, pair, truncation=True, max_length=4).item(), abs=1e-5
    )
    assert found.words == ["poor", "the", "phone"] and found.details["truncated"]


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        ("great", {}, "needs two texts"),
        (PAIRS[0], {"response": "a"}, "Leave them out"),
        (PAIRS[0], {"target": 0}, "no 'target'"),
    ],
)
def test_mistakes_are_explained(models, given, settings, message):
    with pytest.raises(AttriflowError, match=message):
        attriflow.explain(attriflow.load_model(tiny.task_folder(models, "similarity")), [given], **settings)


@pytest.mark.parametrize("method", ["kernel_shap", "integrated_gradients", "slalom_eff"])
def test_a_method_that_starts_from_a_blank_input_keeps_the_other_text(models, method):
    """Against two blank texts, which are alike, the words of two equal texts would add up to nothing."""
    encoder = attriflow.load_model(tiny.task_folder(models, "similarity"), device="cpu")
    pair = dict.fromkeys(("query", "passage"), "the phone was great")
    (both,) = attriflow.explain(encoder, [pair], method=method)
    alone = [attriflow.explain(encoder, [pair], method=method, fields=[name])[0] for name in pair]
    np.testing.assert_allclose(both.scores, np.concatenate([side.scores for side in alone]), atol=1e-5)
    if both.rest is not None:
        assert both.scores.sum() > 1e-3 and both.residual == pytest.approx(
            sum(side.residual for side in alone), abs=1e-5
        )
