import random

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.models.config import Finetune
from attriflow.models.running import packing
from attriflow.models.training import lora

WORDS = "quite poor camera and broken screen today".split()
PERTURBED = ["", *(" ".join(WORDS[:at] + WORDS[at + gone :]) for at in range(7) for gone in (0, 1, 3))]


def alone(clf):
    rows = [clf.model(torch.tensor([clf.prompter.encode(text).ids])).logits[0, -1, clf.label_ids] for text in PERTURBED]
    return torch.stack(rows).detach()


def tokens_computed(clf):
    clf.query(PERTURBED)  # The first call also runs the probes.
    counts = []
    handle = clf.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel()))
    logits = clf.query(PERTURBED)
    handle.remove()
    return sum(counts), logits


@pytest.mark.parametrize("seed", range(20))
def test_trees_spell_every_prompt_within_the_limit(seed):
    rng = random.Random(seed)
    prompts = [rng.choices(range(3), k=rng.randint(1, 6)) for _ in range(30)]
    trees = packing.grow_trees(prompts, rng.choice([6, 15]))
    spelled = {index: [tree.ids[at] for at in path] for tree in trees for index, path in tree.paths.items()}
    assert spelled == dict(enumerate(prompts)) and max(len(tree.ids) for tree in trees) <= 15
    (whole,) = packing.grow_trees(prompts, 1000)
    assert len(whole.ids) == len({tuple(ids[: end + 1]) for ids in prompts for end in range(len(ids))})


@pytest.mark.parametrize("seed", range(20))
def test_packed_rows_hold_every_prompt_and_need_no_more_padding(seed):
    rng = random.Random(seed)
    prompts = [rng.choices(range(3), k=rng.randint(1, 6)) for _ in range(rng.randint(2, 60))]
    trees, greedy = packing.pack(prompts, 60), packing.grow_trees(prompts, 30)
    spelled = {index: [tree.ids[at] for at in path] for tree in trees for index, path in tree.paths.items()}
    assert spelled == dict(enumerate(prompts)) and len(trees) <= len(greedy)
    assert max(len(tree.ids) for tree in trees) <= max(len(tree.ids) for tree in greedy)


def test_a_few_rows_are_equally_long():
    assert [len(tree.ids) for tree in packing.pack([[token, 0] for token in range(18)], 60)] == [18, 18]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", packing.FAMILIES)
def test_shared_beginnings_give_each_prompts_own_logits_from_fewer_tokens(load, family, attention):
    clf = load(family, dtype="float64", layers=2)
    if family != "gpt_neo":  # It has only eager attention.
        clf.model.set_attn_implementation(attention)
    lora.add_lora(clf, Finetune(), seed=0)
    tiny.like_trained(clf.model)
    packed, logits = tokens_computed(clf)
    np.testing.assert_allclose(logits, alone(clf), atol=1e-5)
    clf.share_beginnings = False
    assert packed < 0.9 * tokens_computed(clf)[0]


def test_gpt_neos_local_attention_is_respected():
    model = tiny.text_model("gpt_neo", window_size=32).double()
    clf = attriflow.load_text_classifier(model, tokenizer=tiny.tokenizer(), prompt=tiny.PROMPT, labels=tiny.LABELS)
    assert packing.row_limit(model.config, 3) == 29
    np.testing.assert_allclose(clf.query(PERTURBED), alone(clf), atol=1e-5)


def test_a_sliding_window_is_respected(load):
    clf = load("mistral", dtype="float64")
    clf.model.config.sliding_window = len(clf.prompter.encode("Some words.").ids) - 12
    clf.share_prefix = False
    np.testing.assert_allclose(clf.query(PERTURBED), alone(clf), atol=1e-5)
    assert packing.row_limit(clf.model.config, 3) == clf.model.config.sliding_window - 3


def test_a_model_that_ignores_positions_is_not_packed(load):
    clf = load("gpt2", dtype="float64")
    clf.model.register_forward_pre_hook(
        lambda _, args, kwargs: (args, kwargs | {"position_ids": None}), with_kwargs=True
    )
    np.testing.assert_allclose(clf.query(PERTURBED), alone(clf), atol=1e-5)
