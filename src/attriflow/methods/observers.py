"""Watching a model's attention and blocks, with no knowledge of its architecture."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

from attriflow.models.running.function_modes import Arguments, FunctionMode, Keywords, Operation
from attriflow.models.running.runtime import hooked, unwrapped


class Observer(FunctionMode, ABC):
    """A context in which every call of a torch function goes through `observe`, even within multi-head attention."""

    def intercept(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        if func.__name__ == "multi_head_attention_forward":
            with self:
                return unwrapped(cast(FunctionType, func))(*args, **kwargs)
        return self.observe(func, args, kwargs)

    @abstractmethod
    def observe(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        """Run one call of a torch function, note what is of interest, and return the call's result."""


class AttentionObserver(Observer):
    """Collects in `weights` the attention weights of each attention layer that runs, whether it is fused or not."""

    def __init__(self) -> None:
        self.weights: list[Tensor] = []

    def observe(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        if func is functional.scaled_dot_product_attention:
            return cast(Operation, self._attend)(*args, **kwargs)
        result = func(*args, **kwargs)
        if func.__name__ == "softmax" and result.ndim >= 3:
            self.weights.append(result)
        return result

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, *args: object, **kwargs: object) -> Tensor:
        weights = cast(Operation, attention_weights)(query, key, *args, **kwargs)
        self.weights.append(weights)
        return weights @ _for_each_head(value, query)


def attention_weights(
    query: Tensor,
    key: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute the attention weights that torch's `scaled_dot_product_attention` uses, but does not return."""
    logits = query @ _for_each_head(key, query).mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril()
    if attn_mask is not None:
        logits = logits.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype == torch.bool else logits + attn_mask
    return logits.softmax(-1)


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Repeat keys or values that several heads share, so that each of the query's heads has a copy."""
    heads, shared_heads = query.shape[-3], shared.shape[-3]
    if shared_heads == heads:
        return shared
    return shared.repeat_interleave(heads // shared_heads, -3)


@contextmanager
def watching_blocks(model: torch.nn.Module, token_count: int) -> Iterator[list[Tensor]]:
    """Yield a list that collects the hidden states of a forward pass: each block's input, then the last block's output.

    A block is an outermost member of a `ModuleList`. The list is complete only when the context has ended.
    """
    states: list[Tensor] = []
    outputs: list[Tensor] = []
    depth = 0

    def keep(into: list[Tensor], value: object) -> None:
        state = value[0] if isinstance(value, tuple | list) and value else value
        is_hidden_state = isinstance(state, Tensor) and state.shape[:-1] == (1, token_count) and state.requires_grad
        if depth == 0 and is_hidden_state:
            into.append(cast(Tensor, state))

    def enter(module: torch.nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        nonlocal depth
        keep(states, (*args, *kwargs.values()))
        depth += 1

    def leave(module: torch.nn.Module, args: object, output: object) -> None:
        nonlocal depth
        depth -= 1
        keep(outputs, output)

    module_lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    members = {member for module_list in module_lists for member in module_list}
    handles = [member.register_forward_pre_hook(enter, with_kwargs=True) for member in members]
    with hooked(handles + [member.register_forward_hook(leave) for member in members]):
        yield states
    states += outputs[-1:]
