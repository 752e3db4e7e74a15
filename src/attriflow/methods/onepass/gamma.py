"""The gamma rule of LRP on convolutions and linear layers, as Zennit defines it, but for gradient times input.

Attention's own projections keep their plain gradient. In the ViT that AttnLRP's authors use, they do not run as
modules, so Zennit passes them by. We find them as attention's neighbours in autograd's graph, so that the same weights
give the same map in any library.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from attriflow.methods.onepass.call import MULTIPLIES, Call
from attriflow.methods.onepass.graph import nearest
from attriflow.methods.onepass.rule_sets import Gammas
from attriflow.methods.onepass.trace import CustomGradient, cells_of, is_signal, mark, note_of, role_of
from attriflow.models.running.function_modes import Operation
from attriflow.models.running.linear import linear, whole_weight

_STABILISER = 1e-6
"""What is added to the size of each denominator, so that none is zero. The value is Zennit's default."""


@dataclass(eq=False)
class _GammaPullback:
    """The backward function of a layer y = W x + b under LRP's gamma rule, or the plain one if `gamma` is None."""

    apply: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    gamma: float | None
    is_linear: bool

    def __call__(self, gradient: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """The gradient of x, if each term z = w x that has y's sign counts 1 + gamma times.

        So each term becomes z + gamma (z + sign(y) |z|) / 2. The incoming gradient is scaled by |y| over the size of
        the sum of these terms, so that the layer passes on as much relevance as it receives.
        """
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            y = self.apply(x, weight, bias)
            if self.gamma is None:
                return torch.autograd.grad(y, x, gradient)[0]
            sign = y.detach().sign()
            sizes = self.apply(x.abs(), weight.abs(), None if bias is None else bias.abs())
            favoured = y + self.gamma * (y + sign * sizes) / 2
        share = y.detach().abs() / (favoured.detach().abs() + _STABILISER)
        return torch.autograd.grad(favoured, x, gradient * share)[0]


class _AttentionMarker:
    """A backward function that passes the gradient unchanged. It only marks attention's result in autograd's graph."""

    def __call__(self, gradient: Tensor) -> Tensor:
        return gradient


def with_gamma(call: Call, result: Tensor, gammas: Gammas) -> Tensor:
    """The result of a call, with the gamma rule as its gradient if the call is a linear layer or a 2D convolution.

    If the call is attention, its result is marked, so that the projections around it keep their plain gradient.
    """
    if not is_signal(result):
        return result
    if call.name in ("linear", "conv2d"):
        weight, bias = call.tensor(1, "weight"), call.optional_tensor(2, "bias")
        if call.func is linear:  # The rule goes by the sign of each whole weight, so an adapter is merged first.
            weight = cast(Operation, whole_weight)(weight, **call.kwargs)
        parameters = [weight] if bias is None else [weight, bias]
        with_rule = CustomGradient.apply(
            call.input, result.detach(), _gamma_pullback(call, gammas), call.input.detach(), *parameters
        )
    elif (values := _attended_values(call)) is not None:
        projection = _preceding_pullback(values)
        if isinstance(projection, _GammaPullback) and projection.is_linear:
            projection.gamma = None
        with_rule = CustomGradient.apply(result, result.detach(), _AttentionMarker())
    else:
        return result
    return mark(with_rule, cells_of(result), role_of(result))


def _gamma_pullback(call: Call, gammas: Gammas) -> _GammaPullback:
    # The backward pass must not keep the call, whose arguments would keep the graph alive.
    function, layout = call.func, call.args[3:]
    options = {name: value for name, value in call.kwargs.items() if name not in ("input", "weight", "bias")}
    if function is linear:
        options = {}  # They are part of the weight by now.

    def apply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return function(x, weight, bias, *layout, **options)

    if call.name == "conv2d":
        return _GammaPullback(apply, gammas.convolution, is_linear=False)
    follows_attention = isinstance(_preceding_pullback(call.input), _AttentionMarker)
    return _GammaPullback(apply, None if follows_attention else gammas.linear, is_linear=True)


def _attended_values(call: Call) -> Tensor | None:
    """Return attention's values V if this call multiplies them by the attention weights, and otherwise None.

    The call may be the fused kernel, or a product with a softmax's result.
    """
    if call.name == "scaled_dot_product_attention":
        return call.tensor(2, "value")
    has_softmax = any(note.cause == "softmax" for note in map(note_of, call.dependent) if note)
    return next(filter(is_signal, call.dependent)) if has_softmax and call.name in MULTIPLIES else None


def _preceding_pullback(signal: Tensor) -> _GammaPullback | _AttentionMarker | None:
    """The backward function of the nearest linear layer, convolution or attention that `signal` was computed from.

    The result is None unless autograd's graph has exactly one such nearest node.
    """
    nodes = nearest(signal, lambda node: isinstance(getattr(node, "pullback", None), _GammaPullback | _AttentionMarker))
    return getattr(nodes[0], "pullback", None) if len(nodes) == 1 else None
