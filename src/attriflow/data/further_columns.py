"""Reading columns that a data set's examples do not keep, such as a review's genre, to slice the results by.

They are read from the data's own files, by the examples' ids. A stored split thus does not depend on which columns are
asked for, and nor does any model that was trained on it.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from attriflow.data import pinned
from attriflow.data.cells import cell_text
from attriflow.data.config import Dataset
from attriflow.data.readers.tables import Row, read_rows, record_rows
from attriflow.data.readers.textfile import find_file, read_json_file
from attriflow.data.sources import hub
from attriflow.data.sources.columns import known_split, parquet_class_names, replace_cells
from attriflow.data.sources.table import NamedRow, column_names_to_read, named_rows, table_files
from attriflow.errors import AttriflowError


@dataclass(frozen=True)
class _Request:
    """The columns to read from the data set whose files are at `path`."""

    path: Path
    dataset: Dataset
    columns: Sequence[str]
    must_exist: bool = False

    def beside(self, required: Sequence[str], optional: Sequence[str] = ()) -> tuple[list[str], list[str]]:
        """The required and the optional columns for a reader, which needs these further ones for itself."""
        if self.must_exist:
            return [*required, *self.columns], list(optional)
        return list(required), [*optional, *self.columns]

    def rows_of(self, records: Iterable[tuple[str, dict[str, object]]]) -> Iterator[NamedRow]:
        """Turn pairs of an example's id and all its cells into rows with the columns that were asked for."""
        for example_id, cells in records:
            yield example_id, next(record_rows([(str(self.path), cells)], *self.beside([])))


def read_columns(path: Path, dataset: Dataset, columns: Sequence[str], ids: Collection[str]) -> dict[str, list[object]]:
    """For each of `columns` that the data at `path` has, the cells of the examples `ids`. A missing cell is None.

    Where several rows have one id, as with a row for each annotator, the cell is their commonest that is not empty.
    """
    rows: dict[str, list[Row]] = {example_id: [] for example_id in ids}
    present: set[str] = set()
    for example_id, row in _rows(_Request(path, dataset, columns)):
        present.update(row.cells)
        if example_id in rows:
            rows[example_id].append(row)
    return {
        column: [_commonest([row.cells.get(column) for row in copies]) for copies in rows.values()]
        for column in columns
        if column in present
    }


def has_columns(dataset: Dataset) -> bool:
    """Whether the data set's source can have further columns at all."""
    return dataset.origin.module in _READERS


def why_absent(path: Path, dataset: Dataset, column: str) -> str | None:
    """A sentence that says that the data at `path` lacks this column, and which it may mean. None if it has it."""
    try:
        # In JSON Lines and in a folder of tables, only some rows may have the column.
        if any(column in row.cells for _, row in _rows(_Request(path, dataset, [column]))):
            return None
        next(_rows(_Request(path, dataset, [column], must_exist=True)), None)
    except AttriflowError as error:
        return str(error)
    if dataset.source == "image_folder":
        return f"{path} has no labels.csv. List the pictures there, with the columns 'file', 'label' and '{column}'."
    return f"The source '{dataset.source}' has no columns here. Save the data as a table, and name that as its 'path'."


def _commonest(cells: list[object]) -> object:
    filled = [cell for cell in cells if cell_text(cell).strip()]
    counts = Counter(map(cell_text, filled))
    return max(filled, key=lambda cell: counts[cell_text(cell)], default=None)


def _rows(request: _Request) -> Iterator[NamedRow]:
    """The data's rows, each with the id that the data's source gives its example. A source without columns has none."""
    reader = _READERS.get(request.dataset.origin.module)
    return reader(request) if reader else iter(())


def _table_rows(request: _Request) -> Iterator[NamedRow]:
    dataset = request.dataset
    # The usual columns are asked for too, since the header and the separator are recognised by them.
    columns = request.beside(*column_names_to_read(dataset))
    for file, split in table_files(pinned.path_to_read(dataset.source, request.path)).items():
        rows: Iterable[Row] = read_rows(file, *columns, texts=())
        for column in request.columns if file.suffix.lower() == ".parquet" else ():
            rows = _with_class_names(rows, column, parquet_class_names(file, column))
        yield from named_rows(rows, dataset, split)


def _with_class_names(rows: Iterable[Row], column: str, names: Sequence[str]) -> Iterable[Row]:
    """The rows with names for the numbers in a `ClassLabel` column, where -1 means that there is none."""
    return replace_cells(rows, column, {str(n): name for n, name in enumerate(names)} | {"-1": ""}) if names else rows


def _hub_rows(request: _Request) -> Iterator[NamedRow]:
    path, dataset = request.path, request.dataset
    # A built-in data set's own files, in place of the Hub's copy, hold only texts and labels.
    if dataset.origin.hub_id and ((path / "train.csv").exists() or (path / "train" / "pos").is_dir()):
        return
    for split, stored in hub.load(path, dataset.subset).items():
        header: dict[str, object] = {name: name for name in stored.column_names}
        spelling = next(record_rows([(f"{path}, {split}", header)], *request.beside([], [dataset.columns.id or "id"])))
        # Only these columns are decoded, and not the texts or pictures.
        cells = {name: stored.select_columns(spelt).to_dict()[spelt] for name, spelt in spelling.cells.items()}
        rows: Iterable[Row] = [
            Row(f"{path}, {split} row {index + 1}", {name: values[index] for name, values in cells.items()})
            for index in range(len(stored))
        ]
        for name in cells.keys() & request.columns:
            rows = _with_class_names(rows, name, getattr(stored.features[spelling.cells[name]], "names", ()))
        if dataset.inputs == "image":
            yield from ((f"{split}-{number}", row) for number, row in enumerate(rows, 1))
        else:
            yield from named_rows(rows, dataset, known_split(split))


def _picture_rows(request: _Request) -> Iterator[NamedRow]:
    if (table := request.path / "labels.csv").exists():
        for row in read_rows(table, *request.beside(["file"]), texts=()):
            yield row.text("file").strip().replace("\\", "/"), row


def _fakeddit_rows(request: _Request) -> Iterator[NamedRow]:
    for row in read_rows(find_file(request.path, "*test_public.tsv"), *request.beside(["id", "clean_title"]), texts=()):
        yield row.text("id"), row


def _hatexplain_rows(request: _Request) -> Iterator[NamedRow]:
    """Each post's `target`: the communities that more than half of its annotators name as the post's target."""

    def targets(votes: list[list[str]]) -> list[str]:
        counts = Counter(target for vote in votes for target in set(vote))
        return [target for target, count in counts.items() if 2 * count > len(votes)]

    posts = read_json_file(find_file(request.path, "dataset.json", "Data/dataset.json"))
    votes = {name: [vote.get("target") or [] for vote in post["annotators"]] for name, post in posts.items()}
    return request.rows_of((name, {"target": targets(post_votes)}) for name, post_votes in votes.items())


def _squad_rows(request: _Request) -> Iterator[NamedRow]:
    return _hub_rows(request) if (request.path / "dataset_dict.json").exists() else iter(())


_READERS: dict[str, Callable[[_Request], Iterator[NamedRow]]] = {
    "table": _table_rows,
    "hub": _hub_rows,
    "image_folder": _picture_rows,
    "fakeddit": _fakeddit_rows,
    "hatexplain": _hatexplain_rows,
    "squad": _squad_rows,
}
"""The reader for each module in `sources/` whose data has further columns."""
