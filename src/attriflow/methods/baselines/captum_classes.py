"""Any of Captum's classes as a method, run on an example's embeddings or pixels (Kokhlikyan et al. 2020).

Captum computes the attributions. Our own choices are the groups of inputs that are removed together, the default layer,
window and noise, and how the result becomes one score for each unit of text or each pixel.
"""

import warnings
from collections.abc import Callable
from inspect import signature
from typing import cast

import captum.attr
import numpy as np
import torch
from torch import Tensor, nn

from attriflow.errors import AttriflowError, CaveatWarning, UnsupportedError, suggest
from attriflow.methods.baselines.attention_maps import patch_grid, upsampled
from attriflow.methods.baselines.captum_hooks import (
    DEEPLIFT,
    Survey,
    caveat_of,
    changed_modules,
    survey_of,
    without_reuse,
)
from attriflow.methods.baselines.captum_options import ALGORITHMS, TUNNEL, Captum
from attriflow.methods.baselines.gradcam import has_channels_last
from attriflow.methods.baselines.gradients import baseline_for, differentiable_input
from attriflow.methods.examples import ImageExample, Model, TextExample, as_array
from attriflow.methods.explanation import Scores
from attriflow.methods.timing import untimed
from attriflow.models.running.as_module import ExplainedOutput
from attriflow.models.running.quantised import quantised_layer
from attriflow.models.running.text_model import without_adapter
from attriflow.registry import blaming
from attriflow.seeding import seeded_globals

AnyExample = TextExample | ImageExample
_PATCH = 16
_MOST_PERMUTED = 7
"""`ShapleyValues` runs the model n times for each of the n! orders of n features, which is 35,280 times for seven."""
_ROUTINE_WARNINGS = (
    "Setting (forward, )?backward hooks|This method computes finite diff|You are providing multiple inputs"
)


def explain(clf: Model, example: AnyExample, *, rng: np.random.Generator, **options: object) -> Scores:
    settings = Captum.model_validate(options)
    if ALGORITHMS[settings.core].is_grad_cam and isinstance(example, TextExample):
        raise UnsupportedError(f"Captum's {settings.core} explains image models only.")
    module = example.as_module()
    layer = _named_layer(example, settings.layer) if settings.layer else module.input
    takes_gradients = issubclass(getattr(captum.attr, settings.core), captum.attr.GradientAttribution)
    inputs = differentiable_input(example).requires_grad_(takes_gradients)
    baseline = baseline_for(example, inputs, settings.baseline)
    with untimed():
        start = baseline.clone().requires_grad_(takes_gradients)
        survey = survey_of(module, start, layer, bool(settings.attribute_to_layer_input))
    if settings.layer:
        _check_layer(example, settings, layer, survey)
    change = example.output - survey.output
    with (
        seeded_globals(int(rng.integers(2**32))),
        without_reuse(clf.model, changed_modules(settings.core, survey)),
        blaming(settings.title, None),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", _ROUTINE_WARNINGS)
        attribution = _attribute(example, settings, module, layer, inputs, baseline)
        residual = None
        if settings.core in DEEPLIFT:
            is_plain = settings.algorithm == "DeepLift" and settings.is_signed
            with untimed():
                plain = attribution if is_plain else captum.attr.DeepLift(module).attribute(inputs, baseline)
            residual = abs(change - float(as_array(plain).sum())) / max(1, abs(example.output))
    scores = Scores(_scores(example, settings, layer, attribution.detach()), signed=settings.is_signed)
    scores.details["algorithm"] = settings.algorithm
    if residual is not None:
        scores.diagnostics["deeplift_residual"] = residual
    adds_up = residual is None or residual <= max(1e-3, 8 * torch.finfo(clf.dtype).eps)
    if caveat := caveat_of(settings.core, survey, adds_up) or _too_few_samples(example, settings, inputs):
        scores.details["caveat"] = caveat
        if caveat not in clf.calibrations:  # Once for each call of `explain`, and not for each example.
            clf.calibrations[caveat] = True
            warnings.warn(caveat, CaveatWarning, stacklevel=2)
    if settings.algorithm.endswith("IntegratedGradients") and settings.is_signed and not settings.layer:
        scores.rest = survey.output
    return scores


def _attribute(
    example: AnyExample, settings: Captum, module: ExplainedOutput, layer: nn.Module, inputs: Tensor, baseline: Tensor
) -> Tensor:
    """Build Captum's class, and call it. The result has the shape of `inputs`, or of the layer's values."""
    core = settings.core
    # A quantised layer's values depend on all that shares a pass.
    rows = 1 if quantised_layer(module.model) else example.rows_a_batch
    arguments: dict[str, object] = {"internal_batch_size": rows, "perturbations_per_eval": rows}
    if settings.algorithm == TUNNEL:
        # Captum's noise of 1 would drown embeddings, whose values are often twenty times smaller.
        arguments |= {"nt_samples_batch_size": 1, "stdevs": inputs.std().item() / 2}
    arguments |= settings.model_dump(exclude_none=True) | {"layer": layer, "baselines": baseline}
    if "patch" in ALGORITHMS[core].options:
        arguments["feature_mask"] = mask = _feature_mask(example, settings, inputs)
        features = int(mask.max()) + 1
        if core == "ShapleyValues" and features > _MOST_PERMUTED:
            raise AttriflowError(
                f"Captum's ShapleyValues tries every order of an input's {features} units or patches, which takes too "
                f"long above {_MOST_PERMUTED}. Use ShapleyValueSampling, or larger units."
            )
        if core == "KernelShap" and features == 1:  # Captum's sampler fails, and the Shapley value is this.
            core = "FeatureAblation"
    if core == "Occlusion":
        arguments |= _window(settings, inputs)

    def accepted_by(function: Callable[..., object]) -> dict[str, object]:
        return {name: value for name, value in arguments.items() if name in signature(function).parameters}

    constructor = getattr(captum.attr, core)
    method = constructor(module, **accepted_by(constructor))
    keywords = accepted_by(method.attribute)
    if settings.algorithm == TUNNEL:
        method = captum.attr.NoiseTunnel(method)
        keywords |= accepted_by(method.attribute)
    attribution = method.attribute(inputs, **keywords)
    return attribution[0] if isinstance(attribution, tuple) else attribution


def _feature_mask(example: AnyExample, settings: Captum, inputs: Tensor) -> Tensor:
    """Number the groups of `inputs` that are removed together: the tokens of each unit, or the pixels of each patch."""
    if isinstance(example, TextExample):
        groups = torch.from_numpy(np.unique(example.word_of_token, return_inverse=True)[1])[None, :, None]
    else:
        rows, columns = (torch.arange(size) // (settings.patch or _PATCH) for size in example.shape)
        groups = (rows[:, None] * (columns[-1] + 1) + columns)[None, None]
    return groups.to(inputs.device)


def _too_few_samples(example: AnyExample, settings: Captum, inputs: Tensor) -> str | None:
    """A sentence of warning if a linear model is fitted to no more samples than it has weights. Otherwise None."""
    if settings.core not in ("Lime", "KernelShap"):
        return None
    samples = settings.n_samples or signature(captum.attr.Lime.attribute).parameters["n_samples"].default
    if samples > int(_feature_mask(example, settings, inputs).max()) + 1:
        return None
    return (
        f"Captum's {settings.core} draws {samples} samples, and some inputs have at least as many units or patches, so "
        "the samples do not determine their scores. Raise 'n_samples'."
    )


def _window(settings: Captum, inputs: Tensor) -> dict[str, tuple[int, ...]]:
    """`Occlusion`'s window and steps, cut to fit `inputs`. A lone number spans all channels, or a whole embedding."""
    sizes = tuple(inputs.shape[1:])
    is_text = len(sizes) == 2

    def shape_of(name: str, value: int | list[int]) -> tuple[int, ...]:
        if isinstance(value, int):
            value = [value, sizes[1]] if is_text else [sizes[0], value, value]
        if len(value) != len(sizes):
            axes = "tokens, width" if is_text else "channels, height, width"
            raise AttriflowError(f"'{name}' is {value}. Give one number, or the {len(sizes)} numbers [{axes}].")
        return tuple(map(min, value, sizes))

    window = shape_of("sliding_window_shapes", settings.sliding_window_shapes or (1 if is_text else _PATCH))
    strides = [1, window[1]] if is_text else [window[0], *(max(1, side // 2) for side in window[1:])]
    return {"sliding_window_shapes": window, "strides": shape_of("strides", settings.strides or strides)}


def _named_layer(example: AnyExample, name: str) -> nn.Module:
    """The model's module with this name, or the only one whose name ends in it. An adapter changes no name."""
    modules = dict(without_adapter(example.clf.model).named_modules())
    if name in modules:
        return modules[name]
    matches = [full_name for full_name in modules if full_name.endswith(f".{name}")]
    if len(matches) == 1:
        return modules[matches[0]]
    if matches:
        raise AttriflowError(f"{len(matches)} layers end in '{name}', such as '{matches[-1]}'. Give a whole name.")
    raise AttriflowError(f"The model has no layer '{name}'. {suggest(name, modules)}")


def _check_layer(example: AnyExample, settings: Captum, layer: nn.Module, survey: Survey) -> None:
    """Refuse a layer unless it runs once, and has one tensor whose values belong to the input's tokens or pixels."""

    def refusal(reason: str) -> UnsupportedError:
        return UnsupportedError(f"The layer '{settings.layer}' {reason}. Name another with the option 'layer'.")

    if survey.calls[layer] != 1:
        raise refusal(f"runs {survey.calls[layer]} times in a pass, and Captum needs it to run once")
    values = survey.layer_values[0] if len(survey.layer_values) == 1 else None
    if not isinstance(values, Tensor):
        raise refusal(f"has no single tensor as its {'input' if settings.attribute_to_layer_input else 'output'}")
    if isinstance(example, TextExample):
        model = without_adapter(example.clf.model)
        # A decoder's states belong to the response, even if that is as long as the input.
        is_in_decoder = model.config.is_encoder_decoder and layer not in set(model.get_encoder().modules())
        if is_in_decoder or values.shape[:-1] != (1, len(example.encoded.ids)):
            raise refusal("does not give one vector for each token of the input")
    elif ALGORITHMS[settings.core].is_grad_cam:
        if values.ndim != 4 or _has_channels_last(values, example, layer):
            raise refusal("gives no feature map with its channels first, which Captum's Grad-CAM needs")
    elif len(values) != 1 or not (values.ndim == 4 or (values.ndim == 3 and patch_grid(values[0].T) is not None)):
        raise refusal("gives neither a feature map nor a square grid of tokens")


def _has_channels_last(values: Tensor, example: ImageExample, layer: nn.Module) -> bool:
    return values.shape[1:] != example.pixels.shape and has_channels_last(values, example, layer)


def _scores(example: AnyExample, settings: Captum, layer: nn.Module, attribution: Tensor) -> np.ndarray:
    """Turn Captum's result (1, ...) into one score for each unit of text, or for each pixel."""
    values = (attribution if settings.is_signed else attribution.abs()).double()[0]
    options = ALGORITHMS[settings.core].options
    # A class that removes a group of inputs repeats the group's value for each member, so a sum would multiply it.
    over_channels = torch.mean if "perturbations_per_eval" in options else torch.sum
    if isinstance(example, TextExample):
        token_scores = as_array(over_channels(values, -1))
        if settings.layer:
            token_scores = token_scores[example.token_positions]
        if "patch" in options and settings.is_signed:
            token_scores = token_scores / np.bincount(example.word_of_token)[example.word_of_token]
        return example.pool(token_scores, signed=settings.is_signed)
    if values.ndim == 2:
        return upsampled(cast(Tensor, patch_grid(values.sum(-1))), example)
    is_last = bool(settings.layer) and not ALGORITHMS[settings.core].is_grad_cam
    is_last = is_last and _has_channels_last(attribution, example, layer)
    grid = over_channels(values, -1 if is_last else 0)
    return as_array(grid) if grid.shape == example.shape else upsampled(grid, example, "bilinear")
