"""The public function `explain`, which checks a user's arguments, builds the examples and runs a method on them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import cast, get_args

from attriflow.data.text.units import ResponseUnit, Unit
from attriflow.data.text.words import Span, check_text
from attriflow.errors import AttriflowError, UnsupportedError, at_place, require_count, require_type, suggest
from attriflow.methods.examples import Example, Model, ScoredUnits
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.methods.running import CHUNK_SIZE, run_method
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.inputs.response import MAX_NEW_TOKENS
from attriflow.models.running.text_model import TextModel
from attriflow.registry import Options
from attriflow.tasks.protocol import Request, task_for
from attriflow.views import progress


def explain(
    clf: Model,
    inputs: Sequence[object],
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
    split: ResponseUnit | None = None,
) -> list[Explanation]:
    """Explain a model's output for each of a list of inputs, with one attribution method.

    `target`, `response`, `span` and `foil` each take one value for all inputs, or a list with one for each input.

    Args:
        clf: A model from `load_model` or one of the other loaders.
        inputs: A list of inputs. Each is a text, a mapping of named fields, a pair of texts, a list of chat messages,
            an image's path or a PIL image.
        method: The name of the method. `attriflow list` shows them all.
        options: The method's options, by name.
        target: For a classifier, the index or label of the class to explain. By default it is the predicted class.
        response: For a language model, the response to explain. By default the model generates one greedily. For
            extractive question answering, the answer to explain, as the context writes it.
        span: The start and end of the response's characters to explain. By default all are explained.
        foil: Another response, to contrast the explained one with. Only the first token in which the two differ is
            then explained.
        unit: The piece of text that gets one score: `"token"`, `"word"`, `"sentence"` or `"passage"`.
        fields: For inputs of several named texts, the names of those that get scores, such as `["context"]`; all by
            default. The other texts stay fixed.
        max_new_tokens: The most tokens that the model may write, if it has to generate the response.
        seed: Seeds the method's random draws, together with the input itself. The draws thus do not depend on the
            order of the inputs, on the other inputs, or on `batch_size`.
        batch_size: How many inputs the model reads at once. By default it is chosen automatically.
        split: Also explain each `"sentence"`, `"word"` or `"token"` of a response, in the explanation's `parts`.

    Returns:
        One `Explanation` for each input, in order.

    Example:
        >>> clf = attriflow.load_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        >>> (explanation,) = attriflow.explain(clf, ["The battery is awful."], method="occlusion")
        >>> explanation.words
        ['The', 'battery', 'is', 'awful.']
        >>> explanation.scores.shape
        (4,)
    """
    if not isinstance(clf, Model):
        raise AttriflowError(
            "explain needs the result of load_model, or of load_text_classifier, load_language_model or "
            "load_image_classifier."
        )
    require_type("method", method, str, "the name of one method (call explain once for each)")
    require_type("options", options, Mapping | None, "a mapping of the method's options")
    require_type("seed", seed, Integral, "a whole number")
    require_type("split", split, str | None, "the name of a unit")
    require_count("max_new_tokens", max_new_tokens)
    if batch_size is not None:
        require_count("batch_size", batch_size)
    entry = METHODS.get(method)
    scored = _scored_units(unit, fields)
    kind = clf.kind
    task = task_for(kind)
    resolved_options = entry.resolve_options(options, f"Options of {method}")
    if reason := entry.why_not(kind):
        raise UnsupportedError(reason)
    if target is not None and not kind.has_classes:
        raise AttriflowError(f"This model has no classes, and so no 'target': we explain {kind.output}. Leave it out.")
    if not kind.has_response and any(argument is not None for argument in (response, span, foil)):
        raise AttriflowError("'response', 'span' and 'foil' are for a model from load_language_model. Leave them out.")
    if split is not None and split not in get_args(ResponseUnit):
        raise AttriflowError(f"A response cannot be split by '{split}'. {suggest(str(split), get_args(ResponseUnit))}")
    sources = clf.checked(inputs)
    count = len(sources)
    labels = task.class_names(clf, [])
    targets = [_target_index(value, labels) for value in _per_input(target, _is_single(target), count, "targets")]
    responses = _checked_texts(response, count, "response")
    foils = _checked_texts(foil, count, "foil")
    if split and any(foils):
        raise AttriflowError("With a foil, only one token is explained, and that has no parts. Leave 'split' out.")
    spans = [_checked_span(value) for value in _per_input(span, _is_single_span(span), count, "spans")]

    def build_example(row: int) -> Example:
        request = Request(
            target=targets[row],
            response=responses[row],
            span=spans[row],
            foil=foils[row],
            max_new_tokens=max_new_tokens,
        )
        with at_place(f"Row {row} (counting from 0)"):
            example = task.example(clf, sources[row], task.predict(clf, sources[row], request), scored, batch_size)
            if split:
                example.split(split)
        return example

    explanations: list[Explanation] = []
    words_unread: list[int] = []
    chunk_size = CHUNK_SIZE[clf.inputs]
    with progress.shown(), progress.counter(method, count, above=0) as advance, clf.ready():
        for start in range(0, count, chunk_size):
            rows = range(start, min(start + chunk_size, count))
            examples = [build_example(row) for row in progress.counted("Predicting", rows)]
            words_unread += [example.words_unread for example in examples]
            explanations += run_method(entry, examples, resolved_options, seed)
            advance(len(rows))
    if isinstance(clf, TextModel):
        warn_of_cuts(words_unread, clf.prompter.max_tokens)
    return explanations


def _scored_units(unit: Unit, fields: Sequence[str] | None) -> ScoredUnits:
    require_type("unit", unit, str, "the name of a unit")
    if unit not in get_args(Unit):
        raise AttriflowError(f"Unknown unit '{unit}'. {suggest(unit, get_args(Unit))}")
    if fields is None:
        return ScoredUnits(unit)
    names = [fields] if _is_single(fields) else list(fields)
    if not names:
        raise AttriflowError("'fields' is empty, so nothing would get a score. Name a field.")
    for name in names:
        require_type("fields", name, str, "a list of names")
    return ScoredUnits(unit, cast(list[str], names))


def _is_single(argument: object) -> bool:
    """Whether an argument is one value, such as a string, a number or a 0-d array, and not a list of values."""
    return isinstance(argument, str) or not isinstance(argument, Iterable) or getattr(argument, "ndim", 1) == 0


def _per_input(argument: object, is_single: bool, count: int, noun: str) -> list[object]:
    """Return one value for each of `count` inputs, from an argument that is a single value or a list of them."""
    values = [argument] * count if is_single else list(cast(Iterable[object], argument))
    if len(values) != count:
        raise AttriflowError(f"There are {len(values)} {noun} for {count} inputs. Give one, or one for each.")
    return values


def _target_index(target: object, labels: list[str]) -> int | None:
    """Return the index of the class that a user gave as an index or a label, or `None` if they gave none."""
    if target is None:
        return None
    if isinstance(target, str):
        return _class_named(target, labels)
    if not (isinstance(target, Integral) and 0 <= int(target) < len(labels)):
        raise AttriflowError(f"The target {target!r} is not among the classes 0 to {len(labels) - 1}.")
    return int(target)


def _class_named(name: str, labels: list[str]) -> int:
    """Return the index of the class with this label. An unknown or ambiguous label is an error.

    Labels may repeat: ImageNet has a bird and a machine called 'crane'. The error then gives each such class's index
    and the label that precedes it, so that the user can tell them apart.
    """
    classes = [index for index, label in enumerate(labels) if label == name]
    if not classes:
        raise AttriflowError(f"The target '{name}' is not a label. {suggest(name, labels)}")
    if len(classes) > 1:
        listed = " and ".join(f"{index} (after '{labels[index - 1]}')" if index else "0" for index in classes)
        raise AttriflowError(f"The target '{name}' names the classes {listed}. Give the number of the one you mean.")
    return classes[0]


def _checked_texts(argument: object, count: int, noun: str) -> list[str | None]:
    """Return one text, or `None`, for each of `count` inputs, from the argument `response` or `foil`."""
    texts = _per_input(argument, _is_single(argument), count, f"{noun}s")
    return [None if text is None else check_text(text, f"The {noun} of row {row}") for row, text in enumerate(texts)]


def _is_single_span(argument: object) -> bool:
    """Whether the user's `span` is one value for all inputs, such as `(0, 5)`, and not a list with one for each input,
    such as `[(0, 5), None]`."""
    if _is_single(argument) or not isinstance(argument, Collection):
        return True
    return any(item is not None and _is_single(item) for item in argument)


def _checked_span(span: object) -> Span | None:
    if span is None:
        return None
    ends = [] if _is_single(span) or not isinstance(span, Collection) else list(span)
    if len(ends) != 2 or not all(isinstance(end, Integral) for end in ends):
        raise AttriflowError(
            f"A span is two whole numbers, its first character and the one after its last, not {span!r}."
        )
    start, end = map(int, ends)
    return start, end
