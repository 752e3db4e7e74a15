"""FullGrad (Srinivas and Fleuret 2019): the input's gradient and every spatial bias's, each rescaled and summed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from attriflow.methods.baselines.observing import patch_grid
from attriflow.methods.examples import ImageExample, as_array
from attriflow.methods.explanation import Scores
from attriflow.methods.observers import Observer


class _BiasObserver(Observer):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.maps: list[Tensor] = []
        self.signed_total = 0.0

    def observe(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)

        def argument(index: int, name: str, default: Any = None) -> Any:
            return args[index] if index < len(args) else kwargs.get(name, default)

        if func is functional.batch_norm:
            weight, shift = argument(3, "weight"), argument(4, "bias")
            scale = (argument(2, "running_var") + argument(7, "eps", 1e-5)).rsqrt() * (1 if weight is None else weight)
            bias, axis = (0 if shift is None else shift) - argument(1, "running_mean") * scale, 1
        elif func in (functional.conv2d, functional.linear, functional.layer_norm):
            bias, axis = (
                argument(3 if func is functional.layer_norm else 2, "bias"),
                1 if func is functional.conv2d else -1,
            )
        else:
            return result
        if bias is None or not result.requires_grad:
            return result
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


def _rescaled(terms: Tensor) -> Tensor:
    """Absolute values scaled to [0, 1] over the whole layer, then summed over channels."""
    size = terms.abs().float()
    size = size - size.min()
    return size.sum(0) / size.max().clamp(min=1e-30)


def explain(clf: Any, example: ImageExample, *, rng: Any) -> Scores:
    pixels = example.pixels[None].clone().requires_grad_()
    with _BiasObserver(example.shape) as observer:
        output = example.forward(pixels)
    terms = (torch.autograd.grad(output, pixels)[0] * pixels.detach())[0]
    scores = np.sum([as_array(part) for part in (_rescaled(terms), *observer.maps)], axis=0)
    return Scores(scores, details={"input_sum": float(terms.sum()), "bias_sum": observer.signed_total})
