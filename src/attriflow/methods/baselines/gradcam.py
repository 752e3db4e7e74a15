"""Grad-CAM (Selvaraju et al. 2017): ReLU of a layer's channels, each weighted by its mean gradient.

Read against `ramprs/grad-cam`: `utils.lua`, `classification.lua`. They sum the gradients where we average them, which
only scales the map. ViTs are an extension.

The default layer is the last feature map, after its activation, whether that is a module, a shared module or a
function. For a ViT it is the norm before the last attention. On FunnyBirds it is the benchmark's layer: a ResNet's
`layer4` or a VGG's `features`. After the ReLU, the map is upsampled bilinearly, or by nearest neighbour for tokens and
on FunnyBirds.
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
from attriflow.methods.baselines.attention_maps import patch_grid, upsampled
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
class _Layer:
    """The module or activation function whose output Grad-CAM reads."""

    name: str
    """A module's name, or a function's name with brackets, as in `relu()`."""
    call: int = -1
    """Which call of the module or function is meant, counted from 0, if a forward pass has several. -1 is the last."""
    has_channels_first: bool = False
    """Whether the output is known to be (batch, channels, height, width). Otherwise its shape must show the layout."""


@dataclass(frozen=True)
class _Call:
    """One call of a module or an activation function during a forward pass."""

    name: str
    number: int
    """How many calls with the same name came before this one."""
    shape: torch.Size
    """The shape of the call's output."""
    attentions_before: int
    """How many attention layers had run when the call ended."""


class ActivationObserver(Observer):
    """Passes each activation function's name and output to `on_activation`, whether or not a module calls it."""

    def __init__(self, on_activation: Callable[[str, Tensor], None]) -> None:
        self.on_activation = on_activation

    def observe(self, func: Callable[..., Tensor], args: tuple[object, ...], kwargs: dict[str, object]) -> Tensor:
        output = func(*args, **kwargs)
        if (name := func.__name__.rstrip("_")) in _ACTIVATIONS:
            self.on_activation(f"{name}()", output)
        return output


def explain(
    clf: ImageClassifier, example: ImageExample, *, rng: Generator, layer: str | None, upsampling: str | None
) -> Scores:
    modules = dict(clf.model.named_modules())
    layer_name = layer or clf.gradcam_layer
    if layer_name and layer_name not in modules:
        raise AttriflowError(f"The model has no layer '{layer_name}'. {suggest(layer_name, modules)}")
    with untimed():
        chosen = _Layer(layer_name) if layer_name else _default_layer(example, modules)
    features, gradient = _features_and_gradient(example, chosen, modules.get(chosen.name))
    is_map = features.ndim == 4
    if not is_map:
        grids = [patch_grid(tokens[0].T) for tokens in (features, gradient)]
    elif chosen.has_channels_first or not has_channels_last(features, example, modules[chosen.name]):
        grids = [features[0], gradient[0]]
    else:
        grids = [features[0].movedim(-1, 0), gradient[0].movedim(-1, 0)]
    channels, slopes = grids  # Both are (channels, height, width).
    if channels is None or slopes is None:
        raise _no_grid(chosen)
    grid = (channels * slopes.mean((1, 2), keepdim=True)).sum(0).relu()
    # A token stands for exactly its patch, and so keeps its own score.
    default_mode = clf.gradcam_upsampling if is_map else "nearest"
    mode = upsampling or default_mode
    name = chosen.name if chosen.call < 0 else f"{chosen.name}, call {chosen.call + 1}"
    return Scores(upsampled(grid, example, mode), details={"layer": name})


def _no_grid(chosen: _Layer) -> UnsupportedError:
    return UnsupportedError(f"The layer '{chosen.name}' gives neither a feature map nor a square grid of tokens.")


def _features_and_gradient(example: ImageExample, chosen: _Layer, module: nn.Module | None) -> tuple[Tensor, Tensor]:
    """Run the model, and return the chosen layer's output and the explained output's gradient with respect to it.

    `module` is `None` if the layer is an activation function.
    """
    outputs: list[Tensor] = []

    def keep(name: str, output: Tensor) -> None:
        if name == chosen.name:
            outputs.append(output)

    def hook(module: nn.Module, inputs: object, output: object) -> Tensor | None:
        if not isinstance(output, Tensor):
            return None
        outputs.append(output)
        return output.clone()  # The next layer may work in place.

    hooks = [] if module is None else [module.register_forward_hook(hook)]
    with torch.enable_grad(), hooked(hooks), nullcontext() if hooks else ActivationObserver(keep):
        explained = example.forward(example.pixels[None].clone().requires_grad_()).sum()
    if not outputs or outputs[chosen.call].ndim not in (3, 4):
        raise _no_grid(chosen)
    features = outputs[chosen.call]
    gradient = torch.autograd.grad(explained, features, allow_unused=True)[0] if features.requires_grad else None
    if gradient is None:
        raise UnsupportedError(f"The model's output does not depend on '{chosen.name}'. Name another with 'layer'.")
    return features.detach(), gradient


def has_channels_last(activation: Tensor, example: ImageExample, layer: nn.Module) -> bool:
    """Whether a feature map is (batch, height, width, channels), and not (batch, channels, height, width).

    The two axes that have the picture's proportions are taken as height and width. If both layouts fit equally well,
    the type of the layer's last module with weights decides.
    """
    aspect = math.log(example.shape[0] / example.shape[1])
    first, middle, last = map(math.log, activation.shape[1:])
    if_last, if_first = abs(first - middle - aspect), abs(middle - last - aspect)
    if not math.isclose(if_last, if_first, abs_tol=1e-9):
        return if_last < if_first
    class_names = [type(module).__name__ for module in layer.modules() if list(module.parameters(recurse=False))]
    if not class_names:
        raise UnsupportedError(
            "Grad-CAM cannot tell this layer's channels from its positions. Name a layer with weights."
        )
    return class_names[-1] in ("LayerNorm", "Linear")


def _default_layer(example: ImageExample, modules: dict[str, nn.Module]) -> _Layer:
    """Choose the layer to read: the norm before a transformer's last attention, or else the last feature map.

    A transformer's later layers are of no use, since the class token never reads their patches.
    """
    calls, attention_maps = _trace(example, modules)
    counts = Counter(call.name for call in calls)
    candidates: list[_Layer] = []
    if not attention_maps:
        convolved = [call.shape[2:] for call in calls if isinstance(modules.get(call.name), nn.Conv2d)]
        sizes = [size for size in convolved if size.numel() > 1]
        for call in calls:
            if sizes and len(call.shape) == 4 and call.shape[2:] == sizes[-1]:
                number = call.number if counts[call.name] > 1 else -1
                candidates.append(_Layer(call.name, number, has_channels_first=True))
    elif attention_maps[-1].shape[0] == 1 or attention_maps[-1].ndim == 3:  # Attention in windows has a row for each.
        for call in calls:
            is_norm = "Norm" in type(modules.get(call.name)).__name__
            gives_tokens = len(call.shape) == 3 and call.shape[0] == 1
            precedes_last_attention = call.attentions_before == len(attention_maps) - 1
            if is_norm and gives_tokens and precedes_last_attention and counts[call.name] == 1:
                candidates.append(_Layer(call.name))
    if not candidates:
        raise UnsupportedError("Grad-CAM finds no feature map or grid of tokens. Name one with its option 'layer'.")
    return candidates[-1]


def _trace(example: ImageExample, modules: dict[str, nn.Module]) -> tuple[list[_Call], list[Tensor]]:
    """Run the model, and return its calls of modules and activation functions, and its attention maps, in order."""
    calls: list[_Call] = []
    counts: Counter[str] = Counter()
    attention = AttentionObserver()

    def record(name: str, output: object) -> None:
        if isinstance(output, Tensor):
            calls.append(_Call(name, counts[name], output.shape, len(attention.weights)))
            counts[name] += 1

    def hook(name: str, module: nn.Module, inputs: object, output: object) -> None:
        record(name, output)

    hooks = [module.register_forward_hook(partial(hook, name)) for name, module in modules.items()]
    with torch.no_grad(), hooked(hooks), attention, ActivationObserver(record):
        example.clf.forward(example.pixels[None])
    return calls, attention.weights
