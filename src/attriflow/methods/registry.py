"""Every built-in method, with its options and what it fits. Nothing here imports torch.

What a method's module defines is in `contracts.py`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypedDict, TypeVar, Unpack

from pydantic import Field, NonNegativeInt, PositiveInt

from attriflow.declarations.metric import Metric, diagnostic
from attriflow.declarations.task import GENERATE, TaskKind
from attriflow.methods.contracts import MethodModule
from attriflow.registry import Entry, Registry, input_kinds, summary_of
from attriflow.settings import Settings

F = TypeVar("F", bound=Callable[..., object])


@dataclass(frozen=True, kw_only=True)
class Method(Entry):
    """What a method says about itself."""

    label: str
    """Its name in prose."""
    signed: bool = True
    fits: str = "any model"
    needs_model: bool = True
    """Without, its `explain` reads only an `Outline` of the example, and a cluster gives it no GPU."""
    is_control: bool = False
    needs_structure: bool = False
    """As a control, it runs only where an input has several fields or a response."""
    needs_classes: str | None = None
    """Why it explains nothing but a class, if that is so."""
    needs_response: bool = False
    """Whether it explains nothing but a generated text."""
    starts_from_blank: bool = False
    """Whether its scores measure against an input from which all ranked units are gone."""
    is_batched: bool = False
    """Whether its module has `explain_batch`, and not `explain`."""
    shared_settings: tuple[str, ...] = ()
    """Its options that a study's `evaluation` sets for all methods alike."""
    if_not_converged: str | None = None
    """For a method whose residual shrinks only with more work: what to do about a large one."""
    calibrated: bool = False
    """Its module's `calibrate` settles some options on validation texts, and `recalibrate` adapts them to a variant."""
    chosen_options: tuple[str, ...] = ()
    """The options among whose values calibration chooses, unless the config sets one of them."""
    diagnostics: tuple[Metric, ...] = ()
    """The numbers that it gives about its own fit."""
    report: str | None = None
    """A module below `attriflow`, whose `panels` adds the method's own figures to the report."""
    former_options: Mapping[str, str] = field(default_factory=dict)
    """For options that a tracked run may lack, the values that do what was done without them."""

    def load(self) -> MethodModule:
        return super().load()

    def why_not(self, task: TaskKind) -> str | None:
        """The reason why it cannot explain a model of this task, if there is one."""
        if task.inputs not in self.inputs:
            return f"{self.name} explains {self.inputs[0]} models only."
        if self.needs_classes and not task.has_classes:
            return f"{self.name} cannot explain {task.output}: {self.needs_classes}."
        if self.needs_response and task != GENERATE:
            return f"{self.name} cannot explain {task.output}: it is defined for a generated text."
        return None


class OnePass(Settings):
    recompute: bool = False
    """Run each block of the model again in the backward pass. That takes longer, and needs far less memory on long
    inputs."""


class Omenn(OnePass):
    product: Literal["symmetric", "gate"] = "symmetric"
    """How a product of two signals, as in SwiGLU, is attributed. `symmetric` gives half to each factor. `gate` holds
    the activated factor fixed."""
    precision: Literal["full", "model"] = "full"
    """`full` explains a half-precision model in float32. `model` keeps the model's own precision, with a warning."""


class ModifiedGradient(OnePass):
    precision: Literal["full", "model"] = "full"
    """`full` explains a half-precision model in float32. `model` keeps the model's own precision."""


class Attnlrp(ModifiedGradient):
    image_recipe: Literal["vit", "text"] = "vit"
    """Which of the authors' rules an image model with attention gets. `vit` is their recipe for vision transformers,
    with the gamma rule. `text` is their recipe for text models."""
    conv_gamma: float = Field(default=0.25, ge=0)
    """The gamma rule's parameter for convolutions, under `image_recipe: vit`."""
    linear_gamma: float = Field(default=0.05, ge=0)
    """The gamma rule's parameter for linear layers outside attention, under `image_recipe: vit`."""


class Reslrp(ModifiedGradient):
    gamma: float = Field(default=1.0, ge=0)
    """How much more weight a branch of a residual sum gets where it agrees with the sum in sign."""


class Smoothed(Omenn):
    quantile: float = Field(default=0.99, gt=0, le=1)
    """The quantile of the scores above which they are clipped, after negative scores are set to zero."""
    size: PositiveInt = 9
    """The side of the mean filter that smooths the scores, in pixels."""


class States(Settings):
    layer: NonNegativeInt | None = None
    """The layer whose states are read, counted from 0. By default calibration chooses it."""
    layer_offset: int = 0
    """A number that is added to the chosen layer. The result stays within the model's depth."""
    threshold: float = 0.25
    """Calibration considers only the layers whose states have a mean cosine with the instruction bias below this. See
    `bias`."""
    debias: bool = True
    """Subtract the instruction bias from each token's state. See `bias`."""
    bias: Literal["before_text", "empty_prompt"] = "before_text"
    """Which state is the instruction bias, the part of the states that is due to the prompt. `before_text` takes the
    token before the text, as published. `empty_prompt` takes the last token of the prompt without a text."""
    precision: Literal["full", "model"] = "full"
    """`full` computes a half-precision model's states in float32. `model` keeps the model's own precision."""
    modes: PositiveInt = 5
    """How many DMD modes, or principal components for `pca`, the scores are computed from."""


class Dmdintel(States):
    delay: PositiveInt | Literal["auto"] = 1
    """The number of successive states that are stacked. 1 gives plain dynamic mode decomposition (DMD), and more gives
    higher-order DMD. `auto` takes a quarter of the tokens, within 2 to 8."""
    ranking: Literal["amplitude", "time_averaged"] = "amplitude"
    """Whether the DMD modes are ranked by their initial amplitude, or by their amplitude averaged over the text."""
    mode_kind: Literal["published", "exact", "projected"] = "published"
    """Which kind of DMD modes to use. `published` follows the paper: exact modes for plain DMD, and projected ones for
    higher-order DMD."""


class Budget(Settings):
    budget: PositiveInt = 500
    """The most times that the model is queried for one text."""


class Surrogate(Budget):
    recipe: Literal["authors", "captum"] = "authors"
    """How the model queries are chosen and weighted: as the method's authors do for text, or with Captum's defaults."""


class Slalom(Budget):
    score: Literal["linear", "value", "importance", "removal", "shapley"] = "linear"
    """Which quantity of [the fitted surrogate](../docs/slalom.md) becomes a word's score. `linear` is the softmax of
    its importance, times its value."""


class Baseline(Settings):
    baseline: Literal["zero", "mean"] = "zero"
    """Where the path starts: at zeros, or at the mean embedding (for images, the picture's mean colour)."""


class IntegratedGradients(Baseline):
    steps: int | None = Field(default=None, ge=2)
    """Use exactly this many Gauss-Legendre points, whether or not the integral has converged. If `tolerance` is set
    too, start from about this many. By default steps are added until it converges."""
    tolerance: float | None = Field(default=None, gt=0, lt=1)
    """Add steps until the errors along the path add up to at most this share of max(1, abs(output)). The default is
    0.05, unless `steps` is set."""
    budget: int = Field(default=1000, ge=3)
    """The most gradients to compute for one input, when steps are added."""


class GradientShap(Baseline):
    samples: PositiveInt = 20
    """The number of random points between the baseline and the input at which gradients are taken."""


class GradCam(Settings):
    layer: str | None = None
    """The name of the module whose activations are used. By default the last feature map, or a transformer's tokens
    before its last attention."""
    upsampling: Literal["bilinear", "nearest"] | None = None
    """How the map is enlarged to the picture's size. By default `bilinear` for a feature map, as the authors do, and
    `nearest` for tokens and on FunnyBirds."""


class Rollout(Settings):
    start_layer: NonNegativeInt = 0
    """The first attention layer to include, counted from 0."""


class Attention(Settings):
    layer: NonNegativeInt | None = None
    """The layer whose attention is read, counted from 0. By default the mean of all layers."""


class ContextCite(Settings):
    masks: int = Field(default=64, ge=2)
    """The number of random subsets of the units to fit on. Each costs one forward pass."""
    alpha: float = Field(default=0.01, gt=0)
    """The penalty of the Lasso regression whose weights are the scores."""


class _Traits(TypedDict, total=False):
    """The fields of a `Method` that have defaults."""

    options: type[Settings]
    signed: bool
    fits: str
    needs_model: bool
    is_control: bool
    needs_structure: bool
    needs_classes: str
    needs_response: bool
    is_batched: bool
    starts_from_blank: bool
    shared_settings: tuple[str, ...]
    if_not_converged: str
    calibrated: bool
    chosen_options: tuple[str, ...]
    diagnostics: tuple[Metric, ...]
    report: str
    former_options: Mapping[str, str]


def _built_in(name: str, label: str, module: str, inputs: str, summary: str, **traits: Unpack[_Traits]) -> Method:
    kinds = tuple(inputs.split())
    return Method(name=name, label=label, module=f"methods.{module}", inputs=kinds, summary=summary, **traits)


_FORMER_STATES = {"bias": "empty_prompt", "precision": "model"}
_READS_THE_PROMPT = "it reads only the prompt's states, which are the same for every response"
_DISCARDED = diagnostic("discarded_share", "discarded share", "The share of the exact map that smoothing discards.", 1)
_HELD_OUT = diagnostic("heldout_error", "held-out error", "The surrogate's error on queries that it was not fitted on.")
_RECONSTRUCTION = diagnostic(
    "reconstruction_error/{kind}", "reconstruction error, {kind}", "How far the modes' rollout misses the states."
)
_PATH = (
    diagnostic("path_gradients", "gradients", "The gradients that integrated gradients took to converge."),
    diagnostic("path_residual", "path residual", "The sum of the relative residuals along the path, in size."),
)
# fmt: off
METHODS = Registry("method", [
    _built_in("omenn", "OMENN", "omenn.method", "text image", "The exact affine decomposition", options=Omenn,
              is_batched=True),
    _built_in("omenn_smoothed", "OMENN smoothed", "omenn.smoothed", "image", "OMENN's display version",
              options=Smoothed, signed=False, diagnostics=(_DISCARDED,), is_batched=True),
    _built_in("omenn_layers", "OMENN over blocks", "omenn.layers", "text image",
              "The mean of OMENN's decompositions at each block", options=Omenn,
              is_batched=True),
    _built_in("omenn_weight", "OMENN without bias", "omenn.weight", "text image",
              "OMENN's weight part alone; the bias part goes to the rest", options=Omenn,
              is_batched=True),
    _built_in("attnlrp", "AttnLRP", "baselines.attnlrp", "text image", "LRP that also follows the attention weights",
              options=Attnlrp, former_options={"image_recipe": "text"}, is_batched=True),
    _built_in("gim", "GIM", "baselines.gim", "text", "A gradient with a softer softmax, against a space's embedding",
              options=ModifiedGradient, is_batched=True),
    _built_in("reslrp", "ResLRP", "baselines.reslrp", "image", "AttnLRP with a gamma rule at residual sums",
              options=Reslrp, is_batched=True),
    _built_in("dmdintel", "DMDIntel", "dmdintel.method", "text", "Dynamic modes of hidden states",
              options=Dmdintel, signed=False, fits="decoders", calibrated=True, chosen_options=("delay", "ranking"),
              diagnostics=(_RECONSTRUCTION,), report="report.dmdintel", needs_classes=_READS_THE_PROMPT,
              former_options=_FORMER_STATES | {"mode_kind": "exact"}, is_batched=True),
    _built_in("slalom_eff", "SLALOM-eff", "slalom.efficient", "text", "SLALOM from words and pairs of words",
              options=Slalom, starts_from_blank=True, diagnostics=(_HELD_OUT,), report="report.slalom"),
    _built_in("slalom_fidel", "SLALOM-fidel", "slalom.fidelity", "text", "SLALOM from deletions",
              options=Slalom, starts_from_blank=True, diagnostics=(_HELD_OUT,), report="report.slalom"),
    _built_in("pca", "PCA", "baselines.pca", "text", "DMDIntel's scores on principal directions",
              options=States, signed=False, fits="decoders", calibrated=True, former_options=_FORMER_STATES,
              report="report.dmdintel", needs_classes=_READS_THE_PROMPT, is_batched=True),
    _built_in("integrated_gradients", "Integrated gradients", "baselines.integrated_gradients", "text image",
              "Integrated gradients", options=IntegratedGradients, shared_settings=("baseline",),
              diagnostics=_PATH, starts_from_blank=True,
              if_not_converged="Remove its 'steps'. If it has none, raise its 'budget' or try the other 'baseline'."),
    _built_in("gradient_shap", "GradientSHAP", "baselines.gradient_shap", "text image", "GradientSHAP (Captum)",
              options=GradientShap, shared_settings=("baseline",), starts_from_blank=True),
    _built_in("gradient_x_input", "Gradient x input", "baselines.gradient_x_input", "text image",
              "Gradient times input", is_batched=True),
    _built_in("gradient_norm", "Gradient norm", "baselines.gradient_norm", "text", "The L1 norm of a token's gradient",
              signed=False, is_batched=True),
    _built_in("erasure", "Erasure", "baselines.erasure", "text", "The fall in probability when attention skips a word",
              needs_response=True),
    _built_in("occlusion", "Occlusion", "baselines.occlusion", "text", "The fall in the output when a word is deleted"),
    _built_in("lime", "LIME", "baselines.lime", "text", "LIME on deleted words",
              options=Surrogate, starts_from_blank=True, former_options={"recipe": "captum"}),
    _built_in("kernel_shap", "KernelSHAP", "baselines.kernel_shap", "text", "KernelSHAP on deleted words",
              options=Surrogate, starts_from_blank=True, former_options={"recipe": "captum"}),
    _built_in("context_cite", "ContextCite", "baselines.context_cite", "text", "A Lasso on randomly deleted units",
              options=ContextCite, starts_from_blank=True),
    _built_in("attention", "Attention", "baselines.attention", "text", "Attention from the positions that are read",
              options=Attention, signed=False, fits="full attention"),
    _built_in("gradcam", "Grad-CAM", "baselines.gradcam", "image", "Grad-CAM",
              options=GradCam, signed=False, fits="CNNs and plain ViTs", former_options={"upsampling": "nearest"}),
    _built_in("lrp", "LRP", "baselines.lrp", "image", "LRP with the epsilon-plus-flat rules (Zennit)",
              fits="ReLU CNNs"),
    _built_in("fullgrad", "FullGrad", "baselines.fullgrad", "image", "FullGrad", signed=False),
    _built_in("rollout", "Rollout", "baselines.rollout", "text image", "Attention rollout",
              options=Rollout, signed=False, fits="full attention"),
    _built_in("chefer", "Chefer et al.", "baselines.chefer", "text image", "Gradient-weighted attention relevance",
              options=Rollout, signed=False, fits="full attention"),
    _built_in("random", "Random", "baselines.random", "text image", "Control: uniform noise",
              signed=False, needs_model=False, is_control=True),
    _built_in("word_length", "Word length", "baselines.word_length", "text", "Control: longer words first",
              signed=False, needs_model=False, is_control=True),
    _built_in("position_control", "Position", "baselines.position", "text", "Control: earlier units first",
              signed=False, needs_model=False, is_control=True, needs_structure=True),
    _built_in("overlap_control", "Word overlap", "baselines.overlap", "text",
              "Control: words shared with the other fields and the response",
              signed=False, needs_model=False, is_control=True, needs_structure=True),
    _built_in("centre_control", "Centre", "baselines.centre", "image", "Control: a fixed blob in the picture's centre",
              signed=False, needs_model=False, is_control=True),
    # It reads the picture as the model's preprocessing crops and scales it, which an outline does not hold.
    _built_in("edge_control", "Edges", "baselines.edges", "image", "Control: the picture's edges",
              signed=False, is_control=True),
])
# fmt: on
CONTROLS = tuple(method.name for method in METHODS.built_in if method.is_control)


def register_method(name: str, *, inputs: str | Iterable[str] = "text", signed: bool = True) -> Callable[[F], F]:
    """Add `function(clf, example, *, rng, **options)`, which returns one score a word or a pixel, as a method."""
    kinds = input_kinds(inputs)

    def register(function: F) -> F:
        METHODS.add(
            Method(name=name, label=name, inputs=kinds, summary=summary_of(function), signed=signed, plugin=function)
        )
        return function

    return register
