"""Explaining responses, against values computed with plain transformers."""

from functools import cache

import numpy as np
import pytest
import tiny
import torch
from sklearn.linear_model import Lasso

import attriflow
from attriflow.errors import UnsupportedError
from attriflow.methods.registry import METHODS
from attriflow.seeding import derive_rng

PROMPT = "Review: {context}\nthe {question}\nSentiment:"
INPUT = {"context": "The phone was great. The battery was awful! Quite lovely today.", "question": "camera and screen"}
RESPONSE = " really poor battery"
TEXT_METHODS = [method.name for method in METHODS.built_in if "text" in method.inputs and not method.made_elsewhere]
CHEAP = {"budget": 15, "steps": 3, "tolerance": 0.01, "samples": 3, "masks": 8, "n_steps": 3}


@pytest.fixture(scope="module")
def language(models):
    """Loads each language model once, so a test must leave it as it was."""

    @cache
    def language(family="llama", **options):
        settings = {"prompt": PROMPT, "device": "cpu", "dtype": "float64", "layers": 2} | options
        return attriflow.load_language_model(tiny.text_folder(models, family), **settings)

    return language


def prompt_ids(lm, fields=INPUT):
    tokenizer, text = lm.prompter.tokenizer, PROMPT.format(**fields)
    if tokenizer.chat_template:
        return tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)[
            "input_ids"
        ]
    return tokenizer(text)["input_ids"]


def plain_logits(lm, response, fields=INPUT):
    """The logits before each token of the response, and those tokens."""
    before, own = prompt_ids(lm, fields), lm.prompter.tokenizer.encode(response, add_special_tokens=False)
    return lm.model(torch.tensor([before + own])).logits[0, len(before) - 1 : -1].double(), own


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen3", "gpt_neox"])
def test_scores_and_rest_sum_to_the_plain_value_for_a_response_a_span_and_a_foil(language, family):
    lm = language(family)
    logits, own = plain_logits(lm, RESPONSE)
    centred = logits[range(3), own] - logits.mean(1)
    (foil,) = lm.prompter.tokenizer.encode(" great", add_special_tokens=False)
    expected = [centred.sum(), centred[1], *[logits[1, own[1]] - logits[1, foil]] * 5]
    spans = [None, (9, 11), None, (7, 12), (8, 12), (8, 12), (8, 12)]
    foils = [None, None, " really great", " great", "great", " great", " really great phone"]
    found = attriflow.explain(lm, [INPUT] * 7, response=RESPONSE, span=spans, foil=foils)
    for explanation, value in zip(found, expected, strict=True):
        assert explanation.output == pytest.approx(float(value), abs=1e-5)
        assert explanation.scores.sum() + explanation.rest == pytest.approx(float(value), abs=1e-5)
        assert explanation.response == RESPONSE
    assert [one.details["span"] for one in found] == [(0, 20), *[(7, 12)] * 6] and found[-1].details["foil"] == " great"
    assert [INPUT[field][a:b] for field, (a, b) in zip(found[0].fields, found[0].spans, strict=True)] == " ".join(
        INPUT.values()
    ).split()


def test_a_generated_response_is_the_greedy_one_and_its_own_tokens_are_explained(language):
    lm = language()
    before = prompt_ids(lm)
    whole = lm.model.generate(torch.tensor([before]), do_sample=False, max_new_tokens=7)
    logits, own = lm.model(whole).logits[0, len(before) - 1 : -1], whole[0, len(before) :]
    (found,) = attriflow.explain(lm, [INPUT], max_new_tokens=7)
    assert [found.response] == [lm.prompter.tokenizer.decode(own)] == lm.generate([INPUT], max_new_tokens=7)
    assert (
        found.output == pytest.approx(float((logits[range(7), own] - logits.mean(1)).sum()))
        and found.details["response_cut"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"foil": "great"}, "only one follows a space"), ({"response": " poor</s>"}, "plain text")],
)
def test_a_response_that_may_not_mean_what_it_says_gets_a_warning(language, settings, message):
    with pytest.warns(UserWarning, match=message):
        attriflow.explain(language(), [INPUT], **{"response": " poor"} | settings)


def test_no_logits_are_built_for_the_prompts_positions(language):
    lm, shapes = language(), set()
    with lm.model.lm_head.register_forward_hook(lambda module, inputs, output: shapes.add(output.shape[1])):
        attriflow.explain(lm, [INPUT], response=RESPONSE)
    assert max(shapes) == 3


@pytest.mark.parametrize("method", TEXT_METHODS)
def test_every_text_method_explains_a_response_or_says_why_not(language, method):
    options = {key: value for key, value in CHEAP.items() if key in METHODS.get(method).options.model_fields}
    settings = {"method": method, "options": options, "response": [RESPONSE, " great"], "unit": "sentence"}
    inputs = [INPUT, INPUT | {"context": "Poor. Broken."}]
    if METHODS.get(method).needs_classes:
        with pytest.raises(UnsupportedError, match="the same for every response"):
            attriflow.explain(language(), inputs, **settings)
        return
    together, alone = (attriflow.explain(language(), inputs, batch_size=size, **settings) for size in (None, 1))
    assert together[0].words == [
        "The phone was great.",
        "The battery was awful!",
        "Quite lovely today.",
        "camera and screen",
    ]
    for first, second in zip(together, alone, strict=True):
        np.testing.assert_allclose(first.scores, second.scores, atol=1e-4)
        assert first.output == pytest.approx(second.output, abs=1e-5)


def test_context_cite_is_the_lasso_on_the_log_odds_and_fixed_fields_stay(language):
    lm, sentences = language(), ["The phone was great.", "The battery was awful!", "Quite lovely today."]
    (found,) = attriflow.explain(
        lm, [INPUT], method="context_cite", response=RESPONSE, unit="sentence", fields=["context"]
    )
    masks, odds = derive_rng(0, "context_cite", "\n".join(INPUT.values())).random((64, 3)) < 0.5, []
    for mask in masks:
        logits, own = plain_logits(lm, RESPONSE, INPUT | {"context": " ".join(np.array(sentences)[mask])})
        odds.append(float(torch.logit(logits.softmax(1)[range(3), own].prod())))
    lasso = Lasso(0.01).fit((masks - masks.mean(0)) / masks.std(0), np.array(odds) / 3)
    np.testing.assert_allclose(found.scores, 3 * lasso.coef_ / masks.std(0), atol=1e-4)
    assert found.words == sentences and found.details["fixed"] == {"question": "camera and screen"}


def test_a_chat_is_encoded_as_its_template_does_and_only_its_messages_are_ranked(language):
    lm = language(prompt=None)
    chat = [
        {"role": role, "content": text}
        for role, text in (("system", "quite"), ("user", "the phone"), ("assistant", "great"), ("user", "and today"))
    ]
    found, plain = attriflow.explain(lm, [chat, "the phone"], response="poor")
    ids = lm.prompter.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    (poor,) = lm.prompter.tokenizer.encode("poor", add_special_tokens=False)
    logits = lm.model(torch.tensor([ids])).logits[0, -1]
    assert found.scores.sum() + found.rest == pytest.approx(float(logits[poor] - logits.mean()), abs=1e-5)
    assert found.fields == ["system", "user", "user", "assistant", "user_2", "user_2"] and plain.fields == ["text"] * 2
    assert abs(plain.residual) < 1e-6


def test_a_long_context_loses_its_end_on_record_and_keeps_the_question(language):
    (found,) = attriflow.explain(language(), [INPUT | {"context": "great phone " * 200}], response=RESPONSE)
    assert (
        found.words[-3:] == ["camera", "and", "screen"]
        and len(found.words) + found.details["truncated"]["words_cut"] == 403
    )


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        (INPUT, {"response": RESPONSE, "span": (5, 99)}, "not within the response"),
        (INPUT, {"response": RESPONSE, "span": (4, 4)}, "not within the response"),
        (INPUT, {"response": RESPONSE, "span": (1.5, 4)}, "two whole numbers"),
        (INPUT, {"response": " "}, "response of row 0: the text is empty"),
        (INPUT, {"response": ["a", "b"]}, "2 responses for 1 inputs"),
        (INPUT, {"response": " poor", "foil": " poor phone"}, "differ in no token"),
        (INPUT, {"response": " poor" * 200}, "the model takes 128"),
        (INPUT, {"response": RESPONSE, "span": (0, 7), "foil": " really great"}, "' poor', outside the span"),
        (INPUT, {"target": 0}, "no 'target'"),
        (INPUT, {"unit": "letter"}, "Unknown unit"),
        (INPUT, {"fields": ["contxt"]}, "Did you mean 'context'"),
        (INPUT | {"question": "great " * 200}, {}, "the model takes 128"),
        ({"context": "great"}, {}, "the field 'question'"),
        (INPUT | {"question": None}, {}, "field 'question': expected a text"),
        ("great", {}, "has the fields context, question"),
        ([{"role": "user", "content": "great"}], {}, "take the place of a prompt"),
    ],
)
def test_mistakes_are_explained(language, given, settings, message):
    with pytest.raises(attriflow.AttriflowError, match=message):
        attriflow.explain(language(), [given], **settings)
