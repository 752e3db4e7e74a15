"""Streaming named columns from CSV, TSV, JSON Lines, Parquet and xlsx files.

People's files may have these:

- Commas, semicolons, tabs or bars between cells; a title above the header; blank rows.
- Spaces before a text, which are kept. Only as many as the header has after each separator are dropped.
- Tabs with no quoting, as in GLUE. Such a file is known by its stray quotes and by a whole row on each line, and its
  quotes stay in the texts.
- Any letter case and spacing in headers and labels, and `1.0` for `1`. `NA`, `null` and `007` stay text.
- A text as a list of tokens, which are joined by spaces, or as UTF-8 bytes.
"""

import csv
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, product, tee
from pathlib import Path

from attriflow.data.cells import cell_text, name_key
from attriflow.data.readers.table_sizes import require_tables
from attriflow.data.readers.textfile import json_lines, open_text, read_json_file, read_text
from attriflow.errors import AttriflowError, first_line, suggest

DELIMITED = (".csv", ".tsv", ".txt")
JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", *JSON_LINES, ".json", ".parquet", ".xlsx")
_HEADER_WITHIN_ROWS = 20
_CELL_CHARACTERS = 2**24
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')
_PANDAS_COLUMNS = re.compile(r'\{\s*"[^"]*"\s*:\s*\{\s*"\d+"\s*:')


@dataclass(frozen=True)
class Row:
    """One row of a table."""

    place: str
    """The row's file and line, with which error messages begin."""
    cells: dict[str, object]
    """The row's values, under the column names that the caller asked for. An optional column that the file lacks is
    absent."""

    overflow: tuple[str, ...] = ()
    """The non-empty cells to the right of the header's last column, if that column holds a list, such as ranked words,
    whose items may be spread over several cells."""

    def written(self, column: str) -> str | None:
        """The text in a column exactly as the file has it, with its line ends, or None if the cell holds no text."""
        value = self.cells.get(column)
        if isinstance(value, bytes):
            return value.decode(errors="surrogateescape")  # `check_text` later refuses bytes that are not Unicode.
        return value if isinstance(value, str) else None

    def text(self, column: str) -> str:
        """The cell in a column as text. A list of tokens is joined by spaces, and bytes are read as UTF-8."""
        value = self.cells.get(column)
        if isinstance(value, bytes):
            value = self.written(column)
        if isinstance(value, list) and all(isinstance(token, str) for token in value):
            return " ".join(value)
        if isinstance(value, list | dict):
            raise AttriflowError(
                f"{self.place}: the column '{column}' holds a {type(value).__name__}, not a text. Name another."
            )
        return cell_text(value)


def read_rows(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    texts: Sequence[str] | None = None,
    lists: Sequence[str] = (),
) -> Iterator[Row]:
    """Yield the rows of a table, with their cells in the `required` and `optional` columns. Blank rows are skipped.

    `texts` are the columns of free text, which an unquoted separator could cut; by default all required columns.
    `lists` are the columns whose items may go on in the cells to their right, if the column is the last.
    """
    require_tables([path])
    suffix = path.suffix.lower()
    if suffix in DELIMITED:
        grid = _delimited_cells(path, *_detect_separator(path, required))
        return _grid_rows(path, grid, required, optional, required if texts is None else texts, lists)
    if suffix == ".xlsx":
        return _grid_rows(path, _sheet_cells(path, required), required, optional, (), lists)
    if suffix in JSON_LINES:
        return record_rows(json_lines(path), required, optional)
    if suffix == ".json":
        return record_rows(_json_records(path), required, optional)
    if suffix == ".parquet":
        return record_rows(_parquet_records(path), required, optional)
    raise AttriflowError(f"{path}: cannot read '{suffix}' files. Save it as .csv, .tsv, .jsonl, .parquet or .xlsx.")


def record_rows(
    records: Iterable[tuple[str, dict[str, object]]], required: Sequence[str], optional: Sequence[str]
) -> Iterator[Row]:
    """Turn (place, mapping) pairs into rows with the `required` and `optional` columns.

    A mapping is, for example, an object of a JSON file. Its place, such as the file and line, is for error messages.
    """
    header: list[str] | None = None
    columns: dict[str, int] = {}
    for place, record in records:
        if list(record) != header:
            header = list(record)
            columns = _locate_columns(header, required, optional, place)
        yield Row(place, {name: record[header[index]] for name, index in columns.items()})


def _locate_columns(
    header: Sequence[object], required: Sequence[str], optional: Sequence[str], place: str
) -> dict[str, int]:
    """For each column that was asked for, its index in the header. Raises if a required one is missing."""
    keys = [name_key(cell) for cell in header]
    columns = {}
    for name in [*required, *optional]:
        count = keys.count(name_key(name))
        if count > 1:
            raise AttriflowError(f"{place}: {count} columns are called '{name}'. Rename all but one.")
        if count:
            columns[name] = keys.index(name_key(name))
        elif name in required:
            present = [cell_text(cell)[:40] for cell in header if cell]
            raise AttriflowError(f"{place}: there is no column '{name}'. {suggest(name, present)}")
    return columns


def _count_required(cells: Sequence[object], required: Sequence[str]) -> int:
    """How many of the required column names are among these cells."""
    return len({name_key(cell) for cell in cells} & {name_key(name) for name in required})


def _grid_rows(
    path: Path,
    grid: Iterator[tuple[str, Sequence[object]]],
    required: Sequence[str],
    optional: Sequence[str],
    texts: Sequence[str],
    lists: Sequence[str],
) -> Iterator[Row]:
    """Yield the rows below the header of a spreadsheet or a delimited file, whose lines `grid` gives.

    The header is the row that has the most `required` names among the first `_HEADER_WITHIN_ROWS` non-blank rows.
    """
    filled = ((place, cells) for place, cells in grid if any(cell_text(cell).strip("\x1a \t\n") for cell in cells))
    first_rows = list(islice(filled, _HEADER_WITHIN_ROWS))
    if not first_rows:
        raise AttriflowError(f"{path} is empty. It needs a header with {', '.join(required)}, and rows below it.")
    header_index = max(range(len(first_rows)), key=lambda i: (_count_required(first_rows[i][1], required), -i))
    header_place, header = first_rows[header_index]
    columns = _locate_columns(header, required, optional, header_place)
    width = max(index for index, cell in enumerate(header) if cell_text(cell).strip()) + 1
    last_column = {name for name, index in columns.items() if index == width - 1}
    ends_with_list = bool(last_column & set(lists))
    ends_with_text = bool(last_column & set(texts))
    for place, cells in chain(first_rows[header_index + 1 :], filled):
        if cells == header:
            continue  # Joined exports repeat their header.
        overflow = tuple(text for cell in cells[width:] if (text := cell_text(cell).strip()))
        if overflow and not ends_with_list and (len(cells) > len(header) or ends_with_text):
            raise AttriflowError(
                f"{place}: {len(cells)} cells under a header of {width}. "
                "Put quotes around texts that hold the separator."
            )
        named_cells = {name: cells[index] if index < len(cells) else None for name, index in columns.items()}
        yield Row(place, named_cells, overflow if ends_with_list else ())


def _detect_separator(path: Path, required: Sequence[str]) -> tuple[str, int]:
    """A delimited file's delimiter, and how many spaces follow each delimiter in its header.

    The delimiter is the one that cuts one of the first lines into the most `required` column names.
    """
    with open_text(path) as stream:
        lines = list(islice((line[:10_000] for line in stream if line.strip()), _HEADER_WITHIN_ROWS)) or [""]

    def fit(delimiter: str, index: int) -> tuple[int, int, int]:
        cells = next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True), [])
        return _count_required(cells, required), -index, len(cells)

    delimiters = "\t,;|" if path.suffix.lower() != ".csv" else ",;\t|"
    delimiter, index = max(product(delimiters, range(len(lines))), key=lambda choice: fit(*choice))
    names = _QUOTED_CELL.sub("name", lines[index]).split(delimiter)[1:]
    return delimiter, min((len(name) - len(name.lstrip(" ")) for name in names if name.strip()), default=0)


def _delimited_cells(path: Path, delimiter: str, padding: int) -> Iterator[tuple[str, Sequence[object]]]:
    """Yield ("file, line N", cells) for each row of a CSV or TSV file.

    Unless the delimiter is a tab, up to `padding` spaces after it are dropped. Further spaces belong to the cell.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _CELL_CHARACTERS))
    quote = None if delimiter == "\t" and _has_bare_quotes(path) else '"'
    with open_text(path) as stream:
        lines, raw = tee(stream)
        reader = csv.reader(
            lines, delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=delimiter != "\t"
        )
        line = 1
        try:
            for cells in reader:
                row_lines = list(islice(raw, reader.line_num + 1 - line))
                if _are_rows(row_lines, delimiter, len(cells)):
                    raise AttriflowError(
                        f"{path}, line {line}: a quotation mark opens a text that ends on line {reader.line_num}, "
                        "though each line looks like a row. Put each text in quotes and double the quotes inside it."
                    )
                if delimiter != "\t":
                    cells = _with_leading_spaces(cells, "".join(row_lines), padding)
                yield f"{path}, line {line}", cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise AttriflowError(
                f"{path}, line {line}: a quotation mark is misplaced or never closed ({error}). "
                "Put the whole text in quotes and double the quotes inside it."
            ) from None


def _with_leading_spaces(cells: list[str], written: str, padding: int) -> list[str]:
    """The cells with their leading spaces put back from `written`, the row as the file has it.

    The `csv` module recognises a quote after spaces only if it drops the spaces before every cell, which would shift
    the character offsets of annotations. The first `padding` spaces after a delimiter stay dropped.
    """
    restored: list[str] = []
    start = 0
    for cell in cells:
        first = start
        while written.startswith(" ", first):
            first += 1
        if written.startswith('"', first):
            restored.append(cell)
            start = first + len(cell) + cell.count('"') + len('"",')
        else:
            restored.append(written[start + (padding if restored else 0) : first] + cell)
            start = first + len(cell) + len(",")
    return restored


def _has_bare_quotes(path: Path) -> bool:
    """Whether a TSV file uses no quoting, as GLUE's do: each line is a row, and quotation marks belong to the texts."""
    bare = doubled = 0
    with open_text(path) as stream:
        lines = dropwhile(lambda line: "\t" not in line.strip(), (line for line in stream if line.strip("\x1a \t\r\n")))
        header = next(lines, '"')
        if '"' in header:
            return False
        for line in lines:
            if line.count("\t") != header.count("\t"):
                return False
            for cell in line.rstrip("\r\n").split("\t"):
                if '"' not in cell:
                    continue
                if not _QUOTED_CELL.fullmatch(cell):
                    bare += 1
                elif '""' in cell[1:-1]:
                    doubled += 1
    return bare > doubled


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether the lines of one parsed row each look like a whole row, so that a stray quote must have joined them.

    A comma before a space is taken for prose, and not counted as a separator.
    """
    separator = re.escape(delimiter) + ("" if delimiter == "\t" else "(?! )")
    counts = {len(re.findall(separator, line)) for line in lines if line.strip()} if len(lines) > 1 else set()
    return counts == {width - 1} and width > (1 if delimiter == "\t" else 2)


def _sheet_cells(path: Path, required: Sequence[str]) -> Iterator[tuple[str, Sequence[object]]]:
    """Yield ("file, sheet, row N", cells) for each row of the xlsx sheet that has the `required` columns.

    Visible sheets are preferred, and it is an error if several fit. If none fits, the first sheet is read.
    """
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    try:
        book = load_workbook(path, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, OSError) as error:
        raise AttriflowError(f"{path} is not a readable workbook ({first_line(error)}). Save it again.") from None
    try:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers record a wrong size, which would cut rows off.
        fitting = [
            sheet
            for sheet in book.worksheets
            if any(
                _count_required(row, required) == len(required) for row in islice(sheet.values, 5 * _HEADER_WITHIN_ROWS)
            )
        ]
        fitting = [sheet for sheet in fitting if sheet.sheet_state == "visible"] or fitting
        if len(fitting) > 1:
            names = " and ".join(f"'{sheet.title}'" for sheet in fitting)
            raise AttriflowError(f"{path}: the sheets {names} could each be the data. Keep one of them.")
        sheet = (fitting or book.worksheets)[0]
        for number, cells in enumerate(sheet.values, 1):
            # Excel stores a carriage return as _x000D_, and openpyxl leaves it so.
            shown = [unescape(cell) if isinstance(cell, str) else cell for cell in cells]
            yield f"{path}, sheet '{sheet.title}', row {number}", shown
    finally:
        book.close()


def _json_records(path: Path) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield (location for error messages, row as a dict) for each row of a .json file.

    The file holds a list of objects, the output of `DataFrame.to_json()`, or one object on each line.
    """
    with open_text(path) as stream:
        beginning = stream.read(4096).lstrip()
    if _PANDAS_COLUMNS.match(beginning) and (rows := _pandas_rows(path)):
        yield from rows
        return
    if beginning.partition("\n")[0].strip() == "{":
        raise AttriflowError(
            f"{path} holds an object that spans lines. Write a list of objects, or one object a line, "
            "or set 'source' to the data set that the file belongs to."
        )
    if not beginning.startswith("["):
        yield from json_lines(path)
        return
    for number, record in enumerate(read_json_file(path), 1):
        if not isinstance(record, dict):
            raise AttriflowError(f"{path}, item {number}: expected an object in braces. Write a list of objects.")
        yield f"{path}, item {number}", record


def _pandas_rows(path: Path) -> list[tuple[str, dict[str, object]]]:
    """The rows of a file from `DataFrame.to_json()`, which maps each column to its cells by row number.

    Returns an empty list if the file has another shape.
    """
    try:
        columns = json.loads(read_text(path))
    except json.JSONDecodeError:
        return []  # The file may hold one object a line.
    numbers = next(iter(columns.values())).keys()
    if not all(isinstance(cells, dict) and cells.keys() == numbers for cells in columns.values()):
        return []
    return [(f"{path}, row {number}", {name: cells[number] for name, cells in columns.items()}) for number in numbers]


def _parquet_records(path: Path) -> Iterator[tuple[str, dict[str, object]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        records = (record for batch in pq.ParquetFile(path).iter_batches(1024) for record in batch.to_pylist())
        for number, record in enumerate(records, 1):
            yield f"{path}, row {number}", record
    except (pa.ArrowException, OSError) as error:
        raise AttriflowError(f"{path} is not a readable Parquet file ({first_line(error)}). Export it again.") from None
