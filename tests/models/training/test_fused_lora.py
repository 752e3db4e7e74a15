from contextlib import nullcontext

import pytest
import tiny
import torch

from attriflow.models.config import Finetune
from attriflow.models.training.lora import add_lora, fused


def adapted(load, family, dtype):
    clf = load(family, dtype=dtype)
    add_lora(clf, Finetune(), seed=0)
    tiny.like_trained(clf.model)
    clf.model.eval()
    clf.share_prefix = False
    return clf


def logits_and_gradients(clf, context):
    """Also counts the calls that PEFT makes to its up projections, which the fused layer reads directly."""
    calls = []
    for name, module in clf.model.named_modules():
        if name.endswith("lora_B.default"):
            module.register_forward_hook(lambda *_: calls.append(1))
    with context:
        logits = clf.forward([clf.prompter.encode(text) for text in tiny.TEXTS])
        trained = [parameter for parameter in clf.model.parameters() if parameter.requires_grad]
        return [logits, *torch.autograd.grad(logits.square().sum(), trained)], len(calls)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "bert"])
def test_logits_and_gradients_equal_those_of_peft(load, family):
    clf = adapted(load, family, "float64")
    ours, our_calls = logits_and_gradients(clf, fused(clf.model))
    plain, plain_calls = logits_and_gradients(clf, nullcontext())
    assert our_calls == 0 < plain_calls
    assert all(gradient.any() for gradient in plain[:3])
    torch.testing.assert_close(ours, plain, rtol=1e-5, atol=1e-6)


def test_a_half_precision_model_is_left_to_peft(load):
    clf = adapted(load, "llama", "bfloat16")
    assert logits_and_gradients(clf, fused(clf.model))[1] > 0
