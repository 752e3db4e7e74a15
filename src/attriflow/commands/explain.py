"""`attriflow explain`: explain texts or images with one model and one method, a few inputs at a time."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

import yaml

import attriflow
from attriflow.commands.explain_inputs import ExplainInput, read_inputs
from attriflow.commands.explain_model import ChosenModel
from attriflow.commands.explain_outputs import check_outputs, write_outputs
from attriflow.data.cells import cell_text
from attriflow.data.text.words import Span
from attriflow.declarations.task import GENERATE, TaskKind
from attriflow.errors import AttriflowError
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.plugins import load_plugin
from attriflow.registry import Options
from attriflow.views import progress

if TYPE_CHECKING:
    from attriflow.methods.examples import Model

_CHUNK_SIZES = {"text": 64, "image": 8}
"""How many texts or images are explained before their results are written."""
_ROW = re.compile(r"Row (\d+) \(counting from 0\)")
"""Matches the start of an error of `attriflow.explain` that is about one input, and captures that input's index."""


def main(arguments: Namespace) -> int:
    for plugin in arguments.plugin:
        load_plugin(plugin.resolve())
    method = METHODS.get(arguments.method)
    options = dict(map(_parse_option, arguments.option))
    method.resolve_options(options, f"--option of {method.name}")
    if arguments.prompt:
        arguments.prompt = arguments.prompt.replace("\\n", "\n")
    if arguments.system:
        arguments.system = arguments.system.replace("\\n", "\n")
    check_outputs(arguments)
    chosen = ChosenModel(arguments)
    # A first pass finds a bad row before the model loads, and before half the output is printed.
    count = sum(1 for _ in read_inputs(arguments, chosen))
    if not count:
        raise AttriflowError(f"{arguments.input} holds no texts. Add rows below its header.")
    if reason := method.why_not(chosen.kind):
        raise AttriflowError(f"{reason} See `attriflow list`.")
    _check_task(arguments, chosen.kind)
    model = chosen.load()
    with progress.shown():
        write_outputs(arguments, _explanations(arguments, model, options, read_inputs(arguments, chosen), count))
    return 0


def _parse_option(text: str) -> tuple[str, object]:
    """Split `KEY=VALUE`. The value is read as YAML, and stays a string if it is not valid YAML."""
    key, equals, value = text.partition("=")
    if not equals:
        raise AttriflowError(f"--option {text} has no value. Write it as {text}=VALUE.")
    try:
        return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value


def _check_task(arguments: Namespace, kind: TaskKind) -> None:
    """Refuse `--split` or `--target` where the model's task has no use for it."""
    if arguments.split and kind != GENERATE:
        raise AttriflowError(f"--split is for a generated text, and this model gives {kind.output}. Leave it out.")
    if arguments.target is not None and not kind.has_classes:
        remedy = "Leave it out, or give --prompt and --labels to classify" if kind == GENERATE else "Leave it out"
        raise AttriflowError(f"--target names a class, and this model gives {kind.output}. {remedy}.")


def _explanations(
    arguments: Namespace, model: "Model", options: Options, inputs: Iterator[ExplainInput], count: int
) -> Iterator[tuple[ExplainInput, Explanation]]:
    """Explain the `count` inputs a chunk at a time, and yield each input with its explanation."""
    same_named = ("method", "seed", "batch_size", "unit", "max_new_tokens", "span", "split")
    settings = {name: getattr(arguments, name) for name in same_named}
    settings |= {"options": options, "fields": arguments.only, "target": _parse_target(arguments.target, model)}
    size = _CHUNK_SIZES[model.inputs]
    with progress.counter("All inputs", count, above=size) as advance:
        while chunk := list(islice(inputs, size)):
            if model.kind.has_response:
                responses = [
                    _with_leading_space(model, item, item.response, arguments.response_column) for item in chunk
                ]
                settings["response"] = responses
                settings["span"] = [
                    _span_in_response(arguments.span, *pair) for pair in zip(chunk, responses, strict=True)
                ]
                settings["foil"] = [
                    _with_leading_space(model, item, item.foil, arguments.foil_column) for item in chunk
                ]
            with _naming_places(chunk):
                explanations = attriflow.explain(model, [item.source for item in chunk], **settings)
            advance(len(chunk))
            yield from zip(chunk, explanations, strict=True)


def _parse_target(target: str | None, model: "Model") -> int | str | None:
    """`--target` as a class index if it is a number that is no label's name. Otherwise it is returned unchanged."""
    from attriflow.tasks.protocol import task_for

    if target and target.isdecimal() and target not in task_for(model.kind).class_names(model, []):
        return int(target)
    return target


def _with_leading_space(model: "Model", item: ExplainInput, text: str | None, column: str | None) -> str | None:
    """Return `text`, a response or foil from a table, with the leading space that it needs after the prompt.

    A study adds that space too. A text from `--response` or `--foil` stays as it was typed, and None stays None.
    """
    from attriflow.models.running.language_model import LanguageModel

    if text is None or column is None or not isinstance(model, LanguageModel):
        return text
    return model.spaced(model.fitted(item.source, item.place), text)


def _span_in_response(span: Span | None, item: ExplainInput, response: str | None) -> Span | None:
    """Convert `--span` from offsets in a table's cell to offsets in the response as the model reads it.

    The two texts can differ in their leading spaces and their line ends.

    If the response is not from a table, or `span` is None, `span` is returned unchanged.
    """
    written = item.written_response
    if not (span and response and written):
        return span
    if not 0 <= span[0] < span[1] <= len(written):
        raise AttriflowError(f"{item.place}: --span must lie within the response's {len(written)} characters.")
    shift = len(response) - len(cell_text(written))
    start, end = (max(shift + len(cell_text(written[:offset])), 0) for offset in span)
    return start, end


@contextmanager
def _naming_places(chunk: list[ExplainInput]) -> Iterator[None]:
    """In an error about one input, replace its index within the chunk by its place, such as its line in a file."""
    try:
        yield
    except AttriflowError as error:
        if row := _ROW.match(str(error)):
            raise type(error)(chunk[int(row[1])].place + str(error)[row.end() :]) from None
        raise
