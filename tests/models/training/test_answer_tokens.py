"""Fine-tuning a decoder on labels that start with the same token."""

import json
import random

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.config import Finetune
from attriflow.models.inputs.label_tokens import choose_answer_tokens
from attriflow.models.loading.checkpoints import Checkpoint
from attriflow.models.training.lora import finetune
from attriflow.tasks.classify import TASK
from attriflow.tasks.protocol import StudyModel

CUES = [*tiny.GOOD, *tiny.BAD, *tiny.FILLER[:6]]
"""The word that decides each of twelve classes."""
LABELS = ["phone", "phone_broken", "phone_poor", *(f"phone_{number}" for number in range(5, 14))]


def for_training(folder, labels):
    options = {"prompt": tiny.PROMPT, "labels": labels, "device": "cpu", "layers": 2}
    unused = dict.fromkeys(["find_base", "download", "trained", "checkpoint", "labels_are_indices", "hook"])
    stored = StudyModel(name="tiny", options=options, is_trained_next=True, **unused)
    return TASK.build_for_study(Checkpoint.find(folder, None, None, False), stored)


def save(clf, base, folder, method="lora"):
    card = {"base": str(base), "revision": None, "prompt": tiny.PROMPT, "layers": 2}
    TASK.save(clf, Finetune(method=method), card, folder, folder)
    return folder / ("adapter" if method == "lora" else "whole")


def texts_and_classes(count, seed):
    rng = random.Random(seed)
    classes = [number % len(CUES) for number in range(count)]
    return [f"{rng.choice(tiny.FILLER[6:])} {CUES[index]} {rng.choice(tiny.FILLER[6:])}" for index in classes], classes


@pytest.fixture(scope="module")
def base(models, tmp_path_factory):
    network = tiny.text_model("llama", hidden_size=32, num_hidden_layers=2)
    return tiny.saved(tmp_path_factory.mktemp("base"), network, tiny.family_tokenizer("llama"))


@pytest.fixture(scope="module")
def adapter(base, tmp_path_factory):
    with pytest.warns(AttriflowWarning, match="a different token for each label"):
        clf = for_training(base, LABELS)
    finetune(clf, *texts_and_classes(240, seed=0), Finetune(epochs=12, learning_rate=1e-2, batch_size=24), seed=0)
    return save(clf, base, tmp_path_factory.mktemp("trained"))


def test_twelve_such_labels_are_learnt_and_load_again(adapter):
    clf, (texts, classes) = attriflow.load_model(adapter, device="cpu"), texts_and_classes(48, seed=1)
    logits = clf.logits(texts)
    assert clf.labels == LABELS and np.mean(logits.argmax(1) == classes) > 0.8
    tokenizer = clf.prompter.tokenizer
    tokens = json.loads((adapter / "attriflow.json").read_text())["answer_tokens"]
    chat = [{"role": "user", "content": tiny.PROMPT.format(text=texts[0])}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    by_hand = clf.model(torch.tensor([ids])).logits[0, -1, tokenizer.convert_tokens_to_ids(list(tokens.values()))]
    np.testing.assert_allclose(logits[0], by_hand, atol=1e-4)
    # These two could be told apart by the token after `phone_`, but the model was not trained on that.
    some = attriflow.load_model(adapter, labels=["phone_7", "phone_poor"], device="cpu")
    np.testing.assert_allclose(some.logits(texts), logits[:, [5, 2]], atol=1e-5)
    with pytest.raises(AttriflowError, match=r"has none for 'phone_por'. Did you mean 'phone_poor'"):
        attriflow.load_model(adapter, labels=["phone", "phone_por"])


@pytest.mark.filterwarnings("ignore:No layer with a successor")
def test_omenn_stays_exact_and_dmdintel_runs(adapter):
    clf = attriflow.load_model(adapter, device="cpu", dtype="float64")
    (exact,) = attriflow.explain(clf, ["today awful screen"], target="phone_13")
    logits = clf.logits(["today awful screen"])[0]
    assert exact.scores.sum() + exact.rest == pytest.approx(logits[-1] - logits[:-1].mean(), abs=1e-5)
    assert np.ptp(attriflow.explain(clf, ["today awful screen"], method="dmdintel")[0].scores) > 0


@pytest.mark.filterwarnings("ignore:Some labels start")
def test_a_whole_model_keeps_its_tokens_until_it_is_trained_on_other_labels(base, tmp_path):
    clf = for_training(base, LABELS)
    whole = save(clf, base, tmp_path, "whole")
    assert attriflow.load_model(whole, device="cpu").label_ids == clf.label_ids
    assert for_training(whole, LABELS[:0:-1]).label_ids == clf.label_ids[:0:-1]
    assert for_training(whole, tiny.LABELS).label_ids == for_training(base, tiny.LABELS).label_ids


def test_labels_that_start_differently_are_read_as_without_training(base, tmp_path):
    clf = for_training(base, ["phone great", "phone poor"])
    untrained = attriflow.load_model(base, prompt=tiny.PROMPT, labels=clf.labels, layers=2, device="cpu")
    np.testing.assert_array_equal(clf.logits(tiny.TEXTS), untrained.logits(tiny.TEXTS))
    assert "answer_tokens" not in (save(clf, base, tmp_path, "whole") / "attriflow.json").read_text()
    with pytest.raises(AttriflowError, match=r"start with the same token.*fine-tune the model"):
        attriflow.load_model(base, prompt=tiny.PROMPT, labels=LABELS)


@pytest.mark.parametrize("make", [tiny.tokenizer, tiny.sentencepiece_tokenizer])
def test_each_label_gets_its_own_token_in_any_order(make):
    tokenizer, labels = make(), [*LABELS[:3], "???", *map(str, range(77))]
    tokens = choose_answer_tokens(tokenizer, labels)
    assert len(set(tokens.values())) == len(labels) and not set(tokens.values()) & set(tokenizer.all_special_tokens)
    assert tokens == choose_answer_tokens(tokenizer, labels[::-1])
    assert [tokens[label][1:] for label in LABELS[:3]] == ["phone", "broken", "poor"]
