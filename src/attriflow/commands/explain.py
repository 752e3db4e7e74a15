"""`attriflow explain`: one model, one method, streamed over the inputs."""

import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

import yaml

import attriflow
from attriflow.commands.explain_inputs import Request, requests
from attriflow.commands.explain_model import ChosenModel
from attriflow.commands.explain_outputs import check_outputs, write_outputs
from attriflow.data.readers.tables import cell_text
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

_AT_A_TIME = {"text": 64, "image": 8}
_ROW = re.compile(r"Row (\d+) \(counting from 0\)")
"""How the library names the input that an error is about."""


def main(arguments: Namespace) -> int:
    for plugin in arguments.plugin:
        load_plugin(plugin.resolve())
    method, options = METHODS.get(arguments.method), dict(map(_option, arguments.option))
    method.resolve_options(options, f"--option of {method.name}")
    arguments.prompt, arguments.system = (
        text and text.replace("\\n", "\n") for text in (arguments.prompt, arguments.system)
    )
    check_outputs(arguments)
    chosen = ChosenModel(arguments)
    # A first pass finds a bad row before the model loads, and before half the output is printed.
    if not (count := sum(1 for _ in requests(arguments, chosen))):
        raise AttriflowError(f"{arguments.input} holds no texts. Add rows below its header.")
    if reason := method.why_not(chosen.kind):
        raise AttriflowError(f"{reason} See `attriflow list`.")
    _check_task(arguments, chosen.kind)
    model = chosen.load()
    with progress.shown():
        write_outputs(arguments, _explanations(arguments, model, options, requests(arguments, chosen), count))
    return 0


def _option(text: str) -> tuple[str, object]:
    key, equals, value = text.partition("=")
    try:
        if equals:
            return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value
    raise AttriflowError(f"--option {text} has no value. Write it as {text}=VALUE.")


def _check_task(arguments: Namespace, kind: TaskKind) -> None:
    if arguments.split and kind != GENERATE:
        raise AttriflowError(f"--split is for a generated text, and this model gives {kind.output}. Leave it out.")
    if arguments.target is not None and not kind.has_classes:
        remedy = "Leave it out, or give --prompt and --labels to classify" if kind == GENERATE else "Leave it out"
        raise AttriflowError(f"--target names a class, and this model gives {kind.output}. {remedy}.")


def _explanations(
    arguments: Namespace, model: "Model", options: Options, waiting: Iterator[Request], count: int
) -> Iterator[tuple[Request, Explanation]]:
    passed_on = ("method", "seed", "batch_size", "unit", "max_new_tokens", "span", "split")
    settings = {name: vars(arguments)[name] for name in passed_on}
    settings |= {"options": options, "fields": arguments.only, "target": _target(arguments.target, model)}
    size = _AT_A_TIME[model.inputs]
    with progress.counter("All inputs", count, above=size) as advance:
        while chunk := list(islice(waiting, size)):
            if model.kind.has_response:
                responses = [_spaced(model, given, given.response, arguments.response_column) for given in chunk]
                settings["response"] = responses
                settings["span"] = [_span(arguments.span, *pair) for pair in zip(chunk, responses, strict=True)]
                settings["foil"] = [_spaced(model, given, given.foil, arguments.foil_column) for given in chunk]
            with _naming_places(chunk):
                explanations = attriflow.explain(model, [given.source for given in chunk], **settings)
            advance(len(chunk))
            yield from zip(chunk, explanations, strict=True)


def _target(given: str | None, model: "Model") -> int | str | None:
    """A label that is a number comes before the class with that number."""
    from attriflow.tasks.protocol import task_for

    if given and given.isdecimal() and given not in task_for(model.kind).class_names(model, []):
        return int(given)
    return given


def _spaced(model: "Model", request: Request, text: str | None, column: str | None) -> str | None:
    """A table's cell gets the space that it needs after the prompt, as in a study. An option's text stays as typed."""
    from attriflow.models.running.language_model import LanguageModel

    if text is None or column is None or not isinstance(model, LanguageModel):
        return text
    return model.spaced(model.fitted(request.source, request.place), text)


def _span(span: Span | None, request: Request, response: str | None) -> Span | None:
    """--span counts in a table's cell, while the model reads that with other spaces before it and other line ends."""
    if not (span and response and (written := request.written_response)):
        return span
    if not 0 <= span[0] < span[1] <= len(written):
        raise AttriflowError(f"{request.place}: --span must lie within the response's {len(written)} characters.")
    start, end = (max(len(response) - len(cell_text(written)) + len(cell_text(written[:at])), 0) for at in span)
    return start, end


@contextmanager
def _naming_places(chunk: list[Request]) -> Iterator[None]:
    """The library counts rows within this chunk, which says nothing about where they are in a file."""
    try:
        yield
    except AttriflowError as error:
        if row := _ROW.match(str(error)):
            raise type(error)(chunk[int(row[1])].place + str(error)[row.end() :]) from None
        raise
