"""The user's own texts: one table, or a folder of tables named after their splits."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.rankings import parse_word_list
from attriflow.data.records import Corpus, Record, known_split, label_index, split_name
from attriflow.data.tables import Row, read_rows
from attriflow.data.words import check_text
from attriflow.errors import AttriflowError


def read(path: Path, settings: Dataset) -> Corpus:
    files: list[tuple[Path, str | None]] = [(path, None)]
    if path.is_dir():
        files = [(file, known_split(file.stem)) for file in sorted(path.iterdir()) if known_split(file.stem)]
    records = [
        record for file, split in files for record in text_records(read_rows(file, *wanted(settings)), settings, split)
    ]
    if not records:
        raise AttriflowError(f"{path} holds no examples. Name a table, or a folder with train.csv and test.csv.")
    return Corpus(records, settings.labels or [])


def wanted(settings: Dataset) -> tuple[list[str], list[str]]:
    """The required and the optional columns."""
    columns = settings.columns
    named = [columns.text, columns.label, columns.id, columns.split, columns.group, columns.rationale]
    return [name for name in named if name], ["id", "split"]


def text_records(rows: Iterable[Row], settings: Dataset, split: str | None) -> Iterator[Record]:
    columns = settings.columns
    id_column, split_column = columns.id or "id", columns.split or "split"
    seen: dict[str, str] = {}
    for number, row in enumerate(rows, 1):
        name = row.text(id_column).strip() if id_column in row.cells else f"{split}-{number}" if split else str(number)
        if not name or name in seen:
            fault = f"the id '{name}' is also at {seen[name]}" if name else "the id is empty"
            raise AttriflowError(f"{row.place}: {fault}. Give each row its own id.")
        seen[name] = row.place
        yield Record(
            id=name,
            label=label_index(row.cells[columns.label], settings.labels or [], settings.label_values, row.place),
            text=check_text(row.text(columns.text), row.place).strip(),
            split=split or (split_name(row.cells[split_column], row.place) if split_column in row.cells else None),
            group=row.text(columns.group).strip() if columns.group else None,
            extra={"ranked": parse_word_list(row.cells[columns.rationale], row.place)} if columns.rationale else {},
        )
