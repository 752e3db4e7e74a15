"""All that trains is float32, and a model is explained alike in whatever precision it was trained."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import tiny
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

import attriflow
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.config import Finetune
from attriflow.models.training import image, lora, whole
from attriflow.models.training.loop import train, warn_of_divergence

ROWS = list(tiny.reviews(32))
DATA = [row["text"] for row in ROWS], [tiny.LABELS.index(row["label"]) for row in ROWS]
HALVES = ["float16", "bfloat16"]


def trained_dtypes(clf, seen):
    return lambda done, total: seen.update(weight.dtype for weight in clf.model.parameters() if weight.requires_grad)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("trainer", "family", "head"),
    [(lora, "bert", True), (lora, "gpt2", True), (lora, "llama", False), (whole, "distilbert", True)],
)
def test_a_half_precision_text_model_trains_as_a_float32_one_does(load, trainer, family, head, dtype):
    half, full = load(family, head, dtype=dtype, layers=2), load(family, head, layers=2)
    seen, settings = set(), Finetune(epochs=2, learning_rate=1e-3)
    for clf in (half, full):
        for module in clf.model.modules():
            module.p = 0.0 if isinstance(module, torch.nn.Dropout) else None
    losses = trainer.finetune(half, *DATA, settings, 0, progress=trained_dtypes(half, seen))
    assert seen == {torch.float32} and half.dtype == getattr(torch, dtype)
    np.testing.assert_allclose(losses, trainer.finetune(full, *DATA, settings, 0), atol=0.05)
    np.testing.assert_allclose(half.logits(tiny.TEXTS), full.logits(tiny.TEXTS), atol=0.3)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_half_precision_image_model_trains_as_its_float32_copy_does(models, dtype):
    half, seen = attriflow.load_image_classifier(tiny.image_folder(models, "resnet"), dtype=dtype), set()
    (full := copy.deepcopy(half)).model.float()
    records = [SimpleNamespace(image=tiny.picture(at), id=str(at), label=at % 3, extra={}) for at in range(6)]
    settings = Finetune(epochs=2, batch_size=3)
    losses = image.finetune(half, records, settings, 0, progress=trained_dtypes(half, seen))
    assert losses == image.finetune(full, records, settings, 0)
    assert seen == {torch.float32} and half.dtype == getattr(torch, dtype)


def one_weight_after(loss_of, frozen_dtype=torch.float32):
    model = torch.nn.ParameterList([torch.ones(1), torch.nn.Parameter(torch.ones(1, dtype=frozen_dtype), False)])
    train(model, lambda rows: loss_of(model[0]).sum(), [1], Finetune(learning_rate=0.1), 0)
    return model[0].item()


def test_a_gradient_that_is_not_finite_in_the_last_step_is_refused():
    with pytest.raises(AttriflowError, match="not finite at step 1"):
        one_weight_after(lambda weight: (weight - 1).sqrt())


@pytest.mark.parametrize("slope", [2e-8, 1e4])
def test_a_gradient_that_passes_through_float16_neither_vanishes_nor_overflows(slope):
    assert one_weight_after(lambda weight: weight.half().float() * slope, torch.float16) < 0.95


def test_only_a_loss_that_ends_far_above_guessing_and_its_start_is_called_diverged():
    with pytest.warns(AttriflowWarning, match=r"diverged.*ends at 25\.80"):
        warn_of_divergence([0.69, 9.0, 25.8, 25.8, 25.8], classes=2)
    with warnings.catch_warnings(action="error"):
        warn_of_divergence([0.69, 0.7, 0.75, 0.8], classes=2)
        warn_of_divergence([6.0, 4.0, 3.0, 2.0], classes=2)


def scores_of(network, family, method):
    clf = attriflow.load_text_classifier(network, tokenizer=tiny.family_tokenizer(family))
    return np.concatenate([one.scores for one in attriflow.explain(clf, tiny.TEXTS, method=method, target=1)])


@pytest.mark.parametrize("method", ["omenn", "occlusion", "gradient_x_input"])
@pytest.mark.parametrize("has_adapter", [False, True])
def test_a_model_from_a_mixed_precision_trainer_is_explained_as_the_plain_one(method, has_adapter):
    network = tiny.text_model("bert", num_hidden_layers=2)
    if has_adapter:
        network = tiny.like_trained(peft.get_peft_model(network, peft.LoraConfig(task_type="SEQ_CLS")))
    expected = scores_of(network, "bert", method)
    try:
        for _ in range(2):
            Accelerator(mixed_precision="bf16", cpu=True).prepare_model(network)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
    wrapped = network.forward
    np.testing.assert_array_equal(scores_of(network, "bert", method), expected)
    assert network.forward is wrapped


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize("wide", ["trained weights", "all but linear layers"])
def test_float32_layers_on_a_half_precision_base_are_explained_as_in_float32(family, dtype, wide):
    base = tiny.text_model(family, head=True).to(getattr(torch, dtype))
    network = tiny.like_trained(peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS")))
    for name, weight in network.named_parameters():
        if weight.requires_grad or (wide == "all but linear layers" and ("norm" in name.lower() or "embed" in name)):
            weight.data = weight.data.float() * 1.001
    before, full = copy.deepcopy(network.state_dict()), copy.deepcopy(network).float()
    np.testing.assert_allclose(scores_of(network, family, "omenn"), scores_of(full, family, "omenn"), atol=0.02)
    for method in ("occlusion", "gradient_x_input"):
        assert np.corrcoef(scores_of(network, family, method), scores_of(full, family, method))[0, 1] > 0.98
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
