"""One linear layer for training, explaining and scoring. `fast_layers.py` makes a model use it.

It computes what torch's `Linear`, GPT-2's `Conv1D` and PEFT's LoRA layer do, and is faster in three ways. It takes the
kernel that suits the processor. It adds a LoRA update in place, where PEFT writes, scales and adds it at the output's
full size. And it computes in float32 with half-precision weights, without a wide copy of them.
"""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.overrides import handle_torch_function, has_torch_function_variadic

from attriflow.models.running.function_modes import is_next_mode_ours
from attriflow.models.running.products import add_product, product, takes_onednn

_PLAIN_TENSORS = (Tensor, nn.Parameter)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    is_transposed: bool = False,
    down: Tensor | None = None,
    up: Tensor | None = None,
    scale: float = 1.0,
) -> Tensor:
    """x Wᵀ + b + scale · x Aᵀ Bᵀ, where A (`down`) and B (`up`) are the matrices of a LoRA adapter, if there is one.

    It computes in the wider of the precisions of x and W, and returns that of x. `is_transposed` says that `weight`
    holds Wᵀ. Our `FunctionMode`s see this function as one operation, with the same name as torch's own. Any other
    mode sees torch's own operations.
    """
    is_intercepted = has_torch_function_variadic(x)
    if is_intercepted and is_next_mode_ours():
        return handle_torch_function(
            linear, (x,), x, weight, bias, is_transposed=is_transposed, down=down, up=up, scale=scale
        )
    weight = weight.T if is_transposed else weight
    if weight.itemsize > x.itemsize and not torch.is_autocast_enabled(x.device.type):
        # Such as a float32 head on a half-precision model.
        return linear(x.to(weight.dtype), weight, bias, down=down, up=up, scale=scale).to(x.dtype)
    is_faster = down is not None or weight.dtype != x.dtype or takes_onednn(x, weight)
    if is_faster and not is_intercepted and not _needs_torchs_own(x, weight):
        compute = FusedLinear.apply if torch.is_grad_enabled() else _fused
        return compute(x, weight, bias, down, up, scale)
    result = functional.linear(x, weight.to(x.dtype), bias if bias is None else bias.to(x.dtype))
    return result if down is None or up is None else result + scale * (x @ down.to(x.dtype).T @ up.to(x.dtype).T)


def whole_weight(
    weight: Tensor, is_transposed: bool = False, down: Tensor | None = None, up: Tensor | None = None, scale: float = 1
) -> Tensor:
    """The matrix W + scale · B A, shaped (outputs, inputs), that `linear` applies when it is given these arguments."""
    weight = weight.T if is_transposed else weight
    return weight if down is None or up is None else weight + scale * (up @ down)


def _needs_torchs_own(x: Tensor, weight: Tensor) -> bool:
    """Whether something is at work that knows only torch's own operations: autocast, `torch.func`, forward-mode
    differentiation, a compiler, or a special kind of tensor."""
    is_plain = type(weight) in _PLAIN_TENSORS and weight.ndim == 2 and x.layout == weight.layout == torch.strided
    if not is_plain or x.is_nested or torch.is_autocast_enabled(x.device.type) or torch.compiler.is_compiling():
        return True
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0 or torch.jit.is_tracing()


def _fused(
    x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor | None, up: Tensor | None, scale: float
) -> Tensor:
    result = product(x, weight, bias).contiguous()
    if down is not None and up is not None:
        add_product(result, product(x, down).mul_(scale), up)
    return result


class _Context(Protocol):
    """The attributes of autograd's `ctx`, which carries values from the forward pass to the backward pass."""

    scale: float
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


class FusedLinear(torch.autograd.Function):
    """`linear` as one node of autograd's graph. Its backward pass can be differentiated too."""

    @staticmethod
    def forward(
        ctx: _Context,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor | None,
        up: Tensor | None,
        scale: float,
    ) -> Tensor:
        is_training = any(ctx.needs_input_grad[1:])  # Only the weights' gradients need x.
        ctx.save_for_backward(x if is_training else None, weight, down, up)
        ctx.scale = scale
        return _fused(x, weight, bias, down, up, scale).detach()  # Autograd would forbid changing a view in place.

    @staticmethod
    def backward(ctx: _Context, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up = ctx.saved_tensors
        needs_x, needs_weight, needs_bias, needs_down, needs_up, _ = ctx.needs_input_grad
        gradient = gradient.contiguous()  # It enters up to three products, each of which would copy it.
        x_gradient = linear(gradient, weight.T) if needs_x else None
        down_gradient = up_gradient = None
        if down is not None:
            down, up = down.to(gradient.dtype), up.to(gradient.dtype)
            low_rank_gradient = linear(gradient, up.T) * ctx.scale
            if x_gradient is not None and torch.is_grad_enabled():  # Someone wants second derivatives.
                x_gradient = x_gradient + low_rank_gradient @ down
            elif x_gradient is not None:
                x_gradient = x_gradient.contiguous()
                add_product(x_gradient, low_rank_gradient, down.T)
            down_gradient = _summed_outer_product(low_rank_gradient, x) if needs_down else None
            up_gradient = _summed_outer_product(linear(x, down) * ctx.scale, gradient).T if needs_up else None
        weight_gradient = _summed_outer_product(gradient, x) if needs_weight else None
        bias_gradient = gradient.reshape(-1, len(weight)).sum(0) if needs_bias else None
        return x_gradient, weight_gradient, bias_gradient, down_gradient, up_gradient, None


def _summed_outer_product(left: Tensor, right: Tensor) -> Tensor:
    """The sum of l rᵀ over the rows l of `left` (..., m) and r of `right` (..., n), shaped (m, n)."""
    return linear(left.reshape(-1, left.shape[-1]).T, right.reshape(-1, right.shape[-1]).T)
