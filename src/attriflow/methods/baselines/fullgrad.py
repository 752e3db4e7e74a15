"""FullGrad (Srinivas and Fleuret 2019): the input's gradient and every spatial bias's, each rescaled and summed.

Read against `idiap/fullgrad-saliency`: `fullgrad.py`. Their upsampling aligns the corners, and ours the cells' centres.
They add 1e-6 to each layer's range.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attriflow.methods.baselines.observing import patch_grid
from attriflow.methods.examples import ImageExample, Model, as_array
from attriflow.methods.explanation import Scores
from attriflow.methods.observers import Observer
from attriflow.models.running.runtime import Arguments, Keywords, Operation


class _BiasObserver(Observer):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.maps: list[Tensor] = []
        self.signed_total = 0.0

    def observe(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        result, bias = func(*args, **kwargs), _bias(func, args, kwargs)
        if bias is None or not result.requires_grad:
            return result
        axis = 1 if func in (functional.batch_norm, functional.conv2d) else -1
        result.register_hook(lambda gradient: self._record(gradient.movedim(axis, -1) * bias.detach()))
        return result.clone()  # An in-place activation must not touch the hooked tensor.

    def _record(self, terms: Tensor) -> None:
        """`terms` is bias x gradient, channels last."""
        self.signed_total += float(terms.sum())
        grid: Tensor | None
        if terms.ndim == 4 and len(terms) == 1:
            grid = terms[0].movedim(-1, 0)
        else:
            grid = patch_grid(terms.flatten(0, -2).T) if terms.ndim == 3 and 1 in terms.shape[:2] else None
        if grid is not None and grid[0].numel() > 1:
            self.maps.append(functional.interpolate(_rescaled(grid)[None, None], self.shape, mode="bilinear")[0, 0])


def _bias(func: Operation, args: Arguments, kwargs: Keywords) -> Tensor | None:
    """What the layer adds to each channel, if it is one that has a bias."""

    def tensor(index: int, name: str) -> Tensor | None:
        return cast(Tensor | None, args[index] if index < len(args) else kwargs.get(name))

    if func in (functional.conv2d, functional.linear):
        return tensor(2, "bias")
    if func is functional.layer_norm:
        return tensor(3, "bias")
    if func is not functional.batch_norm:
        return None
    mean, variance = cast(tuple[Tensor, Tensor], (tensor(1, "running_mean"), tensor(2, "running_var")))
    weight, shift = tensor(3, "weight"), tensor(4, "bias")
    eps = cast(float, args[7] if len(args) > 7 else kwargs.get("eps", 1e-5))
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    return (0 if shift is None else shift) - mean * scale


def _rescaled(terms: Tensor) -> Tensor:
    """Absolute values scaled to [0, 1] over the whole layer, then summed over channels."""
    size = terms.abs().float()
    size = size - size.min()
    return size.sum(0) / size.max().clamp(min=1e-30)


def explain(clf: Model, example: ImageExample, *, rng: object) -> Scores:
    pixels = example.pixels[None].clone().requires_grad_()
    with _BiasObserver(example.shape) as observer:
        output = example.forward(pixels)
    terms = (torch.autograd.grad(output, pixels)[0] * pixels.detach())[0]
    scores = np.sum([as_array(part) for part in (_rescaled(terms), *observer.maps)], axis=0)
    return Scores(scores, details={"input_sum": float(terms.sum()), "bias_sum": observer.signed_total})
