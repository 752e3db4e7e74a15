"""A second device on the CPU, which refuses what CUDA would: mixing devices, and NumPy on its tensors.

Each tensor's storage is tagged with `on_host`: true for the CPU, and false for the stand-in GPU. What autograd makes by
itself is never seen here, so it has no tag, and may meet either device.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cpu:1")
_MAY_MIX = {"__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type", "__set__"}
_METADATA = {"shape", "size", "ndim", "dim", "numel", "dtype", "itemsize", "is_floating_point", "requires_grad"}
"""Frequent calls that take one tensor and return none, so that there is nothing to check or to tag."""


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def _on_host(tensor):
    """The tensor's tag, or None if it has none."""
    return getattr(_storage(tensor), "on_host", None)


def _tag(tensor, on_host):
    if (storage := _storage(tensor)) is not None:
        storage.on_host = on_host
    return tensor


def _tensors_in(values):
    """The tensors among these values and in their containers. torch's `tree_leaves` takes several times as long."""
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)):
            tensors += _tensors_in(value)
        elif isinstance(value, dict):
            tensors += _tensors_in(value.values())
    return tensors


class _StandIn(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        if name in _METADATA:
            return func(*args, **kwargs)
        if name in ("cpu", "to"):
            return self._move(name, func, args, kwargs)
        tensors = _tensors_in((*args, *kwargs.values()))
        tags = [_on_host(tensor) for tensor in tensors]
        if name == "device" and tensors:
            real = func(*args)
            return real if real.type != "cpu" or tags[0] else DEVICE
        if name in ("numpy", "__array__") and tags[0] is False:
            raise TypeError("Can't convert a tensor on the stand-in GPU to NumPy. Use Tensor.cpu() first.")
        # CUDA, too, lets a scalar on the CPU meet its tensors.
        sides = {tag for tensor, tag in zip(tensors, tags, strict=True) if tag is False or (tag and tensor.ndim)}
        if len(sides) > 1 and name not in _MAY_MIX:
            raise RuntimeError(f"'{name}' got tensors on the CPU and on the stand-in GPU.")
        if name == "__getitem__" and len(sides) > 1 and tags[0]:
            raise RuntimeError("A tensor on the CPU is indexed by one on the stand-in GPU.")
        requested = kwargs.get("device")
        on_host = all(tags) if requested is None else torch.device(requested) != DEVICE
        if requested is not None and not on_host:
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if requested is not None or on_host or False in sides:
            for output in _tensors_in((result,)):
                storage = _storage(output)
                if storage is not None and not hasattr(storage, "on_host"):
                    storage.on_host = on_host
        return result

    def _move(self, name, func, args, kwargs):
        tensor, *options = args
        tag = _on_host(tensor)
        devices = [value for value in (*options, kwargs.get("device")) if isinstance(value, str | torch.device)]
        other_tensors = [value for value in options if isinstance(value, torch.Tensor)]
        if name == "to" and not devices and not other_tensors:  # Only the dtype or the layout changes.
            result = func(*args, **kwargs)
            return result if tag is None else _tag(result, tag)
        if name == "cpu":
            to_host = True
        elif devices:
            to_host = torch.device(devices[0]) != DEVICE
        else:
            to_host = bool(_on_host(other_tensors[0]))
        options = ["cpu" if _is_stand_in(value) else value for value in options]
        if _is_stand_in(kwargs.get("device")):
            kwargs["device"] = "cpu"
        result = func(tensor, *options, **kwargs)
        if tag != to_host and _storage(result) is _storage(tensor):
            result = result.clone()
        return _tag(result, to_host)


def _is_stand_in(value):
    return isinstance(value, str | torch.device) and value in (DEVICE, str(DEVICE))


@contextmanager
def stand_in_gpu():
    """Yield the stand-in GPU's device, and check every torch call within the block against it."""
    from_numpy = torch.from_numpy
    with patch("torch.from_numpy", lambda array: _tag(from_numpy(array), True)), _StandIn():
        yield DEVICE
