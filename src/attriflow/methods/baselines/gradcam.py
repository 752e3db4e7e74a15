"""Grad-CAM (Selvaraju et al. 2017): ReLU of a layer's channels, each weighted by its mean gradient.

Read against `ramprs/grad-cam`: `utils.lua`, `classification.lua`. They sum the gradients where we average them, which
only scales the map. ViTs are an extension.

The layer: on the last feature map, after its activation, whether that is a module, a shared module or a function. For a
ViT, on the norm before the last attention. On FunnyBirds, on the benchmark's layers: a ResNet's `layer4` or a VGG's
`features`. ReLU, then bilinear upsampling; nearest for tokens and on FunnyBirds.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from numpy.random import Generator
from torch import Tensor, nn

from attriflow.errors import AttriflowError, UnsupportedError, suggest
from attriflow.methods.baselines.observing import patch_grid, upsampled
from attriflow.methods.examples import ImageExample
from attriflow.methods.explanation import Scores
from attriflow.methods.observers import AttentionObserver, Observer
from attriflow.methods.timing import untimed
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.runtime import hooked

_ACTIVATIONS = (
    "relu relu6 leaky_relu prelu elu selu celu gelu silu mish hardswish hardtanh softplus tanh sigmoid".split()
)


@dataclass(frozen=True)
class _Site:
    """Where the features are read."""

    name: str
    """A module's name, or a function's with brackets, as in `relu()`."""
    call: int = -1
    """Which of its calls."""
    has_channels_first: bool = False
    """Whether that is known."""


class _ActivationObserver(Observer):
    """Sees an activation function whether or not a module calls it."""

    def __init__(self, see: Callable[[str, Tensor], None]) -> None:
        self.see = see

    def observe(self, func: Callable[..., Tensor], args: tuple[object, ...], kwargs: dict[str, object]) -> Tensor:
        output = func(*args, **kwargs)
        if (name := func.__name__.rstrip("_")) in _ACTIVATIONS:
            self.see(f"{name}()", output)
        return output


def explain(
    clf: ImageClassifier, example: ImageExample, *, rng: Generator, layer: str | None, upsampling: str | None
) -> Scores:
    modules = dict(clf.model.named_modules())
    named = layer or clf.gradcam_layer
    if named and named not in modules:
        raise AttriflowError(f"The model has no layer '{named}'. {suggest(named, modules)}")
    with untimed():
        site = _Site(named) if named else _default_site(example, modules)
    features, gradient = _features_and_gradient(example, site, modules.get(site.name))
    is_map = features.ndim == 4
    if not is_map:
        grids = [patch_grid(tokens[0].T) for tokens in (features, gradient)]
    elif site.has_channels_first or not _has_channels_last(features, example, modules[site.name]):
        grids = [features[0], gradient[0]]
    else:
        grids = [features[0].movedim(-1, 0), gradient[0].movedim(-1, 0)]
    channels, slopes = grids  # Both are (channels, height, width).
    if channels is None or slopes is None:
        raise _no_grid(site)
    grid = (channels * slopes.mean((1, 2), keepdim=True)).sum(0).relu()
    # A token stands for exactly its patch, and so keeps its own score.
    mode = upsampling or (clf.gradcam_upsampling if is_map else "nearest")
    name = site.name if site.call < 0 else f"{site.name}, call {site.call + 1}"
    return Scores(upsampled(grid, example, mode), details={"layer": name})


def _no_grid(site: _Site) -> UnsupportedError:
    return UnsupportedError(f"The layer '{site.name}' gives neither a feature map nor a square grid of tokens.")


def _features_and_gradient(example: ImageExample, site: _Site, module: nn.Module | None) -> tuple[Tensor, Tensor]:
    outputs: list[Tensor] = []

    def keep(name: str, output: Tensor) -> None:
        if name == site.name:
            outputs.append(output)

    def hook(module: nn.Module, inputs: object, output: object) -> Tensor | None:
        if not isinstance(output, Tensor):
            return None
        outputs.append(output)
        return output.clone()  # The next layer may work in place.

    hooks = [] if module is None else [module.register_forward_hook(hook)]
    with torch.enable_grad(), hooked(hooks), nullcontext() if hooks else _ActivationObserver(keep):
        explained = example.forward(example.pixels[None].clone().requires_grad_()).sum()
    if not outputs or outputs[site.call].ndim not in (3, 4):
        raise _no_grid(site)
    features = outputs[site.call]
    gradient = torch.autograd.grad(explained, features, allow_unused=True)[0] if features.requires_grad else None
    if gradient is None:
        raise UnsupportedError(f"The model's output does not depend on '{site.name}'. Name another with 'layer'.")
    return features.detach(), gradient


def _has_channels_last(activation: Tensor, example: ImageExample, layer: nn.Module) -> bool:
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


def _default_site(example: ImageExample, modules: dict[str, nn.Module]) -> _Site:
    """The norm before the last attention, since a class token ignores later patches; else the last feature map."""
    calls: list[tuple[str, int, torch.Size, int]] = []
    """Each one's name, its number among that name's calls, its output's shape, and the attentions before it."""
    counts: Counter[str] = Counter()
    attention = AttentionObserver()

    def see(name: str, output: object) -> None:
        if isinstance(output, Tensor):
            calls.append((name, counts[name], output.shape, len(attention.weights)))
            counts[name] += 1

    def hook(name: str, module: nn.Module, inputs: object, output: object) -> None:
        see(name, output)

    hooks = [module.register_forward_hook(partial(hook, name)) for name, module in modules.items()]
    with torch.no_grad(), hooked(hooks), attention, _ActivationObserver(see):
        example.clf.forward(example.pixels[None])
    sites: list[_Site] = []
    if not attention.weights:
        convolved = [shape[2:] for name, _, shape, _ in calls if isinstance(modules.get(name), nn.Conv2d)]
        sizes = [size for size in convolved if size.numel() > 1]
        sites = [
            _Site(name, call if counts[name] > 1 else -1, has_channels_first=True)
            for name, call, shape, _ in calls
            if len(shape) == 4 and shape[2:] in sizes[-1:]
        ]
    elif attention.weights[-1].shape[0] == 1 or attention.weights[-1].ndim == 3:
        wanted = (3, (1,), len(attention.weights) - 1)
        sites = [
            _Site(name)
            for name, _, shape, seen in calls
            if counts[name] == 1 and "Norm" in type(modules.get(name)).__name__
            if (len(shape), shape[:1], seen) == wanted
        ]
    if not sites:
        raise UnsupportedError("Grad-CAM finds no feature map or grid of tokens. Name one with its option 'layer'.")
    return sites[-1]
