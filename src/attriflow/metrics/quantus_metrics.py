"""Metrics computed by Quantus, one image at a time, with the same perturbations for every method."""

import hashlib
import inspect
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from statistics import fmean
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np
import torch

from attriflow.errors import AttriflowError, MadeElsewhereError, first_line
from attriflow.methods.examples import ImageExample
from attriflow.metrics.cases import Case, Context, Key, Results, is_uninformative
from attriflow.metrics.quantus_catalogue import describe, offered_metric, result_name
from attriflow.metrics.quantus_options import checked_arguments
from attriflow.metrics.quantus_repairs import Explain, attribution_batch, fitted_arguments, perturb_only_once, repaired
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.seeding import seeded_globals

if TYPE_CHECKING:
    from quantus import Metric as Scorer

__all__ = ["Logits", "build_metric", "describe", "evaluate", "score"]


class _BlankMapError(Exception):
    """Explaining a changed image or model gave a heat map that is constant or all negative, which Quantus refuses."""


def _import_quantus() -> ModuleType:
    try:
        import quantus
    except ImportError as error:
        raise AttriflowError(
            f"Quantus cannot be imported ({first_line(error)}). On a machine without libGL, run "
            "`pip uninstall opencv-python` and `pip install --force-reinstall --no-deps opencv-python-headless`."
        ) from None
    return quantus


_quantus = _import_quantus()  # With this module, which a job imports before it measures any time.


def build_metric(metric: str, arguments: Mapping[str, object]) -> "Scorer":
    """Construct the Quantus metric whose class has this name. Raises an error if it, or an option, cannot work here."""
    offered_metric(metric)
    # ModelParameterRandomisation is MPRT's old name. Its class hides its arguments, and prints a notice when made.
    metric_class = getattr(_quantus, "MPRT" if metric == "ModelParameterRandomisation" else metric)
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(metric_class).parameters.items()
        if name != "kwargs"
    }
    try:
        return metric_class(**checked_arguments(metric, arguments, defaults))
    except (AssertionError, ValueError, TypeError) as error:
        reason = first_line(error) if str(error) else "a value is not one of its choices"
        raise AttriflowError(f"Quantus's {metric} refuses its options ({reason}). Correct them.") from None


class Logits(torch.nn.Module):
    """Our image classifier as the torch module that Quantus expects, from pixels to logits.

    With `remember`, an input that was seen before costs no forward pass.
    """

    def __init__(self, clf: ImageClassifier, remember: bool) -> None:
        super().__init__()
        # Randomisation metrics redraw the weights of a deep copy, whose `model` is still its `clf`'s.
        self.clf, self.model = clf, clf.model
        self.seen: dict[bytes, torch.Tensor] | None = {} if remember else None
        self.training = False

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        clf = self.clf
        if self.seen is None:
            return clf.forward(pixels.to(clf.device, clf.dtype)).float()
        key = hashlib.sha256(pixels.cpu().contiguous().numpy().data).digest()
        if key not in self.seen:
            self.seen[key] = clf.forward(pixels.to(clf.device, clf.dtype)).float()
        return self.seen[key]


def evaluate(cases: Iterable[Case], context: Context, *, metric: str, draws: int = 1, **arguments: object) -> Results:
    """Yield each map's value on the Quantus metric whose class is called `metric`, as the mean of `draws` runs."""
    perturbs_once = metric == "FaithfulnessCorrelation"
    # Logits cannot be remembered for the other metrics, which change the weights or watch the layers at work.
    remember = offered_metric(metric).judges in ("truth", "sizes", "zeros") and not perturbs_once
    name = result_name(metric, arguments)
    for case in cases:
        model, pixels = Logits(context.clf, remember), case.example.pixels
        fitted = fitted_arguments(metric, set(arguments), model, pixels, len(context.clf.labels))
        by_method: dict[Key, list[float | None]] = {key: [] for key in case.explanations}
        rng = context.rng("quantus", case)
        for _ in range(draws):
            # ROAD remembers the size of its first image, so each gets a scorer of its own.
            scorer = build_metric(metric, fitted | arguments)
            if perturbs_once:
                perturb_only_once(scorer, context.clf)
            seed = int(rng.integers(2**32))
            for key, explanation in case.explanations.items():
                explain_again = partial(_explain_again, context, key)
                by_method[key].append(
                    score(scorer, model, pixels, case.predicted, explanation.scores, seed, explain_again)
                )
        for key, values in by_method.items():
            defined = [value for value in values if value is not None]
            yield case, key, {name: fmean(defined) if defined else None}


def score(
    scorer: "Scorer",
    model: Logits,
    pixels: torch.Tensor,
    target: int,
    scores: np.ndarray,
    seed: int,
    explain_again: Explain | None = None,
) -> float | None:
    """One map's value on a Quantus metric, or None if that is undefined. The `seed` fixes Quantus's random draws."""
    if is_uninformative(scores):
        return None
    metric = type(scorer).__name__
    batch = {
        "x_batch": pixels[None].float().cpu().numpy(),
        "y_batch": np.array([target]),
        "a_batch": attribution_batch(metric, scores, len(pixels)),
    }
    with seeded_globals(seed), warnings.catch_warnings(), repaired(explain_again):
        warnings.simplefilter("ignore")
        try:
            result = scorer(
                model=model, **batch, channel_first=True, device=str(pixels.device), explain_func=explain_again
            )
        except (_BlankMapError, MadeElsewhereError):
            return None
        except (AssertionError, AttributeError, LookupError, ValueError, TypeError) as error:
            size = " x ".join(map(str, pixels.shape))
            raise AttriflowError(
                f"Quantus's {metric} failed on an image of {size} values ({first_line(error)}). Check its options."
            ) from None
    numbers = list(_all_numbers(result))
    return float(np.mean(numbers)) if numbers and np.isfinite(numbers).all() else None


def _all_numbers(result: object) -> Iterable[float]:
    """All the numbers in a Quantus result, to be averaged. Some metrics give a curve, or a number for each layer."""
    if isinstance(result, dict):
        # MPRT's "original" compares the map with itself, before any layer is redrawn.
        result = [value for name, value in result.items() if name != "original"]
    return np.asarray(result, float).ravel().tolist()


def _explain_again(
    context: Context, key: Key, model: Logits, inputs: np.ndarray, targets: np.ndarray, **_: object
) -> np.ndarray:
    """Run the method `key` on the images or the model that Quantus has changed. This is Quantus's `explain_func`."""
    assert context.explainer is not None
    clf = model.clf
    rows = torch.as_tensor(inputs).to(clf.device, clf.dtype)
    examples = [ImageExample(clf, pixels, int(target)) for pixels, target in zip(rows, targets, strict=True)]
    maps = np.stack([context.explainer(key, example) for example in examples])[:, None]
    if np.ptp(maps) == 0 or maps.max() < 0:
        raise _BlankMapError
    return maps
