"""`attriflow explain`: one model, one method, streamed over the inputs."""

import json
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from rich.console import Console

import attriflow
from attriflow.commands.explain_inputs import Request, requests
from attriflow.display import templates, terminal_text
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.plugins import load_plugin
from attriflow.registry import Options

if TYPE_CHECKING:
    from attriflow.methods.examples import Model

_AT_A_TIME = {"text": 64, "image": 8}


def main(arguments: Namespace) -> int:
    for plugin in arguments.plugin:
        load_plugin(plugin.resolve())
    method, kind = METHODS.get(arguments.method), "image" if arguments.image else "text"
    options = dict(map(_option, arguments.option))
    method.resolve_options(options, f"--option of {method.name}")
    if reason := method.why_not(kind, _generates(arguments)):
        raise AttriflowError(f"{reason} See `attriflow list`.")
    arguments.prompt = arguments.prompt and arguments.prompt.replace("\\n", "\n")
    for option, path in (("--html", arguments.html), ("--latex", arguments.latex)):
        if path and path.is_dir():
            raise AttriflowError(f"{path} is a folder. Give {option} a file name.")
    if arguments.latex and arguments.image:
        raise AttriflowError("--latex is for texts. Use --html for a heat map.")
    # A first pass finds a bad row before the model loads, and before half the output is printed.
    if not sum(1 for _ in requests(arguments)):
        raise AttriflowError(f"{arguments.input} holds no texts. Add rows below its header.")
    explanations = _printed(_explanations(arguments, _load(arguments), options), arguments.json)
    if arguments.latex:
        explanations = _written_as_latex(explanations, arguments.latex)
    if arguments.html:
        page = templates().get_template("explanations.html").generate(model=arguments.model, explanations=explanations)
        with atomic_path(arguments.html) as scratch, scratch.open("w", encoding="utf-8") as stream:
            stream.writelines(page)
    else:
        for _ in explanations:
            pass
    return 0


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if equals:
            return key, yaml.safe_load(value)
    except yaml.YAMLError:
        return key, value
    raise AttriflowError(f"--option {text} has no value. Write it as {text}=VALUE.")


def _generates(arguments: Namespace) -> bool:
    given = (arguments.response, arguments.foil, arguments.span, arguments.response_column, arguments.foil_column)
    return arguments.generate or any(option is not None for option in given)


def _load(arguments: Namespace) -> "Model":
    shared = {name: getattr(arguments, name) for name in ("device", "dtype", "revision", "trust_remote_code")}
    if arguments.image:
        if arguments.adapter or arguments.prompt or arguments.system or arguments.labels or _generates(arguments):
            raise AttriflowError(
                "--adapter, --prompt, --system, --labels and responses are for text. Leave them out with --image."
            )
        return attriflow.load_image_classifier(arguments.model, **shared)
    shared |= {"adapter": arguments.adapter, "chat_template": False if arguments.no_chat_template else None}
    shared |= {"prompt": arguments.prompt, "system": arguments.system and arguments.system.replace("\\n", "\n")}
    if not _generates(arguments):
        labels = arguments.labels and [label.strip() for label in arguments.labels.split(",")]
        return attriflow.load_text_classifier(arguments.model, labels=labels, **shared)
    if arguments.labels:
        raise AttriflowError("--labels is for classifying. Leave it out to explain a response.")
    return attriflow.load_language_model(arguments.model, **shared)


def _explanations(arguments: Namespace, clf: "Model", options: Options) -> Iterator[Explanation]:
    target, waiting = arguments.target, requests(arguments)
    if target and target not in clf.labels and target.isdecimal():
        target = int(target)
    passed_on = ("method", "seed", "batch_size", "unit", "max_new_tokens", "span")
    settings = {name: getattr(arguments, name) for name in passed_on} | {"fields": arguments.only, "target": target}
    while chunk := list(islice(waiting, _AT_A_TIME[clf.inputs])):
        if _generates(arguments):
            settings["response"] = [_spaced(clf, one, one.response, arguments.response_column) for one in chunk]
            settings["foil"] = [_spaced(clf, one, one.foil, arguments.foil_column) for one in chunk]
        yield from attriflow.explain(clf, [one.source for one in chunk], options=options, **settings)


def _spaced(model: Any, request: Request, answer: str | None, column: str | None) -> str | None:
    """A table's cell gets the space that it needs after the prompt, as in a study. An option's text stays as typed."""
    if answer is None or column is None:
        return answer
    return model.prompter.spaced(model.prompter.parts_of(model.prompter.fit(request.source, "--input")), answer)


def _written_as_latex(explanations: Iterator[Explanation], path: Path) -> Iterator[Explanation]:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
        for explanation in explanations:
            print(explanation.to_latex(), file=stream)
            yield explanation


def _printed(explanations: Iterator[Explanation], as_json: bool) -> Iterator[Explanation]:
    console = Console(soft_wrap=True)
    for explanation in explanations:
        if as_json:
            print(json.dumps(explanation.to_dict()), flush=True)
        else:
            console.print(terminal_text(explanation, bool(console.color_system) and not console.no_color))
        yield explanation
