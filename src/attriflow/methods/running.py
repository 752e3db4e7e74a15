"""Running a method on examples, and turning its scores into explanations."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from statistics import fmean
from typing import cast

import numpy as np
import torch

from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.methods.examples import Example, ImageExample, TextExample, as_array, ensure_logits
from attriflow.methods.explanation import Diagnostics, Explanation, FieldText, Scores
from attriflow.methods.registry import Method
from attriflow.methods.timing import untimed
from attriflow.registry import Options, blaming
from attriflow.seeding import derive_rng
from attriflow.views import progress

CHUNK = {"text": 64, "image": 16}
"""Inputs prepared at a time, which bounds what methods keep about them."""
Result = Scores | np.ndarray
"""What a method returns for one example. A plug-in may return anything, which is checked."""


def run_method(method: Method, examples: Sequence[Example], options: Options, seed: int) -> list[Explanation]:
    clf = examples[0].clf
    if reason := method.why_not(clf.kind):
        raise UnsupportedError(reason)
    everything = [one for example in examples for one in (example, *example.parts)]
    with torch.inference_mode(False), torch.enable_grad():
        if method.is_batched:
            results = method.load().explain_batch(clf, everything, examples[0].batch_size, **options)
        else:
            _share_logits(examples)
            in_turn = progress.counted("Explaining", everything)
            results = [_run_alone(method, example, options, seed) for example in in_turn]
    _share_logits(examples)
    with untimed():
        waiting = iter([_explanation(method, one, result) for one, result in zip(everything, results, strict=True)])
    explanations = []
    for example in examples:
        explanations.append(next(waiting))
        explanations[-1].parts = list(islice(waiting, len(example.parts)))
    return explanations


def _share_logits(examples: Sequence[Example]) -> None:
    ensure_logits(examples)
    for example in examples:
        for part in example.parts:
            part.logits = example.logits if part.logits is None else part.logits


def sampling_key(example: Example) -> str:
    """What seeds a method's draws for this example, besides the seed and the method's name."""
    if isinstance(example, TextExample):
        return example.text
    return hashlib.sha256(as_array(cast(ImageExample, example).pixels).tobytes()).hexdigest()


def blank_explanation(example: Example) -> Explanation:
    """All that an explanation says about the example, with scores of zero."""
    return _explanation(Method(name="", label="", inputs=(), summary=""), example, np.zeros(example.shape))


def _run_alone(method: Method, example: Example, options: Options, seed: int) -> Result:
    """Methods batch their own queries by `example.batch_size`, which is halved for good if the GPU runs out."""
    clf = example.clf
    if method.starts_from_blank and (sides := example.sides()):
        return _side_by_side(method, sides, options, seed)
    content = sampling_key(example)
    while True:
        if rows := clf.batcher.rows_that_fit(method.name, example.cost):
            example.batch_size = min(rows, example.rows_a_batch)
        rng = derive_rng(seed, method.name, content)
        with suppress(torch.OutOfMemoryError):
            if method.plugin is None:
                return method.load().explain(clf, example, rng=rng, **options)
            with blaming(f"The method '{method.name}'{_on(example)}", method.plugin_file):
                return cast(Result, method.plugin(clf, example, rng=rng, **options))
        clf.batcher.ran_out(method.name, example.rows_a_batch, example.cost)


def _side_by_side(method: Method, sides: list[Example], options: Options, seed: int) -> Scores:
    """Explain each field with the others in place, and join the scores. Each field's details go under its name."""
    ensure_logits(sides)
    results = [_run_alone(method, side, options, seed) for side in sides]
    scores = [result if isinstance(result, Scores) else Scores(result) for result in results]
    rests = [side.rest for side in scores if side.rest is not None]
    return Scores(
        np.concatenate([side.values for side in scores]),
        # Each side's scores and rest add up to the output, so together they count the output once too often.
        rest=sum(rests) - (len(sides) - 1) * sides[0].output if rests else None,
        details={
            cast(TextExample, side).fields[0]: result.details
            for side, result in zip(sides, scores, strict=True)
            if result.details
        },
        diagnostics=_mean_diagnostics(scores),
    )


def _mean_diagnostics(scores: list[Scores]) -> Diagnostics:
    values: dict[str, list[float]] = defaultdict(list)
    for name, value in (item for side in scores for item in side.diagnostics.items()):
        values[name] += [] if value is None else [value]
    return {name: fmean(defined) if defined else None for name, defined in values.items()}


def _on(example: Example) -> str:
    """Words that let a user find the example."""
    if example.id is not None:
        return f" on the example '{example.id}'"
    return f" on the text {example.text[:50]!r}" if isinstance(example, TextExample) else ""


def _explanation(method: Method, example: Example, result: Result) -> Explanation:
    scores = result if isinstance(result, Scores) else Scores(result)
    is_text = isinstance(example, TextExample)
    try:
        values = as_array(scores.values)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != example.shape:
        raise AttriflowError(
            f"The method '{method.name}' returned the shape {values.shape}{_on(example)}, not {example.shape}. "
            + ("Return one score a word; example.pool gives those." if is_text else "Return one score a pixel.")
        )
    if not np.isfinite(values).all():
        remedy = "Where it has no answer, return zeros" if method.plugin else "Try dtype float32"
        raise AttriflowError(f"The method '{method.name}' gave scores that are not finite{_on(example)}. {remedy}.")
    explanation = Explanation(
        method=method.name,
        signed=method.signed,
        words=None,
        spans=None,
        scores=values,
        target=example.target,
        output=example.output,
        rest=scores.rest,
        residual=None if scores.rest is None else float(example.output - values.sum() - scores.rest),
        details={**scores.details, **scores.diagnostics, **example.details},
        response=example.response,
        target_label=example.label,
        diagnostics=scores.diagnostics,
    )
    if isinstance(example, TextExample):
        explanation.words, explanation.spans = list(example.words), example.spans_as_given
        explanation.fields = list(example.fields)
        read = example.encoded.parts
        starts = map(example.encoded.characters_before, read.names)
        explanation.field_texts = [
            FieldText(name, whole, start + len(part), start)
            for name, whole, part, start in zip(read.names, example.whole_texts, read.texts, starts, strict=True)
        ]
    elif isinstance(example, ImageExample):
        explanation.picture = example.clf.picture(example.pixels)
    if scores.costly_diagnostics:
        explanation._defer(scores.costly_diagnostics)
    return explanation
