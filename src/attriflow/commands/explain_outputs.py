"""Printing the explanations of `attriflow explain`, and writing them as HTML, CSV or LaTeX.

Each explanation is written when it is ready, and a file gets its final name only once it is complete.
"""

import csv
import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rich.console import Console

from attriflow.commands.explain_inputs import ExplainInput
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.methods.explanation import Explanation
from attriflow.views import progress, spreadsheet
from attriflow.views.display import page_html
from attriflow.views.terminal import terminal_text


def check_outputs(arguments: Namespace) -> None:
    """Refuse an output file that is a folder, is named by another option too, or does not suit images."""
    files: dict[Path, str] = {}
    for name in ("input", "chat", "html", "latex", "csv"):
        if (path := getattr(arguments, name)) is None:
            continue
        if name not in ("input", "chat") and path.is_dir():
            raise AttriflowError(f"{path} is a folder. Give --{name} a file name.")
        if (other_option := files.setdefault(path.resolve(), name)) != name:
            raise AttriflowError(f"--{other_option} and --{name} both name {path}. Give --{name} another file.")
        if name in ("latex", "csv") and arguments.image:
            raise AttriflowError(f"--{name} is for texts. Use --html for a heat map.")


def write_outputs(arguments: Namespace, explained: Iterator[tuple[ExplainInput, Explanation]]) -> None:
    """Print each explanation, and write it to the files that the options name.

    Each output is a generator that passes the explanations on, so that they need not all be held in memory.
    """
    if arguments.csv:
        explained = _written_as_csv(explained, arguments.csv)
    explanations = _printed((explanation for _, explanation in explained), arguments.json)
    if arguments.latex:
        explanations = _written_as_latex(explanations, arguments.latex)
    if arguments.html:
        with _atomic_text_file(arguments.html) as stream:
            stream.writelines(page_html(arguments.model, explanations))
    else:
        for _ in explanations:
            pass
        if arguments.image and not arguments.json:
            print("--html FILE writes the heat map at full size.")


@contextmanager
def _atomic_text_file(path: Path) -> Iterator[TextIO]:
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        yield stream


def _printed(explanations: Iterator[Explanation], as_json: bool) -> Iterator[Explanation]:
    """Print each explanation, as JSON or as coloured text, and pass it on."""
    console = Console(soft_wrap=True)
    for explanation in explanations:
        with progress.paused():
            if as_json:
                print(json.dumps(explanation.to_dict()), flush=True)
            else:
                console.print(terminal_text(explanation, bool(console.color_system) and not console.no_color))
        yield explanation


def _written_as_latex(explanations: Iterator[Explanation], path: Path) -> Iterator[Explanation]:
    with _atomic_text_file(path) as stream:
        for explanation in explanations:
            print(explanation.to_latex(), file=stream)
            yield explanation


def _written_as_csv(
    explained: Iterator[tuple[ExplainInput, Explanation]], path: Path
) -> Iterator[tuple[ExplainInput, Explanation]]:
    with _atomic_text_file(path) as stream:
        writer = csv.writer(stream)
        writer.writerow(spreadsheet.HEADER)
        for number, (item, explanation) in enumerate(explained, 1):
            writer.writerows(spreadsheet.rows_of(explanation, number, item.offset_in_file))
            yield item, explanation
