"""Running and training a model whose weights are in half precision, or in several precisions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import MethodType

import torch
from torch import Tensor, nn

from attriflow.models.running.fast_layers import is_fast
from attriflow.models.running.runtime import replaced

HALF_PRECISIONS = (torch.float16, torch.bfloat16)


@contextmanager
def without_autocast(model: nn.Module, input_dtype: torch.dtype) -> Iterator[None]:
    """Within the block, let a model that was trained in mixed precision run with no autocast.

    Such a model may still switch autocast on by itself, and may hold float32 layers, such as a head, among
    half-precision ones. `input_dtype` is the dtype of the model's first layer.
    """
    with ExitStack() as stack:
        for module in model.modules():
            if "_original_forward" in vars(module):
                stack.enter_context(replaced(module, "forward", _forward_before_accelerate(module)))
        if input_dtype in HALF_PRECISIONS:
            stack.enter_context(casting_for_wide_layers(model))
        else:
            stack.enter_context(in_float32(model.parameters()))
        yield


def _forward_before_accelerate(module: nn.Module) -> Callable[..., object]:
    """The module's `forward` without the autocast that a mixed-precision Trainer wrapped it in, once or more."""
    if hasattr(module, "_hf_hook"):  # The class's own forward would not move inputs between a model's devices.
        return vars(module)["_original_forward"]
    return MethodType(type(module).forward, module)


@contextmanager
def in_float32(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Within the block, hold those of the `tensors` that are in half precision in float32.

    Afterwards they return to their dtypes, which rounds any change that was made to them.
    """
    stored_dtypes = [(tensor, tensor.dtype) for tensor in tensors if tensor.dtype in HALF_PRECISIONS]
    try:
        for tensor, _ in stored_dtypes:
            tensor.data = tensor.data.float()
        yield
    finally:
        for tensor, dtype in stored_dtypes:
            tensor.data = tensor.data.to(dtype)


@contextmanager
def casting_for_wide_layers(model: nn.Module) -> Iterator[None]:
    """Within the block, let each layer with float32 weights take a half-precision input. It computes in float32, and
    casts its output back to the input's dtype. Our own linear layers do so anyway."""
    with ExitStack() as stack:
        for layer in model.modules():
            weight = layer._parameters.get("weight")
            if weight is not None and weight.dtype == torch.float32 and not is_fast(layer):
                stack.enter_context(replaced(layer, "forward", partial(_forward_in_float32, layer.forward)))
        yield


def _forward_in_float32(forward: Callable[..., Tensor], *inputs: object, **options: object) -> Tensor:
    first = inputs[0] if len(inputs) == 1 else None
    if not isinstance(first, Tensor) or first.dtype not in HALF_PRECISIONS:
        return forward(*inputs, **options)
    return forward(first.float(), **options).to(first.dtype)
