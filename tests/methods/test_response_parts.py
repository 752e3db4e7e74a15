"""A response's parts, against one call for each part's span."""

from functools import cache

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.methods.onepass.engine import TOLERANCE

PROMPTS = ["the phone was great and the screen poor", "quite awful camera"]
RESPONSES = [" Really great phone. The camera was poor.\n\nBroken today.", " the battery! lovely! "]
LINEAR = ["omenn", "omenn_layers", "attnlrp", "gim", "gradient_x_input", "occlusion"]


@pytest.fixture(scope="module")
def lm(models):
    folder = tiny.text_folder(models, "llama")
    return attriflow.load_language_model(folder, prompt=tiny.PROMPT, device="cpu", dtype="float64", layers=2)


@pytest.fixture(scope="module")
def explained(lm):
    """The explanations of both prompts, computed once for each method and way of splitting."""
    return cache(lambda method, split: attriflow.explain(lm, PROMPTS, response=RESPONSES, method=method, split=split))


def numbers(explanation):
    return np.array([*explanation.scores, explanation.rest or 0, explanation.output])


def assert_parts_equal_separate_calls(lm, split, **settings):
    wholes = attriflow.explain(lm, PROMPTS, response=RESPONSES, split=split, **settings)
    for prompt, response, whole in zip(PROMPTS, RESPONSES, wholes, strict=True):
        spans = [part.details["span"] for part in whole.parts]
        separate = attriflow.explain(lm, [prompt] * len(spans), response=response, span=spans, **settings)
        assert len(spans) > 1
        for part, alone in zip(whole.parts, separate, strict=True):
            np.testing.assert_allclose(numbers(part), numbers(alone), atol=1e-5)


@pytest.mark.parametrize("method", [*LINEAR, "context_cite", "integrated_gradients", "lime", "attention"])
def test_each_sentence_gets_what_a_call_with_its_span_gives(lm, method):
    options = {"lime": {"budget": 16}, "context_cite": {"masks": 16}, "integrated_gradients": {"steps": 4}}.get(method)
    assert_parts_equal_separate_calls(lm, "sentence", method=method, options=options)


@pytest.mark.parametrize(("split", "recompute"), [("word", False), ("token", False), ("sentence", True)])
def test_so_do_words_and_tokens_and_recomputed_blocks(lm, split, recompute):
    assert_parts_equal_separate_calls(lm, split, options={"recompute": recompute})


@pytest.mark.parametrize("method", [*LINEAR, "context_cite"])
def test_splitting_leaves_the_whole_as_it_was(explained, method):
    for whole, expected in zip(explained(method, "word"), explained(method, None), strict=True):
        np.testing.assert_allclose(numbers(whole), numbers(expected), atol=1e-5)


@pytest.mark.parametrize("method", LINEAR)
@pytest.mark.parametrize("split", ["sentence", "word", "token"])
def test_a_linear_methods_parts_add_up_to_the_whole(explained, split, method):
    for whole, explanation in zip(explained(method, None), explained(method, split), strict=True):
        np.testing.assert_allclose(sum(map(numbers, explanation.parts)), numbers(whole), atol=1e-5)


def test_context_cites_parts_add_up_only_as_far_as_it_is_linear(lm):
    """Its Lasso is linear without a penalty, and log-odds are log-probabilities where a span is unlikely."""

    def gap(**options):
        settings = {"response": RESPONSES[0], "method": "context_cite", "split": "sentence", "options": options}
        (whole,) = attriflow.explain(lm, PROMPTS[:1], **settings)
        return np.abs(sum(part.scores for part in whole.parts) - whole.scores).max() / np.abs(whole.scores).max()

    assert gap(alpha=1e-9) < 1e-3 < gap()


@pytest.mark.parametrize("method", ["omenn", "attnlrp", "gradient_x_input", "occlusion", "context_cite"])
def test_parts_take_no_more_forward_passes_than_the_whole(lm, monkeypatch, method):
    rows, first_block = [], lm.model.model.layers[0]
    forward = first_block.forward
    monkeypatch.setattr(first_block, "forward", lambda x, **rest: rows.append(len(x)) or forward(x, **rest))

    def rows_run(split):
        rows.clear()
        attriflow.explain(lm, PROMPTS, response=RESPONSES, method=method, split=split)
        return sum(rows)

    rows_run(None)  # The first call also probes the model.
    assert rows_run("word") == rows_run(None) > 0


def test_a_row_that_is_redone_in_float64_keeps_its_parts(models, monkeypatch):
    narrow = attriflow.load_language_model(tiny.text_folder(models, "llama"), prompt=tiny.PROMPT, device="cpu")
    plain = attriflow.explain(narrow, PROMPTS, response=RESPONSES, split="sentence")
    monkeypatch.setitem(TOLERANCE, torch.float32, 0.0)
    redone = attriflow.explain(narrow, PROMPTS, response=RESPONSES, split="sentence")
    for first, second in zip(plain, redone, strict=True):
        for part, again in zip(first.parts, second.parts, strict=True):
            np.testing.assert_allclose(numbers(again), numbers(part), atol=1e-3)
            assert abs(again.residual) < 1e-9
