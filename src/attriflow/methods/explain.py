"""Running a method on inputs."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import torch

from attriflow.errors import AttriflowError, UnsupportedError, suggest
from attriflow.methods.examples import ImageExample, TextExample, as_array, ensure_logits
from attriflow.methods.explanation import Explanation, Scores
from attriflow.methods.registry import METHODS, Method
from attriflow.methods.timing import untimed
from attriflow.models.image import ImageClassifier, check_images
from attriflow.models.text import TextClassifier, check_texts
from attriflow.registry import blaming
from attriflow.seeding import derive_rng

CHUNK = {"text": 64, "image": 16}
"""Inputs prepared at a time, which bounds what methods keep about them."""


def explain(
    clf: TextClassifier | ImageClassifier,
    inputs: Sequence[Any],
    *,
    method: str = "omenn",
    options: dict[str, Any] | None = None,
    target: int | str | Sequence[int | str | None] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> list[Explanation]:
    """Explain each text, image path or PIL image.

    `target` is a class index or label, or one for each input; by default the predicted class. Sampling is seeded by
    `seed` and the input itself, so scores do not depend on order, neighbours or `batch_size`.
    """
    if not isinstance(clf, TextClassifier | ImageClassifier):
        raise AttriflowError("explain needs the result of load_text_classifier or load_image_classifier.")
    if batch_size is not None and (not isinstance(batch_size, Integral) or batch_size < 1):
        raise AttriflowError(f"batch_size must be a positive whole number, not {batch_size!r}.")
    entry = METHODS.get(method)
    resolved = entry.resolve_options(options, f"Options of {method}")
    inputs = check_texts(inputs) if clf.inputs == "text" else check_images(inputs)
    targets = _targets(target, clf.labels, len(inputs))
    explanations: list[Explanation] = []
    with clf.ready():
        for start in range(0, len(inputs), CHUNK[clf.inputs]):
            rows = range(start, min(start + CHUNK[clf.inputs], len(inputs)))
            examples = [make_example(clf, inputs[row], f"Image {row}", targets[row], batch_size) for row in rows]
            explanations += run_method(entry, examples, resolved, seed)
    return explanations


def make_example(clf: Any, source: Any, place: str, target: int | None = None, batch_size: int | None = None) -> Any:
    if clf.inputs == "text":
        return TextExample(clf, source, target, batch_size)
    return ImageExample(clf, clf.pixels(source, place), target, batch_size)


def _targets(target: Any, labels: list[str], count: int) -> list[int | None]:
    wanted = [target] * count if target is None or np.ndim(target) == 0 else list(target)
    if len(wanted) != count:
        raise AttriflowError(f"There are {len(wanted)} targets for {count} inputs. Give one, or one for each.")
    for one in wanted:
        if isinstance(one, str) and one not in labels:
            raise AttriflowError(f"The target '{one}' is not a label. {suggest(one, labels)}")
        if not isinstance(one, str | None) and not (isinstance(one, Integral) and 0 <= int(one) < len(labels)):
            raise AttriflowError(f"The target {one!r} is not among the classes 0 to {len(labels) - 1}.")
    return [labels.index(one) if isinstance(one, str) else None if one is None else int(one) for one in wanted]


def run_method(method: Method, examples: Sequence[Any], options: dict[str, Any], seed: int) -> list[Explanation]:
    clf = examples[0].clf
    if clf.inputs not in method.inputs:
        raise UnsupportedError(f"{method.name} explains {method.inputs[0]} models only.")
    with torch.inference_mode(False), torch.enable_grad():
        if method.plugin is None and hasattr(method.load(), "explain_batch"):
            results = method.load().explain_batch(clf, examples, examples[0].batch_size, **options)
        else:
            ensure_logits(examples)
            results = [_run_alone(method, example, options, seed) for example in examples]
    ensure_logits(examples)
    with untimed():
        return [_explanation(method, example, result) for example, result in zip(examples, results, strict=True)]


def sampling_key(example: TextExample | ImageExample) -> str:
    """What seeds a method's draws for this example, besides the seed and the method's name."""
    if isinstance(example, TextExample):
        return example.text
    return hashlib.sha256(as_array(example.pixels).tobytes()).hexdigest()


def blank_explanation(example: TextExample | ImageExample) -> Explanation:
    """All that an explanation says about the example, with scores of zero."""
    return _explanation(Method(name="", label="", inputs=(), summary=""), example, np.zeros(example.shape))


def _run_alone(method: Method, example: Any, options: dict[str, Any], seed: int) -> Any:
    """Methods batch their own queries by `example.batch_size`, which is halved for good if the GPU runs out."""
    clf = example.clf
    content = sampling_key(example)
    while True:
        if rows := clf.batcher.rows_that_fit(method.name, example.cost):
            example.batch_size = min(rows, example.rows_a_batch)
        rng = derive_rng(seed, method.name, content)
        with suppress(torch.OutOfMemoryError):
            if method.plugin is None:
                return method.load().explain(clf, example, rng=rng, **options)
            with blaming(f"The method '{method.name}'", method.plugin_file):
                return method.plugin(clf, example, rng=rng, **options)
        clf.batcher.ran_out(method.name, example.rows_a_batch, example.cost)


def _explanation(method: Method, example: Any, result: Any) -> Explanation:
    scores = result if isinstance(result, Scores) else Scores(result)
    is_text = example.clf.inputs == "text"
    try:
        values = as_array(scores.values)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != example.shape:
        raise AttriflowError(
            f"The method '{method.name}' returned the shape {values.shape}, not {example.shape}. "
            + ("Return one score a word; example.pool gives those." if is_text else "Return one score a pixel.")
        )
    if not np.isfinite(values).all():
        raise AttriflowError(f"The method '{method.name}' gave scores that are not finite. Try dtype float32.")
    details = {**scores.details, **scores.diagnostics}
    if is_text and example.encoded.words_cut:
        details["truncated"] = {"words_kept": len(example.words), "words_cut": example.encoded.words_cut}
    return Explanation(
        method=method.name,
        signed=method.signed,
        words=list(example.words) if is_text else None,
        spans=list(example.spans) if is_text else None,
        scores=values,
        target=example.target,
        output=example.output,
        rest=scores.rest,
        residual=None if scores.rest is None else float(example.output - values.sum() - scores.rest),
        details=details,
        _label=example.clf.labels[example.target],
        _picture=None if is_text else example.clf.picture(example.pixels),
        _diagnostics=scores.diagnostics,
    )
