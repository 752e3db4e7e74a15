"""Refusing tables that would not fit in memory: by their files at once, and otherwise as their rows are read."""

import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from attriflow import limits
from attriflow.errors import AttriflowError

_REMEDY = "Keep a random sample of the rows, and only the columns that you use."


def require_tables(files: Collection[Path]) -> None:
    """Raise unless these tables exist, and together keep to the limits on bytes and rows. No row is read."""
    sizes = [_unpacked_size(file) for file in files]
    place = " with ".join(map(str, files))
    if (n_bytes := sum(n_bytes for n_bytes, _ in sizes)) > limits.TABLE_BYTES:
        raise AttriflowError(
            f"{place} holds {n_bytes:,} bytes of uncompressed data, and the limit is {limits.TABLE_BYTES:,}. {_REMEDY}"
        )
    if (n_rows := sum(n_rows for _, n_rows in sizes)) > limits.TABLE_ROWS:
        raise AttriflowError(f"{place} holds {n_rows:,} rows, and the limit is {limits.TABLE_ROWS:,}. {_REMEDY}")


def _unpacked_size(file: Path) -> tuple[int, int]:
    """A table's bytes once unpacked, and its number of rows, which is 0 if the file does not state it."""
    if not file.is_file():
        limits.require_file(file)
    # The table's reader says what is wrong with a damaged file.
    if file.suffix.lower() == ".xlsx":
        with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(file) as archive:
            return sum(member.file_size for member in archive.infolist()), 0
    elif file.suffix.lower() == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        with suppress(pa.ArrowException, OSError):
            footer = pq.read_metadata(file)
            return sum(footer.row_group(n).total_byte_size for n in range(footer.num_row_groups)), footer.num_rows
    return file.stat().st_size, 0


class RowTally:
    """Counts the rows and characters of the data set at `path` as they are read, and raises beyond the limits.

    Files do not show all of their size: a CSV file does not state its rows, and Parquet and xlsx store a repeated text
    only once.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rows = self._characters = 0

    def count(self, cells: Iterable[object]) -> None:
        """Add a row with these cells to the counts."""
        self._rows += 1
        self._characters += sum(len(str(cell)) for cell in cells)
        if self._rows > limits.TABLE_ROWS:
            raise AttriflowError(f"{self._path} holds more than the limit of {limits.TABLE_ROWS:,} rows. {_REMEDY}")
        if self._characters > limits.TABLE_BYTES:
            raise AttriflowError(
                f"{self._path} holds more than the limit of {limits.TABLE_BYTES:,} characters. {_REMEDY}"
            )
