"""Detecting layers that compute in integers. They pass no gradient, and their rounding depends on the whole batch."""

import torch
from torch import Tensor, nn

from attriflow.errors import UnsupportedError

_PACKAGES = ("torch.ao.nn.quantized", "torch.ao.nn.intrinsic.quantized", "torchao")
_TOLERANCE = 0.1
"""The relative error that is allowed when a layer's gradient is checked against its change in output."""


def quantised_layer(model: nn.Module) -> str | None:
    """The name of the model's first layer that computes in integers and so passes no true gradient, or None.

    A layer that only stores its weights in few bits, and computes in floats, does not count.
    """
    checked: set[type] = set()
    for name, module in model.named_modules():
        # This runs whenever a model is used, and torch's public iterators take several times as long.
        slots = module._parameters | module._buffers
        tensors = [(key, tensor) for key, tensor in slots.items() if tensor is not None]
        classes = (type(module), *(type(tensor) for _, tensor in tensors))
        if any(cls.__module__.startswith(_PACKAGES) for cls in classes):
            return name
        if type(module) not in checked and any(_has_few_bits(*named) for named in tensors):
            if not _has_true_gradient(module, model):
                return name
            checked.add(type(module))
    return None


def no_gradient_error(layer: str) -> UnsupportedError:
    """The error for a method that needs a gradient through the quantised `layer`."""
    return UnsupportedError(
        f"The layer '{layer}' is quantised, and no gradient passes through it. Explain the model from before it was "
        "quantised, or, for a text, use a method that only runs it, such as occlusion."
    )


def _has_few_bits(name: str, tensor: Tensor) -> bool:
    """Whether the tensor is a matrix of quantised weights.

    Any integer matrix with "weight" in its name counts, since some libraries pack several weights into each int32. A
    uint8 or bool matrix under another name does not, since older models store attention masks so.
    """
    is_packed = "weight" in name and not tensor.is_floating_point()
    is_narrow = tensor.itemsize == 1 and tensor.dtype not in (torch.bool, torch.uint8)
    return tensor.ndim > 1 and (is_packed or is_narrow)


def _has_true_gradient(layer: nn.Module, model: nn.Module) -> bool:
    """Whether a quantised linear layer passes a correct gradient, so that gradient times input is output minus bias.

    It is False for a layer that is not linear, which cannot be checked.
    """
    float_weight = next(
        (weight for weight in model.parameters() if weight.is_floating_point() and weight.itemsize > 1), None
    )
    if float_weight is None or not isinstance(width := getattr(layer, "in_features", None), int):
        return False
    with torch.inference_mode(False), torch.enable_grad():
        inputs = torch.linspace(-1, 2, width).to(float_weight)[None].requires_grad_()
        outputs = layer(inputs)
        if not outputs.requires_grad:
            return False
        # Doubling the input cancels the bias, and spares a layer that scales by its input a division by zero.
        change = (layer(2 * inputs) - outputs).detach()
        (gradient,) = torch.autograd.grad((outputs * change).sum(), inputs)
    actual = float((gradient * inputs.detach()).double().sum())
    expected = float(change.double().square().sum())
    # A layer that rounds its input passes a gradient through its scale alone, which adds up but misleads.
    return abs(actual - expected) <= _TOLERANCE * expected and int(gradient.count_nonzero()) > width // 2
