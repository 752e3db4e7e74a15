"""The table of built-in methods, with each one's options and the models that it fits. Nothing here imports torch.

`contracts.py` says which functions a method's module defines.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pydantic import Field, NonNegativeInt, PositiveInt

from attriflow.declarations.metric import Metric, diagnostic
from attriflow.declarations.task import GENERATE, TaskKind
from attriflow.methods.baselines.captum_options import ALGORITHMS, Captum, captum_entry
from attriflow.methods.contracts import MethodModule
from attriflow.registry import Entry, Registry, input_kinds, summary_of
from attriflow.settings import Settings

F = TypeVar("F", bound=Callable[..., object])


@dataclass(frozen=True, kw_only=True)
class Method(Entry):
    """A method's entry in the registry: all that the program must know about the method without importing it."""

    label: str
    """The method's name in reports and figures, such as "Integrated gradients"."""
    signed: bool = True
    """Whether a negative score counts against the explained output."""
    fits: str = "any model"
    """The models that the method can explain, in words, as `attriflow list` shows them."""
    needs_model: bool = True
    """Whether the method needs the loaded model. If not, it gets just the texts and the scores' shape, and no GPU."""
    is_control: bool = False
    """Whether the method is a control: one that never runs the model, and that the other methods must beat."""
    needs_structure: bool = False
    """Whether this is a control (a trivial method to beat) that a study runs only on certain inputs.

    Those are inputs with several texts, such as a question and a context, or with a response.
    """
    needs_classes: str | None = None
    """For a method that can explain only classifiers, the reason why, as the end of an error message."""
    needs_response: bool = False
    """Whether the method can explain only a generated text."""
    starts_from_blank: bool = False
    """Whether the method's scores are relative to an input without any of the scored words, as LIME's and IG's are.

    For a task such as the similarity of two texts, such a method explains one text at a time.
    """
    is_batched: bool = False
    """Whether the method's module defines `explain_batch`, for several examples at once, in place of `explain`."""
    made_elsewhere: bool = False
    """Whether the method only looks up scores that were made elsewhere. It then has no time of its own, and a metric
    cannot run it again on another input or with other weights."""
    shared_settings: tuple[str, ...] = ()
    """The names of the options, such as `baseline`, whose defaults come from the study's `evaluation` section."""
    if_not_converged: str | None = None
    """For an iterative method, the advice that is shown if its scores add up to something far from the output."""
    calibrated: bool = False
    """Whether a study chooses some of the method's options on validation texts. See `contracts.Calibrates`."""
    tuned_by_default: Mapping[str, list[object]] = field(default_factory=dict)
    """The values that a study tries for some options without being asked to, as if they stood under the config's
    `tune`. It tries none of them if the config names one of these options."""
    diagnostics: tuple[Metric, ...] = ()
    """The declarations of the numbers that the method gives about its own fit."""
    report: str | None = None
    """The name of a module below `attriflow`, whose `panels` adds the method's own figures to the report."""
    former_options: Mapping[str, str] = field(default_factory=dict)
    """For each option that older MLflow runs lack, the value that does what the method did before it had the option."""

    def load(self) -> MethodModule:
        """Import the module of a built-in method."""
        return super().load()

    def why_not(self, task: TaskKind) -> str | None:
        """Return a sentence that says why the method cannot explain a model of this task, or `None` if it can."""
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
    """How a product of two input-dependent factors, as in SwiGLU, is attributed. `symmetric` gives half to each factor.
    `gate` holds the factor that comes from an activation function fixed."""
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
    """The layer whose hidden states are read, counted from 0. By default DMDIntel's rule chooses it, on a study's
    validation texts or else on fixed sentences. See `threshold`."""
    layer_offset: int = 0
    """A number that is added to the index of the chosen layer. The sum is clipped to the model's layers."""
    threshold: float = 0.25
    """When the layer is chosen automatically, only layers with a cosine below this qualify. That is the mean cosine
    between a text's hidden states and the state at the token before the text."""
    debias: bool = True
    """Subtract the instruction bias from each token's state. That bias is the state at the token before the text, and
    stands for the prompt's effect."""
    bias: Literal["before_text", "empty_prompt"] = "before_text"
    """Which hidden state `debias` subtracts. Leave it at `before_text`. `rerun` sets `empty_prompt`, the last state of
    the prompt without a text, to repeat a run that was stored before this option existed."""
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
    """The input at which the gradients' path starts: zeros, or the mean embedding (for images, the picture's mean
    colour)."""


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
    """The number of random subsets of the words, or sentences or passages, to fit on. Each costs one forward pass."""
    alpha: float = Field(default=0.01, gt=0)
    """The penalty of the Lasso regression whose weights are the scores."""


class StoredOptions(Settings):
    path: str = Field(min_length=1)
    """The file of [scores made elsewhere](../docs/stored-scores.md), or for images their folder. It may hold
    `{dataset}`, `{model}` and `{seed}`."""
    signed: bool | None = None
    """Whether a negative score counts against the explained output. By default, whether any score is negative. With
    `false`, a word gets the largest of its tokens' scores, and not their sum."""
    upsampling: Literal["bilinear", "nearest"] = "bilinear"
    """How a coarse map is enlarged to the picture's size."""


_TEXT = ("text",)
_IMAGE = ("image",)
_TEXT_AND_IMAGE = ("text", "image")
_FORMER_STATE_OPTIONS = {"bias": "empty_prompt", "precision": "model"}
_READS_THE_PROMPT = "it reads only the prompt's states, which are the same for every response"
_DISCARDED_SHARE = diagnostic(
    "discarded_share", "discarded share", "The share of the exact map that smoothing discards.", 1
)
_HELD_OUT_ERROR = diagnostic(
    "heldout_error", "held-out error", "The surrogate's error on queries that it was not fitted on."
)
_RECONSTRUCTION_ERROR = diagnostic(
    "reconstruction_error/{kind}", "reconstruction error, {kind}", "How far the modes' rollout misses the states."
)
_DEEPLIFT_RESIDUAL = diagnostic(
    "deeplift_residual", "DeepLift residual", "How far DeepLift misses the output's change, over max(1, |output|)."
)
_PATH_DIAGNOSTICS = (
    diagnostic("path_gradients", "gradients", "The gradients that integrated gradients took to converge."),
    diagnostic("path_residual", "path residual", "The sum of the relative residuals along the path, in size."),
)
# fmt: off
METHODS = Registry("method", [
    Method(name="omenn", label="OMENN", module="methods.omenn.method", inputs=_TEXT_AND_IMAGE,
           summary="The exact affine decomposition", options=Omenn, is_batched=True),
    Method(name="omenn_smoothed", label="OMENN smoothed", module="methods.omenn.smoothed", inputs=_IMAGE,
           summary="OMENN's display version", options=Smoothed, signed=False, diagnostics=(_DISCARDED_SHARE,),
           is_batched=True),
    Method(name="omenn_layers", label="OMENN over blocks", module="methods.omenn.layers", inputs=_TEXT_AND_IMAGE,
           summary="The mean of OMENN's decompositions at each block", options=Omenn, is_batched=True),
    Method(name="omenn_weight", label="OMENN without bias", module="methods.omenn.weight", inputs=_TEXT_AND_IMAGE,
           summary="OMENN's weight part alone; the bias part goes to the rest", options=Omenn, is_batched=True),
    Method(name="attnlrp", label="AttnLRP", module="methods.baselines.attnlrp", inputs=_TEXT_AND_IMAGE,
           summary="LRP that also follows the attention weights", options=Attnlrp,
           former_options={"image_recipe": "text"}, is_batched=True),
    Method(name="gim", label="GIM", module="methods.baselines.gim", inputs=_TEXT,
           summary="A gradient with a softer softmax, against a space's embedding", options=ModifiedGradient,
           is_batched=True),
    Method(name="reslrp", label="ResLRP", module="methods.baselines.reslrp", inputs=_IMAGE,
           summary="AttnLRP with a gamma rule at residual sums", options=Reslrp, is_batched=True),
    Method(name="dmdintel", label="DMDIntel", module="methods.dmdintel.method", inputs=_TEXT,
           summary="Dynamic modes of hidden states", options=Dmdintel, signed=False, fits="decoders", calibrated=True,
           tuned_by_default={"delay": [1, "auto"], "ranking": ["amplitude", "time_averaged"]},
           diagnostics=(_RECONSTRUCTION_ERROR,), report="report.dmdintel",
           needs_classes=_READS_THE_PROMPT, former_options=_FORMER_STATE_OPTIONS | {"mode_kind": "exact"},
           is_batched=True),
    Method(name="slalom_eff", label="SLALOM-eff", module="methods.slalom.efficient", inputs=_TEXT,
           summary="SLALOM from words and pairs of words", options=Slalom, starts_from_blank=True,
           diagnostics=(_HELD_OUT_ERROR,), report="report.slalom"),
    Method(name="slalom_fidel", label="SLALOM-fidel", module="methods.slalom.fidelity", inputs=_TEXT,
           summary="SLALOM from deletions", options=Slalom, starts_from_blank=True, diagnostics=(_HELD_OUT_ERROR,),
           report="report.slalom"),
    Method(name="pca", label="PCA", module="methods.baselines.pca", inputs=_TEXT,
           summary="DMDIntel's scores on principal directions", options=States, signed=False, fits="decoders",
           calibrated=True, former_options=_FORMER_STATE_OPTIONS, report="report.dmdintel",
           needs_classes=_READS_THE_PROMPT, is_batched=True),
    Method(name="integrated_gradients", label="Integrated gradients", module="methods.baselines.integrated_gradients",
           inputs=_TEXT_AND_IMAGE, summary="Integrated gradients", options=IntegratedGradients,
           shared_settings=("baseline",), diagnostics=_PATH_DIAGNOSTICS, starts_from_blank=True,
           if_not_converged="Remove its 'steps'. If it has none, raise its 'budget' or try the other 'baseline'."),
    Method(name="gradient_shap", label="GradientSHAP", module="methods.baselines.gradient_shap", inputs=_TEXT_AND_IMAGE,
           summary="GradientSHAP (Captum)", options=GradientShap, shared_settings=("baseline",),
           starts_from_blank=True),
    Method(name="gradient_x_input", label="Gradient x input", module="methods.baselines.gradient_x_input",
           inputs=_TEXT_AND_IMAGE, summary="Gradient times input", is_batched=True),
    Method(name="gradient_norm", label="Gradient norm", module="methods.baselines.gradient_norm", inputs=_TEXT,
           summary="The L1 norm of a token's gradient", signed=False, is_batched=True),
    Method(name="erasure", label="Erasure", module="methods.baselines.erasure", inputs=_TEXT,
           summary="The fall in probability when attention skips a word", needs_response=True),
    Method(name="occlusion", label="Occlusion", module="methods.baselines.occlusion", inputs=_TEXT,
           summary="The fall in the output when a word is deleted"),
    Method(name="lime", label="LIME", module="methods.baselines.lime", inputs=_TEXT,
           summary="LIME on deleted words", options=Surrogate, starts_from_blank=True,
           former_options={"recipe": "captum"}),
    Method(name="kernel_shap", label="KernelSHAP", module="methods.baselines.kernel_shap", inputs=_TEXT,
           summary="KernelSHAP on deleted words", options=Surrogate, starts_from_blank=True,
           former_options={"recipe": "captum"}),
    Method(name="context_cite", label="ContextCite", module="methods.baselines.context_cite", inputs=_TEXT,
           summary="A Lasso on randomly deleted units", options=ContextCite, starts_from_blank=True),
    Method(name="attention", label="Attention", module="methods.baselines.attention", inputs=_TEXT,
           summary="Attention from the positions that are read", options=Attention, signed=False,
           fits="full attention"),
    Method(name="gradcam", label="Grad-CAM", module="methods.baselines.gradcam", inputs=_IMAGE,
           summary="Grad-CAM", options=GradCam, signed=False, fits="CNNs and plain ViTs",
           former_options={"upsampling": "nearest"}),
    Method(name="lrp", label="LRP", module="methods.baselines.lrp", inputs=_IMAGE,
           summary="LRP with the epsilon-plus-flat rules (Zennit)", fits="ReLU CNNs"),
    Method(name="fullgrad", label="FullGrad", module="methods.baselines.fullgrad", inputs=_IMAGE,
           summary="FullGrad", signed=False),
    Method(name="rollout", label="Rollout", module="methods.baselines.rollout", inputs=_TEXT_AND_IMAGE,
           summary="Attention rollout", options=Rollout, signed=False, fits="full attention"),
    Method(name="chefer", label="Chefer et al.", module="methods.baselines.chefer", inputs=_TEXT_AND_IMAGE,
           summary="Gradient-weighted attention relevance", options=Rollout, signed=False, fits="full attention"),
    Method(name="captum", label="Captum", module="methods.baselines.captum_classes", inputs=_TEXT_AND_IMAGE,
           summary="One of Captum's classes, such as DeepLift", options=Captum, shared_settings=("baseline",),
           diagnostics=(_DEEPLIFT_RESIDUAL,), starts_from_blank=True,
           if_not_converged="Raise its 'n_steps', or use integrated_gradients, which adds steps until it converges."),
    Method(name="chefer_lrp", label="Chefer et al., LRP", module="methods.baselines.chefer_lrp", inputs=_IMAGE,
           summary="Attention's LRP relevance, weighted by its gradient", options=Rollout, signed=False,
           fits="plain ViTs"),
    Method(name="stored", label="Stored scores", module="methods.stored.method", inputs=_TEXT_AND_IMAGE,
           summary="Scores made elsewhere, such as by SHAP or Inseq", options=StoredOptions, is_batched=True,
           made_elsewhere=True),
    Method(name="random", label="Random", module="methods.baselines.random", inputs=_TEXT_AND_IMAGE,
           summary="Control: uniform noise", signed=False, needs_model=False, is_control=True),
    Method(name="word_length", label="Word length", module="methods.baselines.word_length", inputs=_TEXT,
           summary="Control: longer words first", signed=False, needs_model=False, is_control=True),
    Method(name="position_control", label="Position", module="methods.baselines.position", inputs=_TEXT,
           summary="Control: earlier units first", signed=False, needs_model=False, is_control=True,
           needs_structure=True),
    Method(name="overlap_control", label="Word overlap", module="methods.baselines.overlap", inputs=_TEXT,
           summary="Control: words shared with the other fields and the response", signed=False, needs_model=False,
           is_control=True, needs_structure=True),
    Method(name="centre_control", label="Centre", module="methods.baselines.centre", inputs=_IMAGE,
           summary="Control: a fixed blob in the picture's centre", signed=False, needs_model=False, is_control=True),
    # This control needs the model for its preprocessing, which crops and scales the picture.
    Method(name="edge_control", label="Edges", module="methods.baselines.edges", inputs=_IMAGE,
           summary="Control: the picture's edges", signed=False, is_control=True),
], hint=lambda name: captum_entry(name) if name in ALGORITHMS else None)
# fmt: on
DEFAULT_METHODS = ("omenn", "integrated_gradients", "gradient_x_input")
"""The methods that are compared if the user names none."""
CONTROLS = tuple(method.name for method in METHODS.built_in if method.is_control)
"""The names of the controls: the methods that never run the model, such as random scores."""


def controls_for(inputs: Collection[str], has_structure: bool) -> list[Method]:
    """The controls for these kinds of input. `has_structure` says that some input is more than one text to classify."""
    controls = (method for method in METHODS.built_in if method.is_control and set(inputs) & set(method.inputs))
    return [control for control in controls if has_structure or not control.needs_structure]


def register_method(name: str, *, inputs: str | Iterable[str] = "text", signed: bool = True) -> Callable[[F], F]:
    """Return a decorator that adds your function as a method, for `explain` and for studies.

    The function is called as `function(clf, example, *, rng, **options)`. `clf` is the loaded model, `example` is the
    input to explain, and `rng` is a NumPy generator that is seeded for that input. The function returns one score for
    each of `example.words`, or for a picture a map of shape (height, width).

    Args:
        name: The method's name, of letters, digits and `_`. It cannot be that of a built-in method.
        inputs: What the method explains: `"text"`, `"image"`, or a list of both.
        signed: Whether a negative score counts against the explained output.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Example:
        >>> @attriflow.register_method("leave_one_out")
        ... def leave_one_out(clf, example, *, rng):
        ...     positions = set(range(len(example.words)))
        ...     shortened = [example.keeping(positions - {deleted}) for deleted in sorted(positions)]
        ...     return example.output - example.outputs(shortened)
        >>> clf = attriflow.load_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        >>> (explanation,) = attriflow.explain(clf, ["The battery is awful."], method="leave_one_out")
    """
    kinds = input_kinds(inputs)

    def register(function: F) -> F:
        METHODS.add(
            Method(name=name, label=name, inputs=kinds, summary=summary_of(function), signed=signed, plugin=function)
        )
        return function

    return register
