"""Grad-CAM (Selvaraju et al. 2017), through Captum."""

import math
from typing import Any

import torch
from captum.attr import LayerActivation, LayerGradCam, LayerGradientXActivation
from torch import Tensor

from attriflow.errors import AttriflowError, UnsupportedError, suggest
from attriflow.methods.baselines.observing import patch_grid, upsampled
from attriflow.methods.examples import ImageExample
from attriflow.methods.explanation import Scores
from attriflow.methods.observers import AttentionObserver
from attriflow.methods.timing import untimed
from attriflow.models.runtime import hooked


def explain(clf: Any, example: ImageExample, *, rng: Any, layer: str | None) -> Scores:
    modules = dict(clf.model.named_modules())
    with untimed():
        name = layer or clf.gradcam_layer or default_layer(example)
    if name not in modules:
        raise AttriflowError(f"The model has no layer '{name}'. {suggest(name, modules)}")
    pixels = example.pixels[None].clone().requires_grad_()
    with untimed():  # One pass gives both the activation and its gradient; Captum's interface makes us run two.
        activation = LayerActivation(example.forward, modules[name]).attribute(pixels)
    grid: Tensor | None = None
    slope = LayerGradientXActivation(example.forward, modules[name], multiply_by_inputs=False)
    if (
        isinstance(activation, Tensor)
        and activation.ndim == 4
        and _has_channels_last(activation, example, modules[name])
    ):
        grid = (activation[0] * slope.attribute(pixels)[0].mean((0, 1))).sum(-1).relu()
    elif isinstance(activation, Tensor) and activation.ndim == 4:
        grid = LayerGradCam(example.forward, modules[name]).attribute(pixels, relu_attributions=True)[0, 0]
    elif isinstance(activation, Tensor) and activation.ndim == 3:
        # Captum's Grad-CAM wants channels first, so for tokens we take its gradient and do the weighting here.
        gradient = slope.attribute(pixels)
        features, slopes = patch_grid(activation[0].T), patch_grid(gradient[0].T)
        if features is not None and slopes is not None:
            grid = (features * slopes.mean((1, 2), keepdim=True)).sum(0).relu()
    if grid is None:
        raise UnsupportedError(f"The layer '{name}' gives neither a feature map nor a square grid of tokens.")
    return Scores(upsampled(grid.detach(), example), details={"layer": name})


def _has_channels_last(activation: Tensor, example: ImageExample, layer: torch.nn.Module) -> bool:
    """The two axes with the picture's proportions are its positions. If all are alike, the layer's kind decides."""
    aspect = math.log(example.shape[0] / example.shape[1])
    first, middle, last = map(math.log, activation.shape[1:])
    if_last, if_first = abs(first - middle - aspect), abs(middle - last - aspect)
    if not math.isclose(if_last, if_first, abs_tol=1e-9):
        return if_last < if_first
    kinds = [type(module).__name__ for module in layer.modules() if list(module.parameters(recurse=False))]
    if not kinds:
        raise UnsupportedError(
            "Grad-CAM cannot tell this layer's channels from its positions. Name a layer with weights."
        )
    return kinds[-1] in ("LayerNorm", "Linear")


def default_layer(example: ImageExample) -> str:
    """The norm before the last attention, since a class token ignores later patches; else the last feature map."""
    calls: list[tuple[str, torch.nn.Module, torch.Size, int]] = []
    observer = AttentionObserver()

    def watch(name: str, module: torch.nn.Module) -> Any:
        def hook(module: torch.nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                calls.append((name, module, output.shape, len(observer.weights)))

        return module.register_forward_hook(hook)

    with torch.no_grad(), hooked([watch(*named) for named in example.clf.model.named_modules()]), observer:
        example.clf.forward(example.pixels[None])
    names = [name for name, *_ in calls]
    once = [call for call in calls if names.count(call[0]) == 1]
    if observer.weights:
        wanted = (3, 1, len(observer.weights) - 1)
        found = [
            n for n, m, shape, seen in once if "Norm" in type(m).__name__ and (len(shape), shape[0], seen) == wanted
        ]
        found = [name for name in found if observer.weights[-1].shape[0] == 1 or observer.weights[-1].ndim == 3]
    else:
        sizes = [s[2:] for _, m, s, _ in calls if isinstance(m, torch.nn.Conv2d) and s[2:].numel() > 1]
        found = [name for name, _, shape, _ in once if sizes and len(shape) == 4 and shape[2:] == sizes[-1]]
    if not found:
        raise UnsupportedError("Grad-CAM finds no feature map or grid of tokens. Name one with its option 'layer'.")
    return found[-1]
