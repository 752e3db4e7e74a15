"""Opening an archive, which is someone else's file. Nothing in it runs, and nothing lands outside its folder."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from attriflow import limits
from attriflow.errors import AttriflowError, first_line
from attriflow.files import sha256_file
from attriflow.stored.origins import ORIGINS, damaged
from attriflow.study.records.provenance import require_known_format

CRATE = "ro-crate-metadata.json"
RECORDED = "recorded"
"""The folder with the results. It is not `results/`, so that a rerun leaves it alone."""


def unpack(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as opened:
            _require_sound(opened.infolist(), str(archive))
            opened.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise damaged(str(archive), f"it cannot be unpacked ({first_line(error)})") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise damaged(str(archive), "one name in it is both a file and a folder") from None
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    for name in sorted(present - {CRATE, *check_hashes(folder, str(archive))})[:1]:
        raise damaged(str(archive), f"{name!r} was added to it")


def _require_sound(members: list[zipfile.ZipInfo], place: str) -> None:
    """zipfile unpacks no more than a member declares, and makes no links."""
    require_within_limits(len(members), sum(member.file_size for member in members), place)
    names = [member.filename for member in members]
    for name in (name for name in names if not _stays_inside(name)):
        raise damaged(place, f"{name!r} would lie outside its folder")
    if len(set(names)) < len(names):
        raise damaged(place, "it has two files of one name")
    if CRATE not in names and any(name.endswith(f"/{CRATE}") for name in names):
        raise AttriflowError(f"{place} was packed again inside a folder. Unpack it, and name that folder.")
    if CRATE not in names:
        raise AttriflowError(f"{place} has no {CRATE} at its top. Give an archive that `attriflow export` has written.")


def require_within_limits(files: int, size: int, place: str) -> None:
    if size > limits.ARCHIVE_BYTES or files > limits.ARCHIVE_FILES:
        raise AttriflowError(
            f"{place} unpacks to {files:,} files and {size / 2**30:.1f} GiB, and the limits are "
            f"{limits.ARCHIVE_FILES:,} and {limits.ARCHIVE_BYTES / 2**30:.0f} GiB. Export it without texts or weights."
        )


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts and "\\" not in name


def check_hashes(folder: Path, place: str, only: str = "") -> list[str]:
    """Check the files that the unpacked archive lists, or those below `only`, and return their names."""
    with _reading(place, f"{RECORDED}/{ORIGINS}"):
        version = json.loads((folder / RECORDED / ORIGINS).read_bytes())["format_version"]
        require_known_format(version, place)  # First, since a newer release may list its files in another way.
    with _reading(place, CRATE):
        graph = json.loads((folder / CRATE).read_bytes())["@graph"]
        listed = {unquote(entity["@id"]): entity["sha256"] for entity in graph if entity["@type"] == "File"}
    hashes = {name: sha256 for name, sha256 in listed.items() if name.startswith(only)}
    for name, sha256 in hashes.items():
        if not _stays_inside(name) or not (folder / name).is_file() or sha256_file(folder / name) != sha256:
            raise damaged(place, f"{name!r} is missing or altered")
    if f"{RECORDED}/{ORIGINS}" not in hashes:
        raise damaged(place, f"{CRATE} does not list the results")
    # Parquet can pack a billion equal rows into a few kilobytes.
    with _reading(place, "a table of values"):
        rows = sum(pq.read_metadata(file).num_rows for file in (folder / RECORDED).glob("*.parquet"))
    if rows > limits.ARCHIVE_ROWS:
        raise AttriflowError(f"{place} has {rows:,} values, and the limit is {limits.ARCHIVE_ROWS:,}. Split the study.")
    return list(hashes)


@contextmanager
def _reading(place: str, name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RecursionError, pa.ArrowException):
        raise damaged(place, f"{name} cannot be read") from None
