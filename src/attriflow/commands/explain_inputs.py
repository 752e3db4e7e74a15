"""The inputs of `attriflow explain`, from its options or from a file."""

import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from attriflow.commands.explain_model import ChosenModel
from attriflow.data.readers.tables import Row, cell_text, name_key, read_rows
from attriflow.data.readers.textfile import open_text, read_json_file, require_file
from attriflow.data.sources.passages import passages_in
from attriflow.data.sources.table import chat_in
from attriflow.data.text.chats import read_chat
from attriflow.data.text.inputs import fields_of, placeholders, read_input
from attriflow.data.text.parts import PAIR, TEXT, Input
from attriflow.data.text.units import Unit
from attriflow.data.text.words import check_text
from attriflow.declarations.task import ANSWER, SIMILARITY
from attriflow.errors import AttriflowError


@dataclass
class Request:
    """One thing to explain."""

    place: str
    source: Input
    response: str | None = None
    foil: str | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    """The texts of a table's row as the file has them, by field. The model reads each line end as one character."""
    written_response: str | None = None
    """The same for a response from a column."""

    def in_file(self, name: str, offset: int) -> int:
        """An offset in a field as the model read it, counted in the file's own text."""
        if isinstance(self.source, str):
            written = next(iter(self.cells.values()), "")  # A prompt may give a lone text any name.
        else:
            texts = dict(zip(self.source.names, self.source.texts, strict=True))
            # A cell that lists passages or messages has no offsets of its own.
            written = self.cells[name] if name in self.cells and cell_text(self.cells[name]) == texts.get(name) else ""
        for line_end in re.finditer("\r\n", written):
            offset += line_end.start() < offset
        return offset


def requests(arguments: Namespace, model: ChosenModel) -> Iterator[Request]:
    if arguments.input and (arguments.input.suffix.lower() != ".txt" or arguments.column):
        return _from_table(arguments, model)
    if arguments.response_column or arguments.foil_column or arguments.messages_column:
        raise AttriflowError(
            "--response-column, --foil-column and --messages-column name columns of a table. Give --input."
        )
    return (Request(place, source, arguments.response, arguments.foil) for place, source in _sources(arguments))


def _sources(arguments: Namespace) -> Iterator[tuple[str, Input]]:
    """Each input after its place."""
    if arguments.image:
        from attriflow.data.readers.images import load_picture

        yield from ((path, path) for path in arguments.image if load_picture(path, path))
    elif arguments.text or arguments.pair:
        for number, given in enumerate(arguments.text or arguments.pair, 1):
            place = f"--{'text' if arguments.text else 'pair'} {number}"
            yield place, read_input(given, place)
    elif arguments.field:
        yield "--field", _named_fields(arguments.field)
    elif arguments.chat:
        yield str(arguments.chat), read_chat(read_json_file(arguments.chat), str(arguments.chat))
    else:
        yield from _lines(arguments.input)


def _named_fields(options: list[str]) -> Input:
    texts: dict[str, list[str]] = defaultdict(list)
    for option in options:
        name, equals, text = option.partition("=")
        if not equals:
            raise AttriflowError(f"--field {option[:40]}: write NAME=TEXT, once for each field or passage.")
        texts[name].append(text)
    fields = {name: given if len(given) > 1 else given[0] for name, given in texts.items()}
    return fields_of(fields, list(fields), "--field")


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    with open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                place = f"{path}, line {number}"
                yield place, check_text(line.rstrip(), place)


def _from_table(arguments: Namespace, model: ChosenModel) -> Iterator[Request]:
    require_file(arguments.input)
    named, columns = placeholders(arguments.prompt or ""), _columns(arguments, model)
    answers = [name for name in (arguments.response_column, arguments.foil_column) if name]
    unfilled = [name for name in named if name != TEXT] if len(columns) == 1 and TEXT in named else []
    for row in read_rows(arguments.input, [*columns.values(), *answers], unfilled):
        for name in set(unfilled) & row.cells.keys():
            raise AttriflowError(
                f"{row.place}: the prompt has {{{name}}}, which is a column. Give --column for each field."
            )
        if arguments.messages_column:
            source = chat_in(row, arguments.messages_column)
        else:
            source = _fields_in(row, columns, arguments.unit)
        response, foil = _cell(row, arguments.response_column), _cell(row, arguments.foil_column)
        cells = {name: text for name, column in columns.items() if (text := row.written(column))}
        written_response = row.written(arguments.response_column) if response else None
        yield Request(
            row.place, source, response or arguments.response, foil or arguments.foil, cells, written_response
        )


def _columns(arguments: Namespace, model: ChosenModel) -> dict[str, str]:
    """Each field's column: those that the options name, or else the prompt's fields, or else the task's."""
    named, given = placeholders(arguments.prompt or ""), arguments.column or []
    if arguments.messages_column:
        return {TEXT: arguments.messages_column}
    if len(given) == 1:
        return {named[0] if len(named) == 1 else TEXT: given[0]}
    if named:
        return {name: name for name in given or ([TEXT] if TEXT in named else named)}
    if len(given) == 2 and model.kind == ANSWER:
        # The question's column comes first, unless a column's name says otherwise.
        is_reversed = name_key(given[0]) == "context" or name_key(given[1]) == "question"
        return dict(zip(ANSWER.fields, given[::-1] if is_reversed else given, strict=True))
    return {name: name for name in given or model.kind.fields or (PAIR if model.kind == SIMILARITY else [TEXT])}


def _fields_in(row: Row, columns: dict[str, str], unit: Unit) -> Input:
    cells: dict[str, str | list[str]] = {}
    for name, column in columns.items():
        passages = passages_in(row, column, unit)
        cells[name] = row.text(column) if passages is None else [passage.text for passage in passages]
    first, *others = cells.values()
    if isinstance(first, str) and not others:
        return check_text(first, row.place)
    return fields_of(cells, list(cells), row.place)


def _cell(row: Row, column: str | None) -> str | None:
    return check_text(row.text(column), f"{row.place}, column '{column}'") if column else None
