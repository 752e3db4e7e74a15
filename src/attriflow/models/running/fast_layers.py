"""Faster `forward` methods for a model's linear layers, LoRA adapters and GELUs, which are put in place for a while.

They give the same results, apart from rounding.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from attriflow.models.running.linear import linear

if TYPE_CHECKING:
    from peft.tuners.lora import Linear as LoraLinear

_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


@dataclass
class _Block:
    """One `with fast_layers(...)` block. A copy of the model that is made within it belongs to the same block."""

    is_open: bool = True

    def __deepcopy__(self, memo: object) -> "_Block":
        return self


@dataclass(eq=False)
class _Forward:
    """A layer's replaced `forward`. If it outlives its block, in a copy or after a Ctrl-C, it runs the class's own."""

    block: _Block
    function: Callable[..., Tensor]
    layer: nn.Module = field(repr=False)

    def __call__(self, *args: object, **kwargs: object) -> Tensor:
        function = self.function if self.block.is_open else type(self.layer).forward
        return function(self.layer, *args, **kwargs)


@contextmanager
def fast_layers(model: nn.Module) -> Iterator[None]:
    """Within the block, the model's linear layers and their LoRA adapters compute with our `linear`, and a GELU that
    is written out in eight steps takes fewer.

    No weight is changed or copied, and no other model is affected. A subclass, or a layer whose `forward` someone has
    replaced, may compute something else, and stays as it is.
    """
    forwards, block = _forwards_by_class(), _Block()
    layers = [module for module in model.modules() if type(module) in forwards and _runs_as_its_class(module)]
    try:
        for layer in layers:
            vars(layer)["forward"] = _Forward(block, forwards[type(layer)], layer)
        yield
    finally:
        block.is_open = False
        for layer in layers:
            vars(layer).pop("forward", None)


def _runs_as_its_class(layer: nn.Module) -> bool:
    forward = vars(layer).get("forward")
    return forward is None or (isinstance(forward, _Forward) and not forward.block.is_open)


def _forwards_by_class() -> dict[type, Callable[..., Tensor]]:
    forwards: dict[type, Callable[..., Tensor]] = {nn.Linear: _plain_forward}
    # A library that nobody has imported has no layer in the model, and importing it would take seconds.
    if transformers_layers := sys.modules.get("transformers.pytorch_utils"):
        forwards[transformers_layers.Conv1D] = _plain_forward
    if activations := sys.modules.get("transformers.activations"):
        forwards[activations.NewGELUActivation] = _gelu_forward
    if peft_layers := sys.modules.get("peft.tuners.lora.layer"):
        forwards[peft_layers.Linear] = _adapted_forward
    return forwards


def _plain_forward(layer: nn.Linear, input: Tensor) -> Tensor:
    """Run a `Linear`, or a `Conv1D`, which has the same attributes but a transposed weight."""
    return linear(input, layer.weight, layer.bias, is_transposed=not isinstance(layer, nn.Linear))


def _gelu_forward(layer: nn.Module, input: Tensor) -> Tensor:
    """GPT-2's GELU, x (1 + tanh u) / 2. transformers' eight operations can take as long as the matrix products."""
    if input.dtype.itemsize < 4:  # In half precision, any other way would round so differently that the logits show it.
        return type(layer).forward(layer, input)
    if torch.is_grad_enabled() or input.requires_grad or not input.is_cpu:
        return functional.gelu(input, approximate="tanh")
    # It also equals x sigmoid(2u), and on a CPU the sigmoid takes a fifth of the time of tanh.
    twice_u = (input * input).mul_(0.044715 * _GELU_SLOPE).add_(_GELU_SLOPE).mul_(input)
    return twice_u.sigmoid_().mul_(input)


def _adapted_forward(layer: "LoraLinear", x: Tensor, *args: object, **kwargs: object) -> Tensor:
    """Run a LoRA layer as one operation, or leave it to PEFT if it is not an ordinary one."""
    # A plug-in may switch adapters or add hooks at any time, so this is decided anew for each call.
    names = layer.active_adapters
    if len(names) == 1 and names[0] in layer.lora_A and not (args or kwargs or layer.merged or layer.disable_adapters):
        name = names[0]
        base, down, up, dropout = layer.base_layer, layer.lora_A[name], layer.lora_B[name], layer.lora_dropout[name]
        drops = dropout.training and not isinstance(dropout, nn.Identity)
        is_ordinary = name not in layer.lora_variant and not drops and all(map(_may_be_skipped, (base, down, up)))
        # In float16, small updates and their gradients would vanish. PEFT computes them in float32.
        if is_ordinary and up.bias is None and x.dtype != torch.float16:
            return linear(
                x,
                base.weight,
                base.bias,
                is_transposed=not isinstance(base, nn.Linear),
                down=down.weight,
                up=up.weight,
                scale=layer.scaling[name],
            )
    return type(layer).forward(layer, x, *args, **kwargs)


def is_fast(layer: nn.Module) -> bool:
    """Whether this is a plain linear layer that computes with `linear` at the moment."""
    forward = vars(layer).get("forward")
    return isinstance(forward, _Forward) and forward.block.is_open and forward.function is _plain_forward


def _may_be_skipped(layer: nn.Module) -> bool:
    """Whether calling this layer would do nothing but `linear`, so that its weights may be used without a call."""
    is_hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return not is_hooked and not nn.modules.module._has_any_global_hook() and is_fast(layer)
