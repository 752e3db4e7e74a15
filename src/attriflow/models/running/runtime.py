"""Tools for running a torch model: temporary modes, attributes, hooks and precision, for texts and images alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from inspect import signature
from types import FunctionType
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch.utils.hooks import RemovableHandle

from attriflow.errors import AttriflowError, NotFiniteError, suggest
from attriflow.models.running.fast_layers import fast_layers
from attriflow.models.running.function_modes import Arguments, FunctionMode, Keywords, Operation
from attriflow.models.running.linear import linear

DTYPES = {name: getattr(torch, name) for name in ("float32", "float64", "bfloat16", "float16")}


def pick_dtype(dtype: str | torch.dtype | None) -> torch.dtype:
    """The torch dtype for a user's choice, such as "bfloat16". None gives float32."""
    name = str(dtype or "float32").removeprefix("torch.")
    if name not in DTYPES:
        raise AttriflowError(f"Unknown dtype '{dtype}'. {suggest(name, DTYPES)}")
    return DTYPES[name]


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Within the block, hide transformers' warnings and progress bars. attriflow checks the same things itself."""
    from transformers.utils import logging as log

    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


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
def ready_to_explain(model: torch.nn.Module) -> Iterator[None]:
    """Within the block, hold the model as explaining needs it: frozen, in evaluation mode, in full precision and with
    our faster layers.

    This overrides whatever the caller has set up, such as inference mode, and restores it afterwards.
    """
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with ExitStack() as stack:
        stack.enter_context(evaluating(model))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(full_precision())
        stack.enter_context(fast_layers(model))
        for parameter in trainable:
            parameter.requires_grad_(False)
            stack.callback(parameter.requires_grad_, True)
        yield


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Within the block, set the attribute `name` of `owner` to `value`."""
    is_instance_attribute = name in vars(owner)
    before = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_instance_attribute or not callable(before):
            setattr(owner, name, before)
        else:
            delattr(owner, name)  # The class's method shows again.


@contextmanager
def hooked(handles: Sequence[RemovableHandle]) -> Iterator[None]:
    """Remove these registered hooks when the block ends."""
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def later_hooks_last(module: torch.nn.Module) -> Callable[[], AbstractContextManager[None]]:
    """Return a function whose context runs the forward hooks that `module` gets after this call last of all.

    They then also follow a hook that is added within the context, such as ours that swaps in other embeddings.
    """
    present = set(module._forward_hooks)

    def context() -> AbstractContextManager[None]:
        later = [key for key in module._forward_hooks if key not in present]

        def reorder(*_: object) -> None:
            for key in later:
                module._forward_hooks[key] = module._forward_hooks.pop(key)

        return hooked([module.register_forward_pre_hook(reorder)] if later else [])

    return context


def has_foreign_hooks(module: torch.nn.Module) -> bool:
    """Whether a forward or backward hook that comes from neither transformers nor PEFT runs on this module."""
    on_all_modules = (*_global_forward_hooks.values(), *_global_forward_pre_hooks.values())
    hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values(), *on_all_modules)
    hooks += (*module._backward_hooks.values(), *module._backward_pre_hooks.values())
    return any(not getattr(hook, "__module__", "").startswith(("transformers.", "peft.")) for hook in hooks)


@contextmanager
def full_precision() -> Iterator[None]:
    """Within the block, switch off autocast and every float32 operation that keeps fewer bits, such as TF32.

    CUDA's default TF32 convolutions keep ten bits: too few to add up, and unfair if only some methods use them.
    """
    backends = torch.backends
    with ExitStack() as stack:
        # One by one, since torch's older `allow_tf32` neither overrides nor tolerates a setting for all operations.
        for operation in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul):  # type: ignore[attr-defined]
            stack.enter_context(replaced(operation, "fp32_precision", "ieee"))
        stack.enter_context(replaced(backends.cudnn, "deterministic", True))
        stack.enter_context(replaced(backends.cudnn, "benchmark", False))
        stack.enter_context(replaced(backends.mkldnn.matmul, "fp32_precision", "ieee"))  # type: ignore[attr-defined]
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))
        # cuDNN's attention plans anew for each length, and before 9.26 it can return NaN gradients under a mask.
        stack.callback(backends.cuda.enable_cudnn_sdp, backends.cuda.cudnn_sdp_enabled())
        backends.cuda.enable_cudnn_sdp(False)
        yield


def checked_logits(logits: Tensor) -> np.ndarray:
    """The logits as a float64 NumPy array. It is an error if any of them is not finite."""
    if not torch.isfinite(logits).all():
        raise NotFiniteError("The model's logits are not finite. Load it with dtype float32 or bfloat16.")
    return logits.detach().double().cpu().numpy()


def unwrapped(func: FunctionType) -> FunctionType:
    """A copy of one of torch's Python functions that never hands over to a `TorchFunctionMode`.

    The mode then sees the calls inside the function, and not the function as a whole.
    """
    namespace = func.__globals__ | {"has_torch_function": lambda _: False}
    return FunctionType(func.__code__, namespace, func.__name__, func.__defaults__, func.__closure__)


_NEEDING_NO_VALUES = ("size", "dim", "numel", "is_floating_point")
_REFLECTED = ("__rsub__", "__rdiv__", "__rpow__")
"""Arithmetic with a number on the left, such as `1 - weight`. Like operations in place, the names end in "_"."""


class ComputeIn(FunctionMode):
    """A torch function mode in which a model whose weights have the dtype `narrow`, such as bfloat16, computes in the
    more precise dtype `wide`.

    Each tensor is converted as it is used, so the model itself is left alone.
    """

    def __init__(self, wide: torch.dtype, narrow: torch.dtype) -> None:
        self.wide, self.narrow = wide, narrow
        self.for_linear_layers = wide
        """The dtype that linear layers compute in. Set it to `narrow` once the model's own precision is enough."""

    def intercept(self, func: Operation, args: Arguments, kwargs: Keywords) -> object:
        name = func.__name__
        is_in_place_or_special = name.endswith("_") and name not in _REFLECTED
        if self.wide == self.narrow or is_in_place_or_special or name in _NEEDING_NO_VALUES:
            return func(*args, **kwargs)
        # Of an embedding table, only the rows that are looked up are widened. `view(dtype)` needs the narrow bits.
        if name in ("embedding", "view"):
            return self._widen(func(*args, **kwargs))
        if func is linear:  # It widens its weights by itself, a tile at a time.
            x = cast(Tensor, args[0])
            x = x.to(self.for_linear_layers) if x.itemsize <= self.wide.itemsize else x
            return self._widen(func(x, *args[1:], **kwargs))
        wide_args, wide_kwargs = torch.utils._pytree.tree_map(self._widen, (args, kwargs))
        return self._widen(func(*wide_args, **wide_kwargs))

    def _widen(self, value: object) -> object:
        if value is self.narrow:  # Many models cast their values to a weight's dtype, which would round them.
            return self.wide
        if isinstance(value, Tensor) and value.is_floating_point() and value.itemsize < self.wide.itemsize:
            return value.to(self.wide)
        return value


def cache_keyword(model: torch.nn.Module) -> str:
    """The keyword under which a decoder takes and returns its key-value cache: "cache" if its `forward` has that
    parameter, and else the older "past_key_values", which remote code still uses."""
    return "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
