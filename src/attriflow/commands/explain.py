"""`attriflow explain`: one model, one method, streamed over the inputs."""

import json
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from rich.console import Console

import attriflow
from attriflow.data.tables import read_rows
from attriflow.data.textfile import open_text
from attriflow.data.words import check_text
from attriflow.display import templates, terminal_text
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS
from attriflow.plugins import load_plugin

_AT_A_TIME = {"text": 64, "image": 8}


def main(arguments: Namespace) -> int:
    for plugin in arguments.plugin:
        load_plugin(plugin.resolve())
    method, kind = METHODS.get(arguments.method), "image" if arguments.image else "text"
    options = dict(map(_option, arguments.option))
    method.resolve_options(options, f"--option of {method.name}")
    if kind not in method.inputs:
        raise AttriflowError(f"{method.name} explains {method.inputs[0]} models only. See `attriflow list`.")
    if arguments.html and arguments.html.is_dir():
        raise AttriflowError(f"{arguments.html} is a folder. Give --html a file name.")
    # A first pass finds a bad row before the model loads, and before half the output is printed.
    if not sum(1 for _ in _inputs(arguments)):
        raise AttriflowError(f"{arguments.input} holds no texts. Add rows below its header.")
    explanations = _printed(_explanations(arguments, _load(arguments), options), arguments.json)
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


def _inputs(arguments: Namespace) -> Iterator[str]:
    if arguments.image:
        from attriflow.data.images import load_picture

        yield from (path for path in arguments.image if load_picture(path, path))
    elif arguments.text:
        yield from (check_text(text, f"--text {number}") for number, text in enumerate(arguments.text, 1))
    elif arguments.input.suffix.lower() == ".txt" and not arguments.column:
        yield from _lines(arguments.input)
    else:
        column = arguments.column or "text"
        yield from (check_text(row.text(column), row.place) for row in read_rows(arguments.input, [column]))


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as stream:
        yield from (check_text(line.strip(), f"{path}, line {n}") for n, line in enumerate(stream, 1) if line.strip())


def _load(arguments: Namespace) -> Any:
    shared = {name: getattr(arguments, name) for name in ("device", "dtype", "revision", "trust_remote_code")}
    if arguments.image:
        if arguments.adapter or arguments.prompt or arguments.system or arguments.labels:
            raise AttriflowError(
                "--adapter, --prompt, --system and --labels are for text. Leave them out with --image."
            )
        return attriflow.load_image_classifier(arguments.model, **shared)
    return attriflow.load_text_classifier(
        arguments.model,
        prompt=arguments.prompt and arguments.prompt.replace("\\n", "\n"),
        labels=arguments.labels and [label.strip() for label in arguments.labels.split(",")],
        system=arguments.system and arguments.system.replace("\\n", "\n"),
        adapter=arguments.adapter,
        chat_template=False if arguments.no_chat_template else None,
        **shared,
    )


def _explanations(arguments: Namespace, clf: Any, options: dict[str, Any]) -> Iterator[Explanation]:
    target, inputs = arguments.target, _inputs(arguments)
    if target and target not in clf.labels and target.isdecimal():
        target = int(target)
    settings = {"method": arguments.method, "seed": arguments.seed, "batch_size": arguments.batch_size}
    while chunk := list(islice(inputs, _AT_A_TIME[clf.inputs])):
        yield from attriflow.explain(clf, chunk, options=options, target=target, **settings)


def _printed(explanations: Iterator[Explanation], as_json: bool) -> Iterator[Explanation]:
    console = Console(soft_wrap=True)
    for explanation in explanations:
        if as_json:
            print(json.dumps(explanation.to_dict()), flush=True)
        else:
            console.print(terminal_text(explanation, bool(console.color_system) and not console.no_color))
        yield explanation
