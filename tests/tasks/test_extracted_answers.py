"""Extractive question answering, against plain transformers."""

import numpy as np
import peft
import pytest
import tiny
import transformers

import attriflow
from attriflow.errors import AttriflowError, AttriflowWarning

QUESTION, CONTEXT = "the camera was", "the phone was great and the camera quite poor today"
INPUT = {"question": QUESTION, "context": CONTEXT}


def centred(network, tokenizer, question=QUESTION, context=CONTEXT):
    """The start and end logits (2, tokens) of the context, less their means, and each token's characters."""
    row = tokenizer(question, context, return_tensors="pt")
    found, own = network(**row), [at for at, owner in enumerate(row.sequence_ids()) if owner == 1]
    logits = np.array([found.start_logits[0, own].tolist(), found.end_logits[0, own].tolist()])
    return logits - logits.mean(1, keepdims=True), [row.token_to_chars(at) for at in own]


def best(network, tokenizer, **given):
    (starts, ends), spans = centred(network, tokenizer, **given)
    value, first, last = max((starts[a] + ends[b], a, b) for a in range(len(spans)) for b in range(a, len(spans)))
    return value, given.get("context", CONTEXT)[spans[first].start : spans[last].end].strip()


@pytest.fixture(scope="module")
def reader(models):
    return attriflow.load_model(tiny.task_folder(models, "answer"), device="cpu", dtype="float64")


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "qwen3"])
def test_scores_and_rest_sum_to_the_best_spans_centred_logits(tmp_path, family):
    network, tokenizer = tiny.network("ForQuestionAnswering", family), tiny.pair_tokenizer(family == "bert")
    inputs = [INPUT, {"context": "awful battery", "question": "the screen"}]
    qa = attriflow.load_model(tiny.saved(tmp_path, network, tokenizer), device="cpu")
    for given, found in zip(inputs, attriflow.explain(qa, inputs), strict=True):
        value, answer = best(network, tokenizer, **given)
        assert found.response == answer == given["context"][slice(*found.details["in_context"])]
        assert found.scores.sum() + found.rest == pytest.approx(value, abs=1e-4)
        assert found.words == f"{given['question']} {given['context']}".split()


def test_an_answer_that_the_tokenizer_does_not_know_gets_a_warning(tmp_path):
    network, tokenizer = tiny.network("ForQuestionAnswering", "bert"), tiny.unigram_tokenizer()
    qa = attriflow.load_model(tiny.saved(tmp_path, network, tokenizer), device="cpu")
    with pytest.warns(AttriflowWarning, match="does not know '票'"):
        attriflow.explain(qa, [(QUESTION, f"{CONTEXT} 票")], response="票")


def test_an_adapter_gives_pefts_value(tmp_path):
    tokenizer = tiny.pair_tokenizer()
    base = tiny.saved(tmp_path / "base", tiny.network("ForMaskedLM", "bert"), tokenizer)
    config = peft.LoraConfig(task_type="QUESTION_ANS", init_lora_weights=False)
    network = peft.get_peft_model(transformers.AutoModelForQuestionAnswering.from_pretrained(base), config).eval()
    network.save_pretrained(tmp_path / "adapter")
    (found,) = attriflow.explain(attriflow.load_model(tmp_path / "adapter", device="cpu"), [INPUT])
    assert found.scores.sum() + found.rest == pytest.approx(best(network, tokenizer)[0], abs=1e-4)


def test_a_given_answer_is_explained_at_its_best_place_and_follows_deletions(reader):
    network, tokenizer = reader.model, reader.prompter.tokenizer
    (found,) = attriflow.explain(reader, [(QUESTION, CONTEXT)], response="the")
    assert found.output == pytest.approx(centred(network, tokenizer)[0].sum(0)[[0, 5]].max())
    (found,) = attriflow.explain(reader, [INPUT], response="quite poor", method="occlusion", fields=["context"])
    logits, _ = centred(network, tokenizer, context=CONTEXT.replace("great ", ""))
    assert found.output - found.scores[3] == pytest.approx(logits[0, 6] + logits[1, 7])
    assert found.scores[7] == pytest.approx(found.output) == found.scores[8]


@pytest.mark.parametrize(
    ("given", "settings", "message"),
    [
        (CONTEXT, {}, "needs a 'question' and a 'context'"),
        (INPUT | {"context": " "}, {}, "field 'context': the text is empty"),
        (INPUT, {"response": "lovely"}, "not in the context"),
        (INPUT, {"span": (0, 2)}, "explained whole"),
        (INPUT, {"split": "word"}, "only a generated text has parts"),
        (INPUT, {"target": 0}, "no 'target'"),
    ],
)
def test_mistakes_are_explained(reader, given, settings, message):
    with pytest.raises(AttriflowError, match=message):
        attriflow.explain(reader, [given], **settings)


def test_a_given_answer_is_not_found_within_another_word(reader):
    with pytest.raises(AttriflowError, match="'amer' is not in the context"):
        attriflow.explain(reader, [INPUT], response="amer")
