"""FullGrad (Srinivas and Fleuret 2019): the sum of rescaled maps of gradient x input and each layer's gradient x bias.

Read against `idiap/fullgrad-saliency`: `fullgrad.py`. Their upsampling aligns the corners, and ours does not
(`align_corners=False`). They add 1e-6 to each layer's range.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attriflow.methods.baselines.attention_maps import patch_grid
from attriflow.methods.examples import ImageExample, Model, as_array
from attriflow.methods.explanation import Scores
from attriflow.methods.observers import Observer
from attriflow.models.running.function_modes import Arguments, Keywords, Operation
from attriflow.models.running.linear import linear


class _BiasObserver(Observer):
    """Hooks each layer that has a bias, so that the backward pass collects its gradient x bias as a map in `maps`."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.maps: list[Tensor] = []
        self.signed_total = 0.0
        """The sum of gradient x bias over all layers, before any absolute value or rescaling."""

    def observe(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        result = func(*args, **kwargs)
        bias = _bias(func, args, kwargs)
        if bias is None or not result.requires_grad:
            return result
        axis = -1 if func in (linear, functional.linear, functional.layer_norm) else 1
        result.register_hook(lambda gradient: self._record(gradient.movedim(axis, -1) * bias.detach()))
        return result.clone()  # An in-place activation must not touch the hooked tensor.

    def _record(self, terms: Tensor) -> None:
        """Keep one layer's gradient x bias, given with channels last. It becomes a map if it lies on a grid."""
        self.signed_total += float(terms.sum())
        grid: Tensor | None = None
        if terms.ndim == 4 and len(terms) == 1:
            grid = terms[0].movedim(-1, 0)
        elif terms.ndim == 3 and 1 in terms.shape[:2]:
            grid = patch_grid(terms.flatten(0, -2).T)
        if grid is not None and grid[0].numel() > 1:
            self.maps.append(functional.interpolate(_rescaled(grid)[None, None], self.shape, mode="bilinear")[0, 0])


def _bias(func: Operation, args: Arguments, kwargs: Keywords) -> Tensor | None:
    """Return the constant that this call adds to each channel, or `None` if the call is no layer with a bias."""

    def tensor(index: int, name: str) -> Tensor | None:
        return cast(Tensor | None, args[index] if index < len(args) else kwargs.get(name))

    if func in (functional.conv2d, functional.linear, linear):
        return tensor(2, "bias")
    if func in (functional.layer_norm, functional.group_norm):
        return tensor(3, "bias")
    if func is not functional.batch_norm:
        return None
    mean, variance = cast(tuple[Tensor, Tensor], (tensor(1, "running_mean"), tensor(2, "running_var")))
    weight, shift = tensor(3, "weight"), tensor(4, "bias")
    eps = cast(float, args[7] if len(args) > 7 else kwargs.get("eps", 1e-5))
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return (0 if shift is None else shift) - mean * scale


def _rescaled(terms: Tensor) -> Tensor:
    """Scale the absolute values of (channels, height, width) to [0, 1] over the whole layer, and sum the channels."""
    magnitudes = terms.abs().float()
    magnitudes = magnitudes - magnitudes.min()
    return magnitudes.sum(0) / magnitudes.max().clamp(min=1e-30)


def explain(clf: Model, example: ImageExample, *, rng: object) -> Scores:
    pixels = example.pixels[None].clone().requires_grad_()
    with _BiasObserver(example.shape) as observer:
        output = example.forward(pixels)
    terms = (torch.autograd.grad(output, pixels)[0] * pixels.detach())[0]
    scores = np.sum([as_array(part) for part in (_rescaled(terms), *observer.maps)], axis=0)
    return Scores(scores, details={"input_sum": float(terms.sum()), "bias_sum": observer.signed_total})
