"""Gradient rules for fused attention and gated delta attention.

Eager attention needs none of its own: its matrix products and its softmax each have a rule.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import cast

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from attriflow.methods.onepass.call import Call, rule
from attriflow.methods.onepass.rules_elementwise import tempered
from attriflow.methods.onepass.trace import (
    CustomGradient,
    Role,
    cells_of,
    is_signal,
    map_tensors,
    mark,
    note_of,
    role_of,
    tensors_in,
)
from attriflow.models.running.function_modes import Arguments, FunctionMode, Keywords, Operation
from attriflow.models.running.runtime import replaced

_QUERIES_PER_BLOCK = 128
"""How many queries' attention weights are computed at a time: few enough to stay in a CPU's cache."""
DELTA_FUNCTION = "torch_chunk_gated_delta_rule"
"""The name of transformers' function for gated delta attention. Each model file that uses it has its own copy.

A copy under another name is not treated as one operation, and the rules for its single steps apply.
"""


@rule("scaled_dot_product_attention", multiplies=True)
def attention(call: Call) -> Tensor:
    """Attention's result A V, with A = softmax(Q Kᵀ) held fixed, so that the values get Aᵀ g (OMENN).

    Under `follows_attention`, as in AttnLRP, the true gradients of Q, K and V are scaled by 1/4, 1/4 and 1/2. Those are
    AttnLRP's rules for the two products and the softmax (propositions 3.3 and 3.1), in one call.
    """
    query, key, value = (call.tensor(index, name) for index, name in enumerate(("query", "key", "value")))
    cells = call.merged_cells(query, [-1]) if note_of(query) else call.merged_cells(value, [-2, -1])
    if call.trace.rules.follows_attention:
        without_rule = [tensor for tensor in (query, key) if role_of(tensor) == Role.NO_RULE]
        if without_rule:
            return call.frozen_like(without_rule[0], cells)
    if not is_signal(value):
        return call.frozen(Role.NO_RULE, cells, "attention over values that are not affine in the input")
    other_args, options = map_tensors(Tensor.detach, (call.args[3:], dict(call.kwargs)))
    options = {name: option for name, option in options.items() if name not in ("query", "key", "value")}
    if not call.trace.rules.follows_attention or not (is_signal(query) or is_signal(key)):
        query, key = query.detach(), key.detach()
        mask = call.optional_tensor(3, "attn_mask")
        if not _suits_values_gradient(query, key, value):
            return mark(call.func(query, key, value, *other_args, **options), cells)
        scale = cast(float | None, call.get(6, "scale"))
        pullback = partial(values_gradient, is_causal=call.option(5, "is_causal", False), scale=scale)
        saved = (query, key) if mask is None else (query, key, mask.detach())
        return mark(
            CustomGradient.apply(
                value, call.func(query, key, value.detach(), *other_args, **options), pullback, *saved
            ),
            cells,
        )
    # Each product of two signals gives half to either: weights times values, and before that queries times keys.
    share = 1 / 4 if is_signal(query) and is_signal(key) else 1 / 2
    parts = (
        _with_scaled_gradient(query, share),
        _with_scaled_gradient(key, share),
        _with_scaled_gradient(value, 1 / 2),
    )
    if call.trace.rules.softmax_temperature != 1:
        return mark(_tempered_attention(call, *parts), cells)
    return mark(call.func(*parts, *other_args, **options), cells)


def _tempered_attention(call: Call, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attention as in GIM: V's gradient uses the true weights, and those of Q and K a softmax at a higher temperature.

    Two fused calls give both, so no matrix of tokens by tokens is kept.
    """
    temperature, mask = call.trace.rules.softmax_temperature, call.optional_tensor(3, "attn_mask")
    options = {name: option for name, option in call.kwargs.items() if name in ("scale", "enable_gqa")}
    attend = partial(call.func, is_causal=call.get(5, "is_causal", False), **options)
    mask = None if mask is None else mask.detach()
    softer_mask = mask / temperature if mask is not None and mask.is_floating_point() else mask
    softer = attend(query / temperature, key, value.detach(), softer_mask)
    return attend(query.detach(), key.detach(), value, mask) + tempered(softer, torch.zeros_like(softer), temperature)


def _with_scaled_gradient(tensor: Tensor, share: float) -> Tensor:
    """The tensor, with its gradient multiplied by `share`. A constant, or a tensor that is held fixed, is detached."""
    if not is_signal(tensor):
        return tensor.detach()
    return CustomGradient.apply(tensor, tensor.detach(), lambda gradient: gradient * share)


def _suits_values_gradient(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether `values_gradient` can be used: in the usual layout (rows, heads, tokens, width), on a CPU.

    On a GPU, and in half precision, torch's fused kernel is kept.
    """
    is_usual = query.ndim == key.ndim == value.ndim == 4 and key.shape[:3] == value.shape[:3]
    is_usual = is_usual and len(query) == len(key) and query.shape[1] % key.shape[1] == 0
    return is_usual and query.device.type == "cpu" and query.itemsize >= 4


def values_gradient(
    gradient: Tensor, query: Tensor, key: Tensor, mask: Tensor | None = None, *, is_causal: bool, scale: float | None
) -> Tensor:
    """The gradient Aᵀ g of attention's values, with the weights A = softmax(scale Q Kᵀ + mask) held fixed.

    torch's fused kernel always computes the gradients of queries and keys too, which is three of its five products.
    Here A is computed again for a block of queries at a time. Heads that share their values are stacked.
    """
    rows, heads, queries, width = query.shape
    key_heads, keys = key.shape[1:3]
    total = gradient.new_zeros(rows, key_heads, keys, gradient.shape[-1])
    for start in range(0, queries, _QUERIES_PER_BLOCK):
        block = slice(start, min(start + _QUERIES_PER_BLOCK, queries))
        offsets = _mask_offsets(mask, is_causal, block, (queries, keys), query)
        visible_keys = keys if offsets is None else offsets.shape[-1]
        if not visible_keys:
            continue
        scaled = query[:, :, block] * (width**-0.5 if scale is None else scale)
        logits = scaled.reshape(rows, key_heads, -1, width) @ key[:, :, :visible_keys].mT
        incoming = gradient[:, :, block]
        if offsets is not None:
            # torch gives zeros to a query that sees no key.
            if (is_blind := offsets.isneginf().all(-1, keepdim=True)).any():
                offsets, incoming = offsets.masked_fill(is_blind, 0), incoming.masked_fill(is_blind, 0)
            logits.view(rows, heads, -1, visible_keys).add_(offsets)
        total[:, :, :visible_keys] += logits.softmax(-1).mT @ incoming.reshape(rows, key_heads, -1, incoming.shape[-1])
    return total


def _mask_offsets(
    mask: Tensor | None, is_causal: bool, block: slice, size: tuple[int, int], like: Tensor
) -> Tensor | None:
    """What the masks add to the attention logits of a block of queries, or None if there is no mask.

    The columns end at the last key that any of these queries may attend to.
    """
    if mask is None and not is_causal:
        return None
    offsets = like.new_zeros(block.stop - block.start, size[1])
    if is_causal:
        offsets = offsets.fill_(-torch.inf).triu_(block.start + 1)
    if mask is not None:
        part = mask.expand(*mask.shape[:-2], *size)[..., block, :]
        offsets = torch.where(part, offsets, -torch.inf) if part.dtype == torch.bool else offsets + part
    seen = (~offsets.isneginf()).flatten(0, -2).any(0).nonzero()
    return offsets[..., : int(seen.max()) + 1 if len(seen) else 0]


@contextmanager
def delta_attention_as_one_operation() -> Iterator[None]:
    """Within this context, the engine sees gated delta attention (Qwen3-Next, Qwen3.5) as a single operation.

    transformers computes it in chunks of tokens, with other products inside a chunk than between chunks. Under our
    rules for single products, a token's score would depend on where the chunks happen to end.
    """
    with ExitStack() as stack:
        for name in [name for name in list(sys.modules) if ".modeling_" in name]:
            if function := getattr(sys.modules[name], "__dict__", {}).get(DELTA_FUNCTION):
                stack.enter_context(replaced(sys.modules[name], DELTA_FUNCTION, partial(delta_attention, function)))
        yield


@wrap_torch_function(lambda function, *args, **kwargs: tensors_in((args, kwargs)))
def delta_attention(function: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Call transformers' delta attention `function` as one torch operation, which the engine intercepts."""
    return function(*args, **kwargs)


@rule("delta_attention", multiplies=True)
def linear_in_values(call: Call) -> Tensor | tuple[Tensor, ...]:
    """Gated delta attention, with all but the values held fixed.

    It computes o_t = S_tᵀ q_t, with S_t = exp(g_t) (I - β_t k_t k_tᵀ) S_(t-1) + β_t k_t v_tᵀ. The rule carries OMENN's
    rule for attention over. It is our own choice, also under AttnLRP, which has none for this.
    """
    value = call.tensor(3, "value")
    if not is_signal(value) or call.get(7, "initial_state") is not None:
        return call.frozen(Role.NO_RULE, cause="delta attention from a cached state, or without affine values")
    detached = call.mapped(lambda tensor: tensor if tensor is value else tensor.detach())
    function, *args = detached.args
    with _StayInFloat64() if value.dtype == torch.float64 else nullcontext():
        result = cast(Operation, function)(*args, **detached.kwargs)
    output, *state = tensors_in(result)
    mark(output, cells_of(value))
    for tensor in state:
        mark(tensor, None)
    return result


class _StayInFloat64(FunctionMode):
    """Turns casts to float32 into casts to float64.

    Delta attention casts to float32, and that rounding would fail the check that a float64 decomposition is exact.
    """

    def intercept(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        return func(*(torch.float64 if arg is torch.float32 else arg for arg in args), **kwargs)
