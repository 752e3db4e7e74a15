"""Running a method on examples, and turning its scores into explanations."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import cast

import numpy as np
import torch

from attriflow.errors import AttriflowError, MadeElsewhereError, NotFiniteError, UnsupportedError
from attriflow.methods.examples import Example, ImageExample, Model, TextExample, as_array, ensure_logits
from attriflow.methods.explanation import Diagnostics, Explanation, FieldText, Scores
from attriflow.methods.registry import Method
from attriflow.methods.timing import timed, untimed
from attriflow.models.running.objectives import ClassObjective
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.registry import Options, blaming
from attriflow.seeding import derive_rng
from attriflow.views import progress
from attriflow.views.explained import Details

CHUNK_SIZE = {"text": 64, "image": 16}
"""How many texts or pictures are prepared and explained at a time. This bounds the memory that methods hold."""
_SMALL_STEP = 8
Result = Scores | np.ndarray
"""What a method returns for one example. A plug-in may return anything, so `_explanation` checks the result."""


def examples_a_step(method: Method, model: Model) -> int:
    """How many examples to give a method at a time. One that is not batched takes few, so that its progress shows."""
    return CHUNK_SIZE[model.inputs] if method.is_batched else _SMALL_STEP


def run_method(method: Method, examples: Sequence[Example], options: Options, seed: int) -> list[Explanation]:
    """Explain examples of one model, and return one explanation for each. `options` must have their defaults filled."""
    clf = examples[0].clf
    if reason := method.why_not(clf.kind):
        raise UnsupportedError(reason)
    wholes_and_parts = [member for example in examples for member in (example, *example.parts)]
    with torch.inference_mode(False), torch.enable_grad():
        if method.is_batched:
            results = method.load().explain_batch(clf, wholes_and_parts, examples[0].batch_size, **options)
        else:
            _share_logits(examples)
            counted = progress.counted("Explaining", wholes_and_parts)
            results = [_explain_one(method, example, options, seed) for example in counted]
    _share_logits(examples)
    with untimed():
        pairs = zip(wholes_and_parts, results, strict=True)
        in_order = iter([_explanation(method, example, result) for example, result in pairs])
    explanations = []
    for example in examples:
        whole = next(in_order)
        whole.parts = [next(in_order) for _ in example.parts]
        explanations.append(whole)
    return explanations


def run_despite_failures(
    method: Method, examples: Sequence[Example], options: Options, seed: int
) -> list[tuple[Explanation, float]]:
    """Each example's explanation, and the seconds that it took. Its scores are NaN if they came out as not finite."""
    try:
        with timed() as watch:
            explanations = run_method(method, examples, options, seed)
        # Looking stored scores up is not the time of the method that made them.
        seconds = math.nan if method.made_elsewhere else watch.seconds / len(examples)
        return [(explanation, seconds) for explanation in explanations]
    except NotFiniteError as error:
        if len(examples) == 1:
            print(f"Example {examples[0].id}: {error}")
            return [(_failed_explanation(method, examples[0]), math.nan)]
    # Only running each example alone shows which of them fail.
    return [outcome for example in examples for outcome in run_despite_failures(method, [example], options, seed)]


def run_again(
    method: Method, name: str, example: Example, options: Options, seed: int, warn: Callable[[str], None]
) -> np.ndarray:
    """A method's scores for an input or a model that a metric has changed. `name` is the method's in the results."""
    if method.made_elsewhere:
        warn(f"The scores of '{name}' were made elsewhere, so metrics that run a method again have no value for it.")
        raise MadeElsewhereError
    return run_method(method, [example], options, seed)[0].scores


def _share_logits(examples: Sequence[Example]) -> None:
    """Compute the missing logits. The parts of a split response, such as its sentences, get those of the whole."""
    ensure_logits(examples)
    for example in examples:
        for part in example.parts:
            if part.logits is None:
                part.logits = example.logits


def sampling_key(example: Example) -> str:
    """The example's text, or a hash of its pixels. With the seed and a method's name, it seeds that method's draws."""
    if isinstance(example, TextExample):
        return example.text
    return hashlib.sha256(as_array(cast(ImageExample, example).pixels).tobytes()).hexdigest()


def blank_explanation(example: Example) -> Explanation:
    """Return an explanation whose scores are all zero. It serves to hold the example's words, target and output."""
    return _explanation(Method(name="", label="", inputs=(), summary=""), example, np.zeros(example.shape))


def _failed_explanation(method: Method, example: Example) -> Explanation:
    """What stands for an example on which the method has failed: an explanation whose scores are all NaN."""
    return replace(
        blank_explanation(example), method=method.name, signed=method.signed, scores=np.full(example.shape, np.nan)
    )


def _explain_one(method: Method, example: Example, options: Options, seed: int) -> Result:
    """Run a method that is not batched on one example.

    The method batches its model queries by `example.batch_size`. If the GPU runs out of memory, that size is halved,
    for later examples too, and the method starts again with the same draws.
    """
    clf = example.clf
    if method.starts_from_blank and (sides := example.one_for_each_field()):
        return _explain_field_by_field(method, sides, options, seed)
    key = sampling_key(example)
    while True:
        if rows := clf.batcher.rows_that_fit(method.name, example.cost):
            example.batch_size = min(rows, example.rows_a_batch)
        rng = derive_rng(seed, method.name, key)
        with suppress(torch.OutOfMemoryError):
            if method.plugin is None:
                return method.load().explain(clf, example, rng=rng, **options)
            with blaming(f"The method '{method.name}'{_on_example(example)}", method.plugin_file):
                return cast(Result, method.plugin(clf, example, rng=rng, **options))
        clf.batcher.ran_out(method.name, example.rows_a_batch, example.cost)


def _explain_field_by_field(method: Method, sides: list[Example], options: Options, seed: int) -> Scores:
    """Explain each of an input's texts (*fields*) while the others stay in place, and concatenate the scores.

    Each of the `sides` is the same input with scores for one field only. A field's details go under its name.
    """
    ensure_logits(sides)
    results = [_explain_one(method, side, options, seed) for side in sides]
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
        signed=scores[0].signed,
    )


def _mean_diagnostics(scores: list[Scores]) -> Diagnostics:
    """Average each named number in these results' `diagnostics`, skipping `None`.

    If all are `None`, so is the mean.
    """
    values: dict[str, list[float]] = {}
    for side in scores:
        for name, value in side.diagnostics.items():
            values.setdefault(name, [])
            if value is not None:
                values[name].append(value)
    return {name: fmean(defined) if defined else None for name, defined in values.items()}


def _on_example(example: Example) -> str:
    """A phrase for an error message that names the example, such as " on the example 'r12'". It may be empty."""
    if example.id is not None:
        return f" on the example '{example.id}'"
    return f" on the text {example.text[:50]!r}" if isinstance(example, TextExample) else ""


def _checked_values(method: Method, example: Example, scores: Scores) -> np.ndarray:
    """Return the scores as a float64 array. Raise an error if their shape is wrong or any of them is not finite."""
    try:
        values = as_array(scores.values)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.shape != example.shape:
        is_text = isinstance(example, TextExample)
        remedy = "Return one score a word; example.pool gives those" if is_text else "Return one score a pixel"
        raise AttriflowError(
            f"The method '{method.name}' returned the shape {values.shape}{_on_example(example)}, "
            f"not {example.shape}. {remedy}."
        )
    if not np.isfinite(values).all():
        remedy = "Where it has no answer, return zeros" if method.plugin else "Try dtype float32"
        raise NotFiniteError(
            f"The method '{method.name}' gave scores that are not finite{_on_example(example)}. {remedy}."
        )
    return values


def _explanation(method: Method, example: Example, result: Result) -> Explanation:
    """Check a method's result, and combine it with what the example knows about its input and output."""
    scores = result if isinstance(result, Scores) else Scores(result)
    values = _checked_values(method, example, scores)
    explanation = Explanation(
        method=method.name,
        signed=method.signed if scores.signed is None else scores.signed,
        words=None,
        spans=None,
        scores=values,
        target=example.target,
        output=example.output,
        rest=scores.rest,
        residual=None if scores.rest is None else float(example.output - values.sum() - scores.rest),
        details={**scores.details, **scores.diagnostics, **example.details, **_prediction(example)},
        response=example.response,
        target_label=example.label,
        diagnostics=scores.diagnostics,
    )
    if isinstance(example, TextExample):
        explanation.words = list(example.words)
        explanation.spans = example.spans_as_given
        explanation.fields = list(example.fields)
        explanation.field_texts = _field_texts(example)
    elif isinstance(example, ImageExample):
        explanation.picture = example.clf.picture(example.pixels)
    return explanation


def _prediction(example: Example) -> Details:
    """The predicted class with its probability, for `details`. Empty unless the model's classes exclude each other."""
    objective = example.objective
    if not isinstance(objective, ClassObjective) or objective.kind == "independent":
        return {}
    labels = cast(TextClassifier, example.clf).labels
    probability = float(objective.probabilities(example.values)[example.predicted])
    return {"predicted_label": labels[example.predicted], "predicted_probability": probability}


def _field_texts(example: TextExample) -> list[FieldText]:
    """Each of the input's texts in full, with the character offsets of the stretch that fitted into the model."""
    parts = example.encoded.parts
    field_texts = []
    for name, whole_text, read_text in zip(parts.names, example.whole_texts, parts.texts, strict=True):
        start = example.encoded.characters_before(name)
        field_texts.append(FieldText(name, whole_text, start + len(read_text), start))
    return field_texts
