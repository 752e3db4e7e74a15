"""The library's `explain`: from what a user passes to examples."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import cast, get_args

from attriflow.data.text.units import Split, Unit
from attriflow.data.text.words import Span, check_text
from attriflow.errors import AttriflowError, UnsupportedError, at_place, require_count, require_type, suggest
from attriflow.methods.examples import Example, Model, Ranked
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.methods.running import CHUNK, run_method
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
    split: Split | None = None,
) -> list[Explanation]:
    """Explain each input: a text, a mapping of fields, a pair, a list of chat messages, an image path or a PIL image.

    A classifier's `target` is a class index or label; by default the predicted class. A language model's `response` is
    by default its own greedy one. `span` picks characters of it, and `foil` is another response to set it against. Each
    of these is one value, or one for each input. `fields` limits the scores to some fields. `split` also explains each
    sentence, word or token of a response, as the explanation's `parts`.

    Sampling is seeded by `seed` and the input itself, so scores do not depend on order, neighbours or `batch_size`.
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
    entry, ranked, kind, task = METHODS.get(method), _ranked(unit, fields), clf.kind, task_for(clf.kind)
    resolved = entry.resolve_options(options, f"Options of {method}")
    if reason := entry.why_not(kind):
        raise UnsupportedError(reason)
    if target is not None and not kind.has_classes:
        raise AttriflowError(f"This model has no classes, and so no 'target': we explain {kind.output}. Leave it out.")
    if not kind.has_response and any(given is not None for given in (response, span, foil)):
        raise AttriflowError("'response', 'span' and 'foil' are for a model from load_language_model. Leave them out.")
    if split is not None and split not in get_args(Split):
        raise AttriflowError(f"A response cannot be split by '{split}'. {suggest(str(split), get_args(Split))}")
    sources, labels = clf.checked(inputs), task.class_names(clf, [])
    targets = [_target(one, labels) for one in _for_each(target, _is_one(target), len(sources), "targets")]
    texts, foils = _texts(response, len(sources), "response"), _texts(foil, len(sources), "foil")
    if split and any(foils):
        raise AttriflowError("With a foil, only one token is explained, and that has no parts. Leave 'split' out.")
    spans = [_span(one) for one in _for_each(span, _is_one_span(span), len(sources), "spans")]

    def example(row: int) -> Example:
        request = Request(
            target=targets[row], response=texts[row], span=spans[row], foil=foils[row], max_new_tokens=max_new_tokens
        )
        with at_place(f"Row {row} (counting from 0)"):
            made = task.example(clf, sources[row], task.predict(clf, sources[row], request), ranked, batch_size)
            if split:
                made.split(split)
        return made

    explanations: list[Explanation] = []
    words_unread: list[int] = []
    with progress.shown(), progress.counter(method, len(sources), above=0) as advance, clf.ready():
        for start in range(0, len(sources), CHUNK[clf.inputs]):
            rows = range(start, min(start + CHUNK[clf.inputs], len(sources)))
            examples = [example(row) for row in progress.counted("Predicting", rows)]
            words_unread += [example.words_unread for example in examples]
            explanations += run_method(entry, examples, resolved, seed)
            advance(len(rows))
    if isinstance(clf, TextModel):
        warn_of_cuts(words_unread, clf.prompter.max_tokens)
    return explanations


def _ranked(unit: Unit, fields: Sequence[str] | None) -> Ranked:
    require_type("unit", unit, str, "the name of a unit")
    if unit not in get_args(Unit):
        raise AttriflowError(f"Unknown unit '{unit}'. {suggest(unit, get_args(Unit))}")
    if fields is None:
        return Ranked(unit)
    names = [fields] if _is_one(fields) else list(fields)
    if not names:
        raise AttriflowError("'fields' is empty, so nothing would get a score. Name a field.")
    for name in names:
        require_type("fields", name, str, "a list of names")
    return Ranked(unit, cast(list[str], names))


def _is_one(given: object) -> bool:
    return isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0


def _for_each(given: object, is_one: bool, count: int, what: str) -> list[object]:
    values = [given] * count if is_one else list(cast(Iterable[object], given))
    if len(values) != count:
        raise AttriflowError(f"There are {len(values)} {what} for {count} inputs. Give one, or one for each.")
    return values


def _target(given: object, labels: list[str]) -> int | None:
    if isinstance(given, str):
        return _class_named(given, labels)
    if given is not None and not (isinstance(given, Integral) and 0 <= int(given) < len(labels)):
        raise AttriflowError(f"The target {given!r} is not among the classes 0 to {len(labels) - 1}.")
    return None if given is None else int(given)


def _class_named(name: str, labels: list[str]) -> int:
    """Labels may repeat: ImageNet has a bird and a machine called 'crane'. Their neighbours tell them apart."""
    classes = [index for index, label in enumerate(labels) if label == name]
    if not classes:
        raise AttriflowError(f"The target '{name}' is not a label. {suggest(name, labels)}")
    if len(classes) > 1:
        listed = " and ".join(f"{index} (after '{labels[index - 1]}')" if index else "0" for index in classes)
        raise AttriflowError(f"The target '{name}' names the classes {listed}. Give the number of the one you mean.")
    return classes[0]


def _texts(given: object, count: int, what: str) -> list[str | None]:
    values = enumerate(_for_each(given, _is_one(given), count, f"{what}s"))
    return [None if text is None else check_text(text, f"The {what} of row {row}") for row, text in values]


def _is_one_span(given: object) -> bool:
    return (
        _is_one(given) or not isinstance(given, Collection) or any(part is not None and _is_one(part) for part in given)
    )


def _span(given: object) -> Span | None:
    if given is None:
        return None
    ends = [] if _is_one(given) or not isinstance(given, Collection) else list(given)
    if len(ends) != 2 or not all(isinstance(end, Integral) for end in ends):
        raise AttriflowError(
            f"A span is two whole numbers, its first character and the one after its last, not {given!r}."
        )
    start, end = map(int, ends)
    return start, end
