"""Fine-tuning a text classifier with LoRA, with adapter layers that train faster than PEFT's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from attriflow.data.text.parts import Input
from attriflow.errors import AttriflowError, suggest
from attriflow.models.config import Finetune
from attriflow.models.running.precision import HALF_PRECISIONS, without_autocast
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.training.loop import Progress, train
from attriflow.models.training.text_loss import label_loss
from attriflow.seeding import derive_seed, seeded_globals


def add_lora(clf: TextClassifier, settings: Finetune, seed: int) -> None:
    """Add a new LoRA adapter to the linear layers of `clf`.

    A classification head, and the pooler that feeds it, get no adapter: all their weights are made trainable.
    """
    model = clf.model
    heads = [name for name, child in model.named_children() if child is not model.base_model and [*child.parameters()]]
    if getattr(model.base_model, "pooler", None) is not None:
        heads.append("pooler")
    layers = {
        f"{model.base_model_prefix}.{name}": module
        for name, module in model.base_model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and not name.startswith("pooler")
    }
    if settings.target_modules:
        layers = {name: layers[name] for name in _layers_ending_in(list(layers), settings.target_modules)}
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.values()),
        task_type="CAUSAL_LM" if clf.label_ids else "SEQ_CLS",
        modules_to_save=None if clf.label_ids else heads,
    )
    with seeded_globals(derive_seed(seed, "lora")):
        clf.model = get_peft_model(model, config)
    # PEFT widens the adapters of a half-precision model, but not the layers that it trains whole.
    for parameter in clf.model.parameters():
        if parameter.requires_grad and parameter.dtype in HALF_PRECISIONS:
            parameter.data = parameter.data.float()


def _layers_ending_in(layers: list[str], endings: list[str]) -> list[str]:
    """The layer names that have one of these endings. An ending that matches no layer is an error.

    PEFT passes over such an ending, which would hide a misspelling.
    """
    for ending in endings:
        if not any(f".{name}".endswith(f".{ending}") for name in layers):
            known = {name.rpartition(".")[2] for name in layers}
            raise AttriflowError(
                f"'target_modules' names '{ending}', which is no linear layer. {suggest(ending, known)}"
            )
    return [name for name in layers if f".{name}".endswith(tuple(f".{ending}" for ending in endings))]


def finetune(
    clf: TextClassifier,
    texts: Sequence[Input],
    labels: Sequence[int],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Add a LoRA adapter to `clf`, train it, and return the loss of each update."""
    with label_loss(clf, texts, labels, settings) as (loss, lengths):
        add_lora(clf, settings, seed)
        with fused(clf.model), without_autocast(clf.model, clf.dtype):
            return train(clf.model, loss, lengths, settings, seed, checkpoint, progress)


class _Context(Protocol):
    """The attributes of autograd's `ctx`, which carries values from the forward pass to the backward pass."""

    scale: float
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _AdaptedLinear(torch.autograd.Function):
    """A linear layer with its LoRA update, in one step: x Wᵀ + b + scale · x Aᵀ Bᵀ for rows x, with W and b frozen."""

    @staticmethod
    def forward(
        ctx: _Context, x: Tensor, a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None, scale: float
    ) -> Tensor:
        low_rank = (x @ a.T).mul_(scale)
        ctx.save_for_backward(x, low_rank, a, b, weight)
        ctx.scale = scale
        return functional.linear(x, weight, bias).addmm_(low_rank, b.T)

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, low_rank, a, b, weight = ctx.saved_tensors
        low_rank_gradient = (gradient @ b).mul_(ctx.scale)
        x_gradient = (gradient @ weight).addmm_(low_rank_gradient, a) if ctx.needs_input_grad[0] else None
        return x_gradient, low_rank_gradient.T @ x, gradient.T @ low_rank, None, None, None


def _fused_forward(layer: LoraLinear, x: Tensor) -> Tensor:
    base = layer.base_layer
    (name,) = layer.active_adapters
    weight = base.weight.T if isinstance(base, Conv1D) else base.weight
    adapter = layer.lora_A[name].weight, layer.lora_B[name].weight
    rows = _AdaptedLinear.apply(x.reshape(-1, x.shape[-1]), *adapter, weight, base.bias, layer.scaling[name])
    return rows.view(*x.shape[:-1], -1)


def _can_fuse(layer: LoraLinear) -> bool:
    """Whether this is an ordinary LoRA layer, with no dropout and with one dtype throughout.

    A subclass may compute something else, and PEFT keeps the adapter of a half-precision model in float32.
    """
    return (
        type(layer) is LoraLinear
        and all(type(dropout) is torch.nn.Identity for dropout in layer.lora_dropout.values())
        and type(layer.base_layer) in (torch.nn.Linear, Conv1D)
        and len({parameter.dtype for parameter in layer.parameters()}) == 1
    )


@contextmanager
def fused(model: torch.nn.Module) -> Iterator[None]:
    """Within the block, let the model's LoRA layers add their update in place, which trains faster.

    PEFT writes the update, scales it and adds it, each at the output's full size, and autograd repeats that backwards.
    This is only for the adapters of `add_lora`, which have no bias. Layers with dropout stay as they are.
    """
    layers = [module for module in model.modules() if _can_fuse(module)]
    for layer in layers:
        layer.forward = partial(_fused_forward, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
