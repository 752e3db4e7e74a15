"""Devices, precision and batching, shared by text and image classifiers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from attriflow.errors import AttriflowError, first_line, suggest

T = TypeVar("T")
R = TypeVar("R")
DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "bfloat16", "float16")}


def pick_device(device: str | torch.device | None) -> torch.device:
    if device in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise AttriflowError(f"The device '{device}' cannot be used ({first_line(error)}). Try 'cpu'.") from None


def pick_dtype(dtype: str | torch.dtype | None) -> torch.dtype:
    name = str(dtype or "float32").removeprefix("torch.")
    if name not in DTYPES:
        raise AttriflowError(f"Unknown dtype '{dtype}'. {suggest(name, DTYPES)}")
    return DTYPES[name]


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Switch off dropout and batch statistics, and put every module's mode back afterwards."""
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def hooked(handles: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


@contextmanager
def full_precision() -> Iterator[None]:
    """CUDA's default TF32 convolutions keep ten bits, too few for a decomposition that must add up."""
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, deterministic=True, allow_tf32=False):
        yield


def plan_batches(costs: Sequence[int], budget: int, batch_size: int | None = None) -> list[list[int]]:
    """Indices grouped by similar cost, so that each padded batch stays within the budget."""
    batches: list[list[int]] = []
    for index in sorted(range(len(costs)), key=lambda index: costs[index]):
        last = batches[-1] if batches else []
        padded = (len(last) + 1) * costs[index]
        # Starting another batch costs about as much as a tenth of a full one.
        fits = last and padded <= budget and len(last) * (costs[index] - costs[last[-1]]) <= budget / 10
        if last and (len(last) < batch_size if batch_size else fits):
            last.append(index)
        else:
            batches.append([index])
    return batches


def map_batches(run: Callable[[list[T]], Sequence[R]], items: Sequence[T], batches: list[list[int]]) -> list[R]:
    """`run` on each batch, with the results in the items' order. A batch that exhausts the GPU is halved."""
    results: dict[int, R] = {}
    waiting = batches[::-1]
    while waiting:
        batch = waiting.pop()
        try:
            results.update(zip(batch, run([items[index] for index in batch]), strict=True))
            continue
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise AttriflowError(
                    "The GPU runs out of memory on a single input. Use a shorter input, bfloat16 or a larger GPU."
                ) from None
        torch.cuda.empty_cache()  # Outside the handler, whose traceback holds the failed batch's tensors.
        waiting += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
    return [results[index] for index in range(len(items))]


def checked_logits(logits: Tensor) -> np.ndarray:
    if not torch.isfinite(logits).all():
        raise AttriflowError("The model's logits are not finite. Load it with dtype float32 or bfloat16.")
    return logits.detach().double().cpu().numpy()


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Keep transformers' load reports quiet, since we check the same things, and reword its errors."""
    from transformers.utils import logging as log

    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        remedy = "It needs a config.json and safetensors weights; pickled weights are not loaded"
        if "trust_remote_code" in str(error):
            remedy = "It ships its own code: read that, then set trust_remote_code"
        raise AttriflowError(f"Cannot load the model '{name}' ({first_line(error)}). {remedy}.") from None
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


class ComputeIn(torch.overrides.TorchFunctionMode):
    """Widens a model's tensors as they are used, which leaves the model itself alone."""

    def __init__(self, wide: torch.dtype, narrow: torch.dtype) -> None:
        self.wide, self.narrow = wide, narrow

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__
        if self.wide == self.narrow or name.endswith("_"):
            return func(*args, **(kwargs or {}))
        args, kwargs = torch.utils._pytree.tree_map(self._widen, (args, kwargs or {}))
        return self._widen(func(*args, **kwargs))

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_floating_point() and value.itemsize < self.wide.itemsize:
            return value.to(self.wide)
        return value
