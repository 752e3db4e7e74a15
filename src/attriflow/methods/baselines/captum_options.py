"""Which of Captum's classes the method `captum` offers, with their options and their names in a study's results.

A config is checked against this table, since importing Captum would take seconds. A test compares the two.
"""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from attriflow.errors import suggest
from attriflow.registry import Options
from attriflow.settings import Settings

METHOD = "captum"
TUNNEL = "NoiseTunnel"
SHAPE_OPTIONS = ("sliding_window_shapes", "strides")
"""The options whose single value may be a list, so that a list of numbers there is no sweep."""


@dataclass(frozen=True)
class Algorithm:
    """What we must know about one of Captum's classes to call it, and to read its result."""

    options: tuple[str, ...] = ()
    """The options that the class takes, besides `baseline`."""
    is_signed: bool = True
    """Whether a negative value counts against the output. That of a bare gradient or an activation does not."""
    is_grad_cam: bool = False
    """Whether the class needs a layer that gives a picture's feature map."""


_SCALED = ("multiply_by_inputs",)
_PATH = ("n_steps", "method", "internal_batch_size")
_LAYER = ("layer", "attribute_to_layer_input")
_NOISY = ("n_samples", "stdevs")
_GROUPS = ("patch", "perturbations_per_eval")
ALGORITHMS = {
    "Saliency": Algorithm(("abs",), is_signed=False),
    "InputXGradient": Algorithm(),
    "IntegratedGradients": Algorithm(_SCALED + _PATH),
    "GradientShap": Algorithm(_SCALED + _NOISY),
    "DeepLift": Algorithm((*_SCALED, "eps")),
    "GuidedBackprop": Algorithm(is_signed=False),
    "Deconvolution": Algorithm(is_signed=False),
    "GuidedGradCam": Algorithm((*_LAYER, "interpolate_mode"), is_signed=False, is_grad_cam=True),
    "FeatureAblation": Algorithm(_GROUPS),
    "ShapleyValues": Algorithm(_GROUPS),
    "ShapleyValueSampling": Algorithm((*_GROUPS, "n_samples")),
    "KernelShap": Algorithm((*_GROUPS, "n_samples")),
    "Lime": Algorithm((*_GROUPS, "n_samples")),
    "Occlusion": Algorithm((*SHAPE_OPTIONS, "perturbations_per_eval")),
    "LayerIntegratedGradients": Algorithm(_LAYER + _SCALED + _PATH),
    "LayerGradientXActivation": Algorithm(_LAYER + _SCALED),
    "LayerGradientShap": Algorithm(_LAYER + _SCALED + _NOISY),
    "LayerDeepLift": Algorithm(_LAYER + _SCALED),
    "LayerConductance": Algorithm(_LAYER + _PATH),
    "InternalInfluence": Algorithm(_LAYER + _PATH, is_signed=False),
    "LayerActivation": Algorithm(_LAYER, is_signed=False),
    "LayerGradCam": Algorithm((*_LAYER, "relu_attributions"), is_grad_cam=True),
    TUNNEL: Algorithm(("attribution_method", "nt_type", "nt_samples", "nt_samples_batch_size", "stdevs")),
}
_NOT_OFFERED = {
    "DeepLiftShap": "it needs several baselines. With one, it is DeepLift",
    "LayerDeepLiftShap": "it needs several baselines. With one, it is LayerDeepLift",
    "FeaturePermutation": "it swaps features among several inputs. Use FeatureAblation",
    "LayerFeaturePermutation": "it swaps features among several inputs. Use FeatureAblation",
    "LayerFeatureAblation": "it needs a mask for the layer. Use FeatureAblation",
    "LRP": "it needs a rule for each kind of layer. Use the method lrp or attnlrp",
    "LayerLRP": "it needs a rule for each kind of layer. Use the method lrp or attnlrp",
}


class Captum(Settings):
    algorithm: str = "IntegratedGradients"
    """The name of [one of Captum's classes](../docs/baselines.md#captums-classes). Each class takes only some of the
    other options. Those that are not set have Captum's defaults, unless their entry here names another."""
    attribution_method: str | None = None
    """The class that `NoiseTunnel` wraps, whose options then apply too. By default `Saliency`."""
    baseline: Literal["zero", "mean"] = "zero"
    """For the classes that take a baseline: zeros, or the mean embedding (for images, the picture's mean colour)."""
    layer: str | None = None
    """The name of the model's module to attribute to, or the end of that name. By default the embeddings or pixels."""
    attribute_to_layer_input: bool | None = None
    """Attribute to the layer's input, and not to its output."""
    multiply_by_inputs: bool | None = None
    """Multiply by the input's difference from the baseline."""
    n_steps: int | None = Field(default=None, ge=2)
    """The number of points on the path from the baseline."""
    method: Literal["gausslegendre", "riemann_left", "riemann_right", "riemann_middle", "riemann_trapezoid"] | None = (
        None
    )
    """The rule by which the path is integrated."""
    n_samples: PositiveInt | None = None
    """The number of random points, subsets or permutations."""
    stdevs: NonNegativeFloat | None = None
    """The standard deviation of the noise that is added to the embeddings or pixels. For `NoiseTunnel` it is by default
    half of their own."""
    nt_type: Literal["smoothgrad", "smoothgrad_sq", "vargrad"] | None = None
    """Whether `NoiseTunnel` takes the mean, the mean square or the variance."""
    nt_samples: PositiveInt | None = None
    """The number of noisy inputs for `NoiseTunnel`."""
    patch: PositiveInt | None = None
    """For images, the side in pixels of the squares that are replaced by the baseline together. By default 16."""
    sliding_window_shapes: PositiveInt | list[PositiveInt] | None = None
    """`Occlusion`'s window: its side in tokens or pixels, or its whole shape, as in `[3, 8, 8]`. By default one token,
    or 16 pixels."""
    strides: PositiveInt | list[PositiveInt] | None = None
    """The steps of that window, in the same form. By default one token, or half the window's side in pixels."""
    abs: bool | None = None
    """Whether `Saliency` takes absolute values. Set it to false to let `NoiseTunnel` average the signed gradients."""
    eps: PositiveFloat | None = None
    """The difference from the baseline below which `DeepLift` takes the plain gradient."""
    relu_attributions: bool | None = None
    """Whether `LayerGradCam` drops negative values."""
    interpolate_mode: Literal["nearest", "area", "bilinear", "bicubic"] | None = None
    """How `GuidedGradCam` enlarges its map."""
    internal_batch_size: PositiveInt | None = None
    """How many points of the path share a pass. By default as many as fit."""
    perturbations_per_eval: PositiveInt | None = None
    """How many altered inputs share a pass. By default as many as fit."""
    nt_samples_batch_size: PositiveInt | None = None
    """How many noisy inputs share a pass. It also changes the draws, and is 1 by default."""

    @property
    def core(self) -> str:
        """The name of the class that computes the attributions: `algorithm`, or the one that `NoiseTunnel` wraps."""
        return (self.attribution_method or "Saliency") if self.algorithm == TUNNEL else self.algorithm

    @property
    def is_signed(self) -> bool:
        """Whether a negative score counts against the explained output."""
        is_squared = self.nt_type in ("smoothgrad_sq", "vargrad")
        has_lost_sign = is_squared or self.multiply_by_inputs is False or self.relu_attributions
        return ALGORITHMS[self.core].is_signed and not has_lost_sign

    @property
    def title(self) -> str:
        """What tables and figures call the method, such as "DeepLift (Captum)"."""
        return f"{TUNNEL} of {self.core} (Captum)" if self.algorithm == TUNNEL else f"{self.algorithm} (Captum)"

    @model_validator(mode="after")
    def _check_against_the_class(self) -> Self:
        for name in (self.algorithm, self.core):
            if name in _NOT_OFFERED:
                raise ValueError(f"Captum's {name} is not offered, since {_NOT_OFFERED[name]}.")
            if name not in ALGORITHMS:
                raise ValueError(f"'{name}' is not among the classes of Captum's on offer. {suggest(name, ALGORITHMS)}")
        if self.core == TUNNEL:
            raise ValueError(f"{TUNNEL} cannot wrap itself. Name another class in 'attribution_method'.")
        known = {"algorithm", "baseline", *ALGORITHMS[self.algorithm].options, *ALGORITHMS[self.core].options}
        if unknown := [name for name in self.model_dump(exclude_none=True) if name not in known]:
            raise ValueError(f"{self.title} has no option '{unknown[0]}'. {suggest(unknown[0], known)}")
        if ALGORITHMS[self.core].is_grad_cam and not self.layer:
            raise ValueError(f"{self.core} needs the option 'layer'. Name one, or use the method gradcam.")
        return self


def captum_entry(algorithm: str) -> str:
    """A sentence that shows how to ask for this class of Captum's, in a config or in Python."""
    return f'Write {{"method": "{METHOD}", "options": {{"algorithm": "{algorithm}"}}}}.'


def with_distinct_names(methods: list[Options]) -> list[Options]:
    """Copy a raw config's `methods`. If several entries of `captum` have no `name`, each is named after its class."""
    unnamed = [
        entry for entry in methods if isinstance(entry, dict) and entry.get("method") == METHOD and "name" not in entry
    ]
    if len(unnamed) < 2:
        return methods
    return [
        entry | {"name": _name_after_class(entry.get("options"))} if entry in unnamed else entry for entry in methods
    ]


def _name_after_class(options: object) -> str:
    """A name such as `captum.DeepLift` or `captum.NoiseTunnel.Saliency`. The options may still be invalid."""
    classes = [options.get(key) for key in ("algorithm", "attribution_method")] if isinstance(options, dict) else []
    return ".".join([METHOD, *(name for name in classes if isinstance(name, str) and name.isalnum())])


def title_of(name: str, options: Options, swept_options: str) -> str:
    """What tables and figures call the entry of `captum` that has this `name`. A name that the user chose is kept.

    `swept_options` names the options that the entry sweeps. A sweep over classes adds each class to the title itself.
    """
    if name not in (METHOD, f"{METHOD}.{TUNNEL}", _name_after_class(options)):
        return name
    if "algorithm" in swept_options:
        return "Captum"
    return f"{TUNNEL} (Captum)" if "attribution_method" in swept_options else Captum.model_validate(options).title
