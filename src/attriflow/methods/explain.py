"""The library's `explain`: from what a user passes to examples."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, get_args

import numpy as np

from attriflow.data.words import Span, check_text
from attriflow.errors import AttriflowError, UnsupportedError, suggest
from attriflow.methods.examples import Example, ImageExample, Model, Ranked, ResponseExample, TextExample
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.methods.running import CHUNK, run_method
from attriflow.models.encoded import Unit
from attriflow.models.image import ImageClassifier, check_images
from attriflow.models.language import MAX_NEW_TOKENS, LanguageModel
from attriflow.registry import Options


def explain(
    clf: Model,
    inputs: Sequence[Any],
    *,
    method: str = "omenn",
    options: Options | None = None,
    target: int | str | Sequence[int | str | None] | None = None,
    response: str | Sequence[str | None] | None = None,
    span: Span | Sequence[Span | None] | None = None,
    foil: str | Sequence[str | None] | None = None,
    unit: Unit = "word",
    fields: Sequence[str] | None = None,
    max_new_tokens: int = MAX_NEW_TOKENS,
    seed: int = 0,
    batch_size: int | None = None,
) -> list[Explanation]:
    """Explain each input: a text, a mapping of fields, a pair, a list of chat messages, an image path or a PIL image.

    A classifier's `target` is a class index or label; by default the predicted class. A language model's `response` is
    by default its own greedy one. `span` picks characters of it, and `foil` is another response to set it against. Each
    of these is one value, or one for each input. `fields` limits the scores to some fields.

    Sampling is seeded by `seed` and the input itself, so scores do not depend on order, neighbours or `batch_size`.
    """
    if not isinstance(clf, Model):
        raise AttriflowError(
            "explain needs the result of load_text_classifier, load_language_model or load_image_classifier."
        )
    for name, size in (("batch_size", batch_size), ("max_new_tokens", max_new_tokens)):
        if size is not None and (not isinstance(size, Integral) or size < 1):
            raise AttriflowError(f"{name} must be a positive whole number, not {size!r}.")
    entry, ranked = METHODS.get(method), _ranked(clf, unit, fields)
    resolved = entry.resolve_options(options, f"Options of {method}")
    if reason := entry.why_not(clf.inputs, isinstance(clf, LanguageModel)):
        raise UnsupportedError(reason)
    if isinstance(clf, LanguageModel) and target is not None:
        raise AttriflowError("A language model has no 'target'. Give a 'response', a 'span' or a 'foil'.")
    if not isinstance(clf, LanguageModel) and any(given is not None for given in (response, span, foil)):
        raise AttriflowError("'response', 'span' and 'foil' are for a model from load_language_model. Give a 'target'.")
    sources = check_images(inputs) if isinstance(clf, ImageClassifier) else clf.checked(inputs)
    targets = [_target(one, clf.labels) for one in _for_each(target, _is_one(target), len(sources), "targets")]
    texts, foils = _texts(response, len(sources), "response"), _texts(foil, len(sources), "foil")
    spans = [_span(one) for one in _for_each(span, _is_one_span(span), len(sources), "spans")]

    def example(row: int) -> Example:
        if isinstance(clf, ImageClassifier):
            return ImageExample(clf, clf.pixels(sources[row], f"Image {row}"), targets[row], batch_size)
        try:
            if not isinstance(clf, LanguageModel):
                return TextExample(clf, sources[row], targets[row], batch_size, ranked)
            explained = clf.respond(sources[row], texts[row], spans[row], foils[row], max_new_tokens)
            return ResponseExample(clf, sources[row], explained, batch_size, ranked)
        except AttriflowError as error:
            raise AttriflowError(f"Row {row} (counting from 0): {error}") from None

    explanations: list[Explanation] = []
    with clf.ready():
        for start in range(0, len(sources), CHUNK[clf.inputs]):
            rows = range(start, min(start + CHUNK[clf.inputs], len(sources)))
            explanations += run_method(entry, [example(row) for row in rows], resolved, seed)
    return explanations


def _ranked(clf: Model, unit: Unit, fields: Sequence[str] | None) -> Ranked:
    if unit not in get_args(Unit):
        raise AttriflowError(f"Unknown unit '{unit}'. {suggest(unit, get_args(Unit))}")
    if fields is not None and not len(fields):
        raise AttriflowError("'fields' is empty, so nothing would get a score. Name a field.")
    ranked = Ranked(unit, [fields] if isinstance(fields, str) else fields)
    if isinstance(clf, ImageClassifier) and ranked != Ranked():
        raise AttriflowError("'unit' and 'fields' are for texts. Leave them out for images.")
    return ranked


def _is_one(given: Any) -> bool:
    return isinstance(given, str) or not hasattr(given, "__iter__") or getattr(given, "ndim", 1) == 0


def _for_each(given: Any, is_one: bool, count: int, what: str) -> list[Any]:
    values = [given] * count if is_one else list(given)
    if len(values) != count:
        raise AttriflowError(f"There are {len(values)} {what} for {count} inputs. Give one, or one for each.")
    return values


def _target(given: object, labels: list[str]) -> int | None:
    if isinstance(given, str):
        if given not in labels:
            raise AttriflowError(f"The target '{given}' is not a label. {suggest(given, labels)}")
        return labels.index(given)
    if given is not None and not (isinstance(given, Integral) and 0 <= int(given) < len(labels)):
        raise AttriflowError(f"The target {given!r} is not among the classes 0 to {len(labels) - 1}.")
    return None if given is None else int(given)


def _texts(given: object, count: int, what: str) -> list[str | None]:
    values = enumerate(_for_each(given, _is_one(given), count, f"{what}s"))
    return [None if text is None else check_text(text, f"The {what} of row {row}") for row, text in values]


def _is_one_span(given: Any) -> bool:
    return not hasattr(given, "__len__") or any(isinstance(part, int | float | np.number | str) for part in given)


def _span(given: Any) -> Span | None:
    if given is None:
        return None
    if not hasattr(given, "__len__") or len(given) != 2 or not all(isinstance(end, Integral) for end in given):
        raise AttriflowError(
            f"A span is two whole numbers, its first character and the one after its last, not {given!r}."
        )
    return int(given[0]), int(given[1])
