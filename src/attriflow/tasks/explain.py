"""The public function `explain`, which checks a user's arguments, builds the examples and runs a method on them."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import get_args

from attriflow.data.text.units import ResponseUnit, Unit
from attriflow.data.text.words import Span
from attriflow.errors import AttriflowError, UnsupportedError, at_place, require_count, require_type, suggest
from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.methods.running import CHUNK_SIZE, run_method
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.inputs.response import MAX_NEW_TOKENS
from attriflow.models.running.text_model import TextModel
from attriflow.registry import Options
from attriflow.tasks.arguments import checked_requests, checked_units, require_model
from attriflow.tasks.protocol import task_for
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
    require_model(clf, "explain")
    require_type("method", method, str, "the name of one method (call explain once for each)")
    require_type("options", options, Mapping | None, "a mapping of the method's options")
    require_type("seed", seed, Integral, "a whole number")
    require_type("split", split, str | None, "the name of a unit")
    if batch_size is not None:
        require_count("batch_size", batch_size)
    entry = METHODS.get(method)
    scored = checked_units(unit, fields)
    kind = clf.kind
    task = task_for(kind)
    resolved_options = entry.resolve_options(options, f"Options of {method}")
    if reason := entry.why_not(kind):
        raise UnsupportedError(reason)
    if split is not None and split not in get_args(ResponseUnit):
        raise AttriflowError(f"A response cannot be split by '{split}'. {suggest(str(split), get_args(ResponseUnit))}")
    sources = clf.checked(inputs)
    count = len(sources)
    requests = checked_requests(clf, count, target, response, span, foil, max_new_tokens)
    if split and any(request.foil for request in requests):
        raise AttriflowError("With a foil, only one token is explained, and that has no parts. Leave 'split' out.")

    def build_example(row: int) -> Example:
        with at_place(f"Row {row} (counting from 0)"):
            prediction = task.predict(clf, sources[row], requests[row])
            example = task.example(clf, sources[row], prediction, scored, batch_size)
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
