"""Running a method on examples, and turning its scores into explanations."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.methods.examples import ImageExample, ResponseExample, TextExample, as_array, ensure_logits
from attriflow.methods.explanation import Explanation, Scores
from attriflow.methods.registry import Method
from attriflow.methods.timing import untimed
from attriflow.registry import Options, blaming
from attriflow.seeding import derive_rng

CHUNK = {"text": 64, "image": 16}
"""Inputs prepared at a time, which bounds what methods keep about them."""


def run_method(method: Method, examples: Sequence[Any], options: Options, seed: int) -> list[Explanation]:
    clf = examples[0].clf
    if reason := method.why_not(clf.inputs, isinstance(examples[0], ResponseExample)):
        raise UnsupportedError(reason)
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


def _run_alone(method: Method, example: Any, options: Options, seed: int) -> Any:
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
    if is_text and example.fixed:
        details["fixed"] = example.fixed
    label = example.clf.labels[example.target]
    if isinstance(example, ResponseExample):
        explained = example.explained
        details |= {"span": explained.span, "foil": explained.foil, "response_cut": explained.is_cut}
        label = explained.text[slice(*explained.span)]
    found = Explanation(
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
        fields=list(example.fields) if is_text else None,
        response=example.response if is_text else None,
        _label=label,
        _picture=None if is_text else example.clf.picture(example.pixels),
        _diagnostics=scores.diagnostics,
    )
    if scores.costly_diagnostics:
        found._defer(scores.costly_diagnostics)
    return found
