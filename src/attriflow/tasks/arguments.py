"""Checking the arguments that the public functions `explain` and `evaluate` share."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import cast, get_args

from attriflow.data.text.units import Unit
from attriflow.data.text.words import Span, check_text
from attriflow.errors import AttriflowError, require_count, require_type, suggest
from attriflow.methods.examples import Model, ScoredUnits
from attriflow.tasks.protocol import Request, task_for


def require_model(model: object, function: str) -> None:
    """Refuse anything but a loaded model as the first argument of the public `function`."""
    if not isinstance(model, Model):
        raise AttriflowError(
            f"{function} needs the result of load_model, or of load_text_classifier, load_language_model or "
            "load_image_classifier."
        )


def checked_requests(
    model: Model, count: int, target: object, response: object, span: object, foil: object, max_new_tokens: int
) -> list[Request]:
    """What is to be explained about each of `count` inputs, from arguments that hold one value or one for each."""
    kind = model.kind
    require_count("max_new_tokens", max_new_tokens)
    if target is not None and not kind.has_classes:
        raise AttriflowError(f"This model has no classes, and so no 'target': we explain {kind.output}. Leave it out.")
    if not kind.has_response and any(argument is not None for argument in (response, span, foil)):
        raise AttriflowError("'response', 'span' and 'foil' are for a model from load_language_model. Leave them out.")
    labels = task_for(kind).class_names(model, [])
    targets = [_target_index(value, labels) for value in _per_input(target, _is_single(target), count, "targets")]
    responses = _checked_texts(response, count, "response")
    foils = _checked_texts(foil, count, "foil")
    spans = [_checked_span(value) for value in _per_input(span, _is_single_span(span), count, "spans")]
    return [
        Request(
            target=targets[row],
            response=responses[row],
            span=spans[row],
            foil=foils[row],
            max_new_tokens=max_new_tokens,
        )
        for row in range(count)
    ]


def checked_units(unit: Unit, fields: Sequence[str] | None) -> ScoredUnits:
    """Check which pieces of a text are to get scores."""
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
