"""Computing in a wider precision than the weights have, without keeping a wide copy of each for the backward pass."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from attriflow.models.running.runtime import ComputeIn


def widened(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """A copy of a weight in a wider precision. It remembers the original, for `keeping_weights_narrow`."""
    wide = weight.to(dtype)
    wide.__dict__["_narrow"] = weight
    return wide


@dataclass
class _SavedView:
    """What autograd saves in place of a view of a widened weight: the narrow weight, and how to make the view again."""

    narrow: Tensor
    dtype: torch.dtype
    size: torch.Size
    stride: tuple[int, ...]
    offset: int


def _pack(tensor: Tensor) -> Tensor | _SavedView:
    """What to save of a tensor for the backward pass: a `_SavedView` if it is a widened weight, or else the tensor."""
    narrow = (tensor if tensor._base is None else tensor._base).__dict__.get("_narrow")
    if narrow is None:
        return tensor.detach()
    return _SavedView(narrow, tensor.dtype, tensor.size(), tensor.stride(), int(tensor.storage_offset()))


def _unpack(saved: Tensor | _SavedView) -> Tensor:
    if isinstance(saved, Tensor):
        return saved
    return saved.narrow.to(saved.dtype).as_strided(saved.size, saved.stride, saved.offset)


def keeping_weights_narrow() -> AbstractContextManager[None]:
    """A context in which autograd saves the lower-precision original of each `widened` weight.

    The backward pass widens each weight again when it gets there.
    """
    return torch.autograd.graph.saved_tensors_hooks(_pack, _unpack)


class _Widening(ComputeIn):
    """Computes in a wider precision as `ComputeIn` does, but with wide weights that remember their originals."""

    def _widen(self, value: object) -> object:
        if not isinstance(value, Tensor) or value.requires_grad or value.dtype != self.narrow:
            return super()._widen(value)
        return widened(value, self.wide)


@contextmanager
def at_least_float32(dtype: torch.dtype) -> Iterator[None]:
    """A context in which a model computes in float32, if its weights' `dtype` is narrower than that.

    It is for methods that take plain gradients. OMENN, AttnLRP, ResLRP and GIM widen the weights by themselves.
    """
    if dtype.itemsize >= 4:
        yield
        return
    with _Widening(torch.float32, dtype), keeping_weights_narrow():
        yield
