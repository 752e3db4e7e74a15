import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.models import adapters
from attriflow.models.config import Finetune
from attriflow.models.image_training import multi_target_loss
from attriflow.models.lora import finetune

ROWS = list(tiny.reviews(48))
DATA = [row["text"] for row in ROWS], [tiny.LABELS.index(row["label"]) for row in ROWS]


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "distilbert"])
def test_an_adapter_learns_and_loads_back_merged_or_not(load, models, tmp_path, family):
    clf = load(family)
    losses = finetune(clf, *DATA, Finetune(epochs=12, learning_rate=1e-2), seed=0)
    assert np.mean(losses[-3:]) < 0.9 * np.mean(losses[:3])
    card = {"base": str(tiny.text_folder(models, family)), "revision": None, "labels": tiny.LABELS}
    adapters.save(clf.model, tmp_path, card | ({"prompt": tiny.PROMPT} if clf.label_ids else {}))
    loaded = attriflow.load_text_classifier(tmp_path, device="cpu")
    np.testing.assert_allclose(loaded.logits(tiny.TEXTS), clf.logits(tiny.TEXTS), atol=1e-5)
    loaded.model = loaded.model.merge_and_unload()
    np.testing.assert_allclose(loaded.logits(tiny.TEXTS), clf.logits(tiny.TEXTS), atol=1e-4)
    with pytest.raises(attriflow.AttriflowError, match="was trained for"):
        attriflow.load_text_classifier(tiny.text_folder(models, family, seed=1), adapter=tmp_path)


def test_prefix_sharing_checkpointing_and_accumulation_change_no_loss(load):
    def losses(share_prefix=True, **settings):
        clf = load(dtype="float64")
        clf.share_prefix = share_prefix
        return finetune(clf, *DATA, Finetune(learning_rate=1e-2, **settings), seed=0)

    plain = losses(share_prefix=False)
    for settings in ({}, {"gradient_checkpointing": True}, {"batch_size": 8, "accumulation": 2}):
        np.testing.assert_allclose(losses(**settings), plain, atol=1e-4)


def test_training_resumes_exactly_after_pre_emption(load, tmp_path):
    settings, checkpoint, steps = Finetune(epochs=2, checkpoint_seconds=0), tmp_path / "checkpoint", []

    def pre_empt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    whole, resumed = load("gpt2"), load("gpt2")
    expected = finetune(whole, *DATA, settings, 3)
    with pytest.raises(KeyboardInterrupt):
        finetune(load("gpt2"), *DATA, settings, 3, checkpoint, pre_empt)
    assert finetune(resumed, *DATA, settings, 3, checkpoint, lambda done, total: steps.append(done)) == expected
    assert steps == [5, 6] and np.array_equal(resumed.logits(tiny.TEXTS), whole.logits(tiny.TEXTS))
    assert finetune(load("gpt2"), *DATA, settings, 4) != expected


def test_the_multi_target_loss_is_the_mean_over_valid_classes():
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert multi_target_loss(logits, [[0, 2]]).item() == pytest.approx(1.5 * np.log(2))
