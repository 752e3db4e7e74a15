"""Metrics computed by Quantus, one image at a time, with the same perturbations for every method."""

import hashlib
import inspect
import re
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

from attriflow.errors import AttriflowError, first_line, suggest
from attriflow.methods.examples import ImageExample
from attriflow.metric import Direction, Metric
from attriflow.metrics.cases import Case, Context, Key, Results, is_uninformative
from attriflow.models.image import ImageClassifier
from attriflow.seeding import seeded_globals


def _quantus() -> Any:
    try:
        import quantus
    except ImportError as error:
        raise AttriflowError(
            f"Quantus cannot be imported ({first_line(error)}). On a machine without libGL, run "
            "`pip uninstall opencv-python` and `pip install --force-reinstall --no-deps opencv-python-headless`."
        ) from None
    return quantus


def _classes() -> dict[str, Any]:
    quantus = _quantus()
    members = inspect.getmembers(quantus, inspect.isclass)
    return {name: kind for name, kind in members if issubclass(kind, quantus.Metric) and kind is not quantus.Metric}


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def describe(metric: str) -> Metric:
    """Any Quantus metric, as Quantus itself describes it."""
    kind = next(kind for name, kind in _classes().items() if _snake_case(name) == metric)
    direction: Direction = "lower" if kind.score_direction.name == "LOWER" else "higher"
    return Metric(name=metric, label=kind.name, direction=direction, description=f"Quantus: {kind.name}.")


def build_metric(metric: str, arguments: dict[str, Any]) -> Any:
    if metric not in (classes := _classes()):
        raise AttriflowError(f"Quantus has no metric '{metric}'. {suggest(metric, classes)}")
    known = [name for name in inspect.signature(classes[metric]).parameters if name != "kwargs"]
    for name in arguments.keys() - set(known):
        raise AttriflowError(f"Quantus's {metric} has no argument '{name}'. {suggest(name, known)}")
    # Quantus's own "black" is each image's minimum, which no attribution here is measured from.
    defaults = {"perturb_baseline": 0.0, "return_aggregate": False, "disable_warnings": True}
    return classes[metric](**{name: value for name, value in defaults.items() if name in known} | arguments)


class Logits(torch.nn.Module):
    """The classifier as Quantus wants it. With `remember`, an input that was seen before costs no forward pass."""

    def __init__(self, clf: ImageClassifier, remember: bool) -> None:
        super().__init__()
        self.model, self.preprocessing, self.labels, self.resize_to = (
            clf.model,
            clf.preprocessing,
            clf.labels,
            clf.resize_to,
        )
        self.seen: dict[bytes, torch.Tensor] | None = {} if remember else None
        self.training = False

    @property
    def clf(self) -> ImageClassifier:
        """Built anew, because randomisation metrics hand back a copy of this module with other weights."""
        return ImageClassifier(self.model, self.preprocessing, self.labels, self.resize_to)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        clf = self.clf
        if self.seen is None:
            return clf.forward(pixels.to(clf.device, clf.dtype)).float()
        key = hashlib.sha256(pixels.cpu().contiguous().numpy().data).digest()
        if key not in self.seen:
            self.seen[key] = clf.forward(pixels.to(clf.device, clf.dtype)).float()
        return self.seen[key]


def evaluate(cases: Iterable[Case], context: Context, *, metric: str, **arguments: Any) -> Results:
    scorer = build_metric(metric, arguments)
    for case in cases:
        # Only faithfulness metrics leave the weights alone.
        model = Logits(context.clf, remember=scorer.evaluation_category.name == "FAITHFULNESS")
        seed = int(context.rng("quantus", case).integers(2**32))
        for key, explanation in case.explanations.items():
            again = partial(_explain_again, context, key)
            value = score(scorer, model, case.example.pixels, case.predicted, explanation.scores, seed, again)
            yield case, key, {_snake_case(metric): value}


def score(
    scorer: Any, model: Logits, pixels: torch.Tensor, target: int, scores: np.ndarray, seed: int, again: Any = None
) -> float | None:
    if is_uninformative(scores):
        return None
    batch = {
        "x_batch": pixels[None].float().cpu().numpy(),
        "y_batch": np.array([target]),
        "a_batch": scores[None, None],
    }
    with seeded_globals(seed), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = scorer(model=model, **batch, channel_first=True, device=str(pixels.device), explain_func=again)
        except (AssertionError, ValueError, TypeError) as error:
            raise AttriflowError(
                f"Quantus's {type(scorer).__name__} failed ({first_line(error)}). Check its options; "
                "metrics that need segmentation masks cannot be used."
            ) from None
    numbers = list(_flattened(result))
    return float(np.mean(numbers)) if numbers and np.isfinite(numbers).all() else None


def _flattened(result: Any) -> Iterable[float]:
    """Some metrics give a curve, or a score for each layer. They are averaged."""
    if isinstance(result, dict | list | tuple) or np.ndim(result):
        for item in result.values() if isinstance(result, dict) else result:
            yield from _flattened(item)
    else:
        yield float(result)


def _explain_again(context: Context, key: Key, model: Logits, inputs: Any, targets: Any, **_: Any) -> np.ndarray:
    assert context.explainer is not None
    clf = model.clf
    rows = torch.as_tensor(inputs).to(clf.device, clf.dtype)
    examples = [ImageExample(clf, pixels, int(target)) for pixels, target in zip(rows, targets, strict=True)]
    return np.stack([context.explainer(key, example) for example in examples])[:, None]
