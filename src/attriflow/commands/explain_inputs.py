"""The inputs of `attriflow explain`, from its options or from a file."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from attriflow.data.inputs import TEXT, Input, fields_of, placeholders, read_chat, read_input
from attriflow.data.sources.table import chat_in
from attriflow.data.tables import Row, read_rows
from attriflow.data.textfile import open_text, read_json_file
from attriflow.data.words import check_text
from attriflow.errors import AttriflowError


@dataclass
class Request:
    """One thing to explain."""

    source: Input
    response: str | None = None
    foil: str | None = None


def requests(arguments: Namespace) -> Iterator[Request]:
    if arguments.input and (arguments.input.suffix.lower() != ".txt" or arguments.column):
        return _from_table(arguments)
    if arguments.response_column or arguments.foil_column or arguments.messages_column:
        raise AttriflowError(
            "--response-column, --foil-column and --messages-column name columns of a table. Give --input."
        )
    return (Request(source, arguments.response, arguments.foil) for source in _sources(arguments))


def _sources(arguments: Namespace) -> Iterator[Input]:
    if arguments.image:
        from attriflow.data.images import load_picture

        yield from (path for path in arguments.image if load_picture(path, path))
    elif arguments.text:
        yield from (check_text(text, f"--text {number}") for number, text in enumerate(arguments.text, 1))
    elif arguments.pair:
        yield from (read_input(pair, f"--pair {number}") for number, pair in enumerate(arguments.pair, 1))
    elif arguments.field:
        yield _named_fields(arguments.field)
    elif arguments.chat:
        stored = read_json_file(arguments.chat)
        yield read_chat(stored.get("messages") if isinstance(stored, dict) else stored, str(arguments.chat))
    else:
        yield from _lines(arguments.input)


def _named_fields(options: list[str]) -> Input:
    fields: dict[str, str] = {}
    for option in options:
        name, equals, text = option.partition("=")
        if not equals or name in fields:
            raise AttriflowError(
                f"--field {option[:40]}: write NAME=TEXT, once for each field. --input takes many inputs."
            )
        fields[name] = text
    return fields_of(fields, list(fields), "--field")


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as stream:
        yield from (check_text(line.strip(), f"{path}, line {n}") for n, line in enumerate(stream, 1) if line.strip())


def _from_table(arguments: Namespace) -> Iterator[Request]:
    named = placeholders(arguments.prompt or "")
    columns = arguments.column or (named if named and TEXT not in named else [TEXT])
    columns = [arguments.messages_column] if arguments.messages_column else columns
    answers = [name for name in (arguments.response_column, arguments.foil_column) if name]
    unfilled = [name for name in named if name != TEXT] if len(columns) == 1 and TEXT in named else []
    for row in read_rows(arguments.input, [*columns, *answers], unfilled):
        for name in set(unfilled) & row.cells.keys():
            raise AttriflowError(
                f"{row.place}: the prompt has {{{name}}}, which is a column. Give --column for each field."
            )
        if arguments.messages_column:
            source = chat_in(row, arguments.messages_column)
        elif len(columns) == 1:
            source = check_text(row.text(columns[0]), row.place)
        else:
            source = fields_of({name: row.text(name) for name in columns}, columns, row.place)
        response, foil = _cell(row, arguments.response_column), _cell(row, arguments.foil_column)
        yield Request(source, response or arguments.response, foil or arguments.foil)


def _cell(row: Row, column: str | None) -> str | None:
    return check_text(row.text(column), f"{row.place}, column '{column}'") if column else None
