"""The inputs of `attriflow explain`, from its options or from a file."""

import re
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from attriflow.commands.explain_model import ChosenModel
from attriflow.data.cells import cell_text, name_key
from attriflow.data.readers.tables import Row, read_rows
from attriflow.data.readers.textfile import open_text, read_json_file
from attriflow.data.sources.passages import read_passages
from attriflow.data.sources.table import read_chat_cell
from attriflow.data.text.chats import read_chat
from attriflow.data.text.inputs import placeholders, read_fields, read_input
from attriflow.data.text.parts import PAIR, TEXT, Input
from attriflow.data.text.units import Unit
from attriflow.data.text.words import check_text
from attriflow.declarations.task import ANSWER, SIMILARITY
from attriflow.errors import AttriflowError
from attriflow.limits import require_file


@dataclass
class ExplainInput:
    """One input of `attriflow explain`, with any response to explain and any foil (a response to contrast it with)."""

    place: str
    """Where the input comes from, for error messages, such as `--text 2` or `a.csv, line 68`."""
    source: Input
    """The input itself: a text, several named texts such as a question and its context, a chat, or an image's path."""
    response: str | None = None
    foil: str | None = None
    cells: Mapping[str, str] = field(default_factory=dict)
    """For an input from a table: each cell's text exactly as the file has it, by the name of the input field it fills.

    Offsets are mapped back with these texts, since the model reads each CR LF as one character.
    """
    written_response: str | None = None
    """The response exactly as the file has it, if it comes from a column of a table."""

    def offset_in_file(self, name: str, offset: int) -> int:
        """Convert a character offset in the field `name`, as the model read it, to an offset in the file's text.

        The two differ by one for each earlier CR LF in a table's cell, which the model reads as one character.
        """
        if isinstance(self.source, str):
            written = next(iter(self.cells.values()), "")  # A prompt may give a lone text any name.
        else:
            texts = dict(zip(self.source.names, self.source.texts, strict=True))
            # A cell that lists passages or messages has no offsets of its own.
            written = self.cells[name] if name in self.cells and cell_text(self.cells[name]) == texts.get(name) else ""
        for line_end in re.finditer("\r\n", written):
            if line_end.start() < offset:
                offset += 1
        return offset


def read_inputs(arguments: Namespace, model: ChosenModel) -> Iterator[ExplainInput]:
    """Yield the inputs that the options give: a table's rows, a file's lines, or texts, images or a chat."""
    if arguments.input and (arguments.input.suffix.lower() != ".txt" or arguments.column):
        return _from_table(arguments, model)
    if arguments.response_column or arguments.foil_column or arguments.messages_column:
        raise AttriflowError(
            "--response-column, --foil-column and --messages-column name columns of a table. Give --input."
        )
    return (
        ExplainInput(place, source, arguments.response, arguments.foil)
        for place, source in _inputs_from_options(arguments)
    )


def _inputs_from_options(arguments: Namespace) -> Iterator[tuple[str, Input]]:
    """Yield (place, input) for the inputs that do not come from a table. The place names it in error messages."""
    if arguments.image:
        from attriflow.data.readers.images import load_picture

        for path in arguments.image:
            load_picture(path, path)  # Raises an error for a file that is no picture.
            yield path, path
    elif arguments.text or arguments.pair:
        for number, value in enumerate(arguments.text or arguments.pair, 1):
            place = f"--{'text' if arguments.text else 'pair'} {number}"
            yield place, read_input(value, place)
    elif arguments.field:
        yield "--field", _named_fields(arguments.field)
    elif arguments.chat:
        yield str(arguments.chat), read_chat(read_json_file(arguments.chat), str(arguments.chat))
    else:
        yield from _text_lines(arguments.input)


def _named_fields(options: list[str]) -> Input:
    """Build one input from the `--field NAME=TEXT` options. A name that is repeated gives a list of passages."""
    texts: dict[str, list[str]] = defaultdict(list)
    for option in options:
        name, equals, text = option.partition("=")
        if not equals:
            raise AttriflowError(f"--field {option[:40]}: write NAME=TEXT, once for each field or passage.")
        texts[name].append(text)
    fields = {name: values if len(values) > 1 else values[0] for name, values in texts.items()}
    return read_fields(fields, list(fields), "--field")


def _text_lines(path: Path) -> Iterator[tuple[str, str]]:
    with open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                place = f"{path}, line {number}"
                yield place, check_text(line.rstrip(), place)


def _from_table(arguments: Namespace, model: ChosenModel) -> Iterator[ExplainInput]:
    require_file(arguments.input)
    prompt_fields = placeholders(arguments.prompt or "")
    columns = _columns_by_field(arguments, model)
    answers = [name for name in (arguments.response_column, arguments.foil_column) if name]
    unfilled = [name for name in prompt_fields if name != TEXT] if len(columns) == 1 and TEXT in prompt_fields else []
    for row in read_rows(arguments.input, [*columns.values(), *answers], unfilled):
        if unread := [name for name in unfilled if name in row.cells]:
            raise AttriflowError(
                f"{row.place}: the prompt has {{{unread[0]}}}, which is a column. Give --column for each field."
            )
        if arguments.messages_column:
            source = read_chat_cell(row, arguments.messages_column)
        else:
            source = _input_in_row(row, columns, arguments.unit)
        response, foil = _cell(row, arguments.response_column), _cell(row, arguments.foil_column)
        cells = {name: text for name, column in columns.items() if (text := row.written(column))}
        written_response = row.written(arguments.response_column) if response else None
        yield ExplainInput(
            row.place, source, response or arguments.response, foil or arguments.foil, cells, written_response
        )


def _columns_by_field(arguments: Namespace, model: ChosenModel) -> dict[str, str]:
    """Map each field of the input, such as `question`, to the table's column that fills it.

    The command line can name the columns. Otherwise they are named like the prompt's placeholders, or without those,
    like the task's fields.
    """
    if arguments.messages_column:
        return {TEXT: arguments.messages_column}
    prompt_fields = placeholders(arguments.prompt or "")
    columns = arguments.column or []
    if len(columns) == 1:
        return {prompt_fields[0] if len(prompt_fields) == 1 else TEXT: columns[0]}
    if len(columns) == 2 and not prompt_fields and model.kind == ANSWER:
        # The question's column comes first, unless a column's name says otherwise.
        is_reversed = name_key(columns[0]) == "context" or name_key(columns[1]) == "question"
        return dict(zip(ANSWER.fields, columns[::-1] if is_reversed else columns, strict=True))
    return {name: name for name in columns or _default_fields(prompt_fields, model)}


def _default_fields(prompt_fields: Sequence[str], model: ChosenModel) -> Sequence[str]:
    """The names of the columns to read if no `--column` is given. Each fills the input field of the same name."""
    if prompt_fields:
        return [TEXT] if TEXT in prompt_fields else prompt_fields
    if model.kind.fields:
        return model.kind.fields
    return PAIR if model.kind == SIMILARITY else [TEXT]


def _input_in_row(row: Row, columns: dict[str, str], unit: Unit) -> Input:
    """Read one input from a table's row: a plain text for one column of text, and otherwise named fields."""
    cells: dict[str, str | list[str]] = {}
    for name, column in columns.items():
        passages = read_passages(row, column, unit)
        cells[name] = row.text(column) if passages is None else [passage.text for passage in passages]
    first, *others = cells.values()
    if isinstance(first, str) and not others:
        return check_text(first, row.place)
    return read_fields(cells, list(cells), row.place)


def _cell(row: Row, column: str | None) -> str | None:
    return check_text(row.text(column), f"{row.place}, column '{column}'") if column else None
