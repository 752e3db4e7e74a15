"""A reader searches a long context in windows, and any other cut gives a warning."""

import random
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import Parts
from attriflow.errors import AttriflowWarning
from attriflow.models.config import Finetune
from attriflow.models.training.lora import finetune
from attriflow.stages.collecting.references import loses_evidence
from attriflow.views.terminal import terminal_text

QUESTION, LONG = "the camera was", "great phone " * 100 + "today"


def filler(count, seed=0):
    """Each of these words is one token."""
    return random.Random(seed).choices(tiny.FILLER, k=count)


@pytest.fixture(scope="module")
def reader(models):
    return attriflow.load_model(tiny.task_folder(models, "answer"), device="cpu", dtype="float64")


@pytest.fixture(scope="module")
def finds_superb():
    """A reader whose answer is the word 'superb', wherever that stands."""
    network, tokenizer = tiny.network("ForQuestionAnswering", "bert", num_hidden_layers=1), tiny.pair_tokenizer()
    (token,) = tokenizer.encode(" superb", add_special_tokens=False)

    def point(module, args, options, outputs):
        outputs.start_logits += 50 * (options["input_ids"] == token)
        outputs.end_logits += 50 * (options["input_ids"] == token)

    network.register_forward_hook(point, with_kwargs=True)
    return attriflow.load_model(network, tokenizer=tokenizer)


def best_by_the_recipe(network, tokenizer, context):
    """The centred value, the place and the window of the answer that transformers' run_qa.py would choose."""
    stride = (128 - len(tokenizer(QUESTION, "the").input_ids) + 1) // 2
    settings = {"truncation": "only_second", "max_length": 128, "stride": stride}
    rows = tokenizer(QUESTION, context, **settings, return_overflowing_tokens=True, return_offsets_mapping=True)
    answers = []
    for row, offsets in enumerate(rows["offset_mapping"]):
        outputs = network(**{name: torch.tensor([rows[name][row]]) for name in ("input_ids", "token_type_ids")})
        inside = [at for at, owner in enumerate(rows.sequence_ids(row)) if owner == 1]
        starts, ends = outputs.start_logits[0].numpy(), outputs.end_logits[0].numpy()
        mean, window = (starts + ends)[inside].mean(), (offsets[inside[0]][0], offsets[inside[-1]][1])
        spans = [(first, last) for first in inside for last in inside if first <= last < first + 30]
        answers += [(starts[a] + ends[b], mean, (offsets[a][0], offsets[b][1]), window) for a, b in spans]
    total, mean, place, window = max(answers)
    return total - mean, place, window


def test_the_answer_and_its_window_are_those_of_transformers_recipe(reader):
    contexts, window_starts = [" ".join(filler(400, seed)) for seed in range(4)], []
    with warnings.catch_warnings(action="error", category=AttriflowWarning):
        explanations = attriflow.explain(reader, [(QUESTION, context) for context in contexts])
    for context, explanation in zip(contexts, explanations, strict=True):
        value, place, window = best_by_the_recipe(reader.model, reader.prompter.tokenizer, context)
        assert explanation.response == context[slice(*place)].strip()
        assert explanation.details["in_context"][1] == place[1]
        assert (explanation.details["window"]["start"], explanation.details["window"]["end"]) == window
        assert explanation.scores.sum() + explanation.rest == pytest.approx(value, abs=1e-6)
        assert [context[start:end] for start, end in explanation.spans[3:]] == explanation.words[3:]
        assert len(explanation.words) + explanation.details["truncated"]["words_cut"] == 403
        window_starts.append(window[0])
    assert any(window_starts)


@pytest.mark.parametrize("position", [2, 121, 122, 123, 250, 399])
@pytest.mark.parametrize("response", [None, "superb"])
def test_an_answer_is_found_anywhere_and_occlusion_credits_it(finds_superb, position, response):
    words = filler(400)
    words[position] = "superb"
    context = " ".join(words)
    (explanation,) = attriflow.explain(finds_superb, [(QUESTION, context)], method="occlusion", response=response)
    place = (context.index("superb"), context.index("superb") + 6)
    assert explanation.details["in_context"] == place == explanation.spans[explanation.scores.argmax()]


def test_a_given_answer_that_is_longer_than_the_overlap_gets_a_window_of_its_own(reader):
    words = filler(400)
    answer = " ".join(words[50:150])
    (explanation,) = attriflow.explain(reader, [(QUESTION, " ".join(words))], response=answer, method="random")
    assert explanation.response == answer


@pytest.mark.parametrize("before", ["票" * 300, "x" * 900, "a" + " " * 500 + "b"])
def test_windows_get_past_text_that_has_no_usual_words(finds_superb, before):
    (explanation,) = attriflow.explain(finds_superb, [(QUESTION, f"{before} the superb phone")], method="random")
    assert explanation.response == "superb"


def test_a_window_keeps_the_passages_and_their_numbers(finds_superb):
    passages = [" ".join(filler(20, seed)) for seed in range(20)]
    passages[16] = "the superb phone"
    given = {"question": QUESTION, "context": passages}
    (explanation,) = attriflow.explain(finds_superb, [given], method="occlusion", unit="passage", fields=["context"])
    assert explanation.top(1)[0][0] == passages[16] and set(explanation.words[1:-1]) <= set(passages)
    assert "context #17: the superb phone" in terminal_text(explanation, colour=False).plain
    assert "#17 the superb phone" in terminal_text(explanation, colour=False).plain
    assert "context #17" in explanation._repr_html_()


def test_evidence_before_the_window_counts_as_cut(finds_superb):
    context = " ".join([*filler(399), "superb"])
    (outline,) = attriflow.explain(finds_superb, [(QUESTION, context)], method="random", fields=["context"])
    parts = Parts("fields", ("context", "question"), (context, QUESTION))
    record = SimpleNamespace(parts=parts, text=parts.joined, starts=lambda: {"context": 0})
    assert loses_evidence(Rationale(marked=[(0, 3)]), outline, record)
    assert not loses_evidence(Rationale(marked=[(len(context) - 6, len(context))]), outline, record)


def test_every_other_cut_gives_a_warning_with_its_size(load, models, reader):
    classifier, encoder = load("bert"), attriflow.load_model(tiny.task_folder(models, "similarity"), device="cpu")
    writer = attriflow.load_language_model(tiny.text_folder(models, "gpt2"), prompt="{context} {question}")
    fields = [{"context": LONG, "question": QUESTION}]
    with pytest.warns(AttriflowWarning, match="2 inputs do not fit the model's 128 tokens.* 150 of the words"):
        attriflow.explain(classifier, [LONG, "great", LONG], method="random")
    for call in (
        lambda: classifier.logits([LONG]),
        lambda: attriflow.explain(encoder, [(QUESTION, LONG)], method="random"),
        lambda: attriflow.explain(writer, fields, response=" poor", method="random"),
        lambda: writer.generate(fields, max_new_tokens=1),
        lambda: attriflow.explain(reader, [(LONG, "the phone")], method="random"),
        lambda: finetune(load("bert"), [LONG, "poor"], [1, 0], Finetune(), seed=0),
    ):
        with pytest.warns(AttriflowWarning, match="1 (training )?input does not fit"):
            call()
    with warnings.catch_warnings(action="error", category=AttriflowWarning):
        assert np.isfinite(classifier.logits(tiny.TEXTS)).all()
