"""Unpacking an archive that may be untrusted. No code in it is run, and nothing is written outside its folder."""

import json
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from attriflow import limits
from attriflow.cache.provenance import require_known_format
from attriflow.errors import AttriflowError, first_line
from attriflow.files import sha256_file
from attriflow.results.origins import ORIGINS, damaged

CRATE = "ro-crate-metadata.json"
"""The file that lists an archive's files with their hashes, in the RO-Crate format."""
RECORDED = "recorded"
"""The folder in an archive that holds the results. It is not `results/`, so that a new run leaves it alone."""
_CLUTTER = (".ds_store", "thumbs.db", "desktop.ini")


def unpack(archive: Path, folder: Path) -> None:
    """Unpack an archive into `folder`, and check that it holds exactly the files that it lists.

    An archive that was unpacked and zipped again is accepted, with what macOS and Windows add and change on the way.
    """
    place = str(archive)
    try:
        with zipfile.ZipFile(archive) as opened:
            members = _checked_members(opened.infolist(), place)
            opened.extract(_renamed(members.pop(CRATE), CRATE), folder)
            listed = _names_by_spelling(folder, place)
            opened.extractall(folder, [_renamed(member, listed.get(name, name)) for name, member in members.items()])
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise damaged(place, f"it cannot be unpacked ({first_line(error)})") from None
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise damaged(place, "one name in it is both a file and a folder") from None
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if added := present - {CRATE, *check_hashes(folder, place)}:
        raise damaged(place, f"{min(added)!r} was added to it")


def _checked_members(members: list[zipfile.ZipInfo], place: str) -> dict[str, zipfile.ZipInfo]:
    """The zip file's entries by their paths, relative to the folder that holds `ro-crate-metadata.json`.

    An unsafe or repeated name raises an error. Names and declared sizes are all that needs checking: zipfile makes no
    links, and keeps to the declared sizes.
    """
    require_within_limits(len(members), sum(member.file_size for member in members), place)
    files: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for member in members:
        name = member.filename.replace("\\", "/")
        if not _stays_inside(name):
            raise damaged(place, f"{name!r} would lie outside its folder")
        path = PurePosixPath(name)
        if name.endswith("/") or _is_clutter(path):
            continue
        if path in files:
            raise damaged(place, "it has two files of one name")
        files[path] = member
    crate_folders = sorted((path.parent for path in files if path.name == CRATE), key=lambda parent: len(parent.parts))
    if not crate_folders:
        raise AttriflowError(f"{place} has no {CRATE} in it. Give an archive that `attriflow export` has written.")
    if outside := [path for path in files if not path.is_relative_to(crate_folders[0])]:
        raise damaged(place, f"{outside[0].as_posix()!r} was added to it")
    return {path.relative_to(crate_folders[0]).as_posix(): member for path, member in files.items()}


def _is_clutter(path: PurePath) -> bool:
    """Whether macOS or Windows has made this file for its own use, as with `.DS_Store` and `Thumbs.db`."""
    return "__MACOSX" in path.parts or path.name.startswith("._") or path.name.lower() in _CLUTTER


def _names_by_spelling(folder: Path, place: str) -> dict[str, str]:
    """Map each way in which a zip file may spell a file's name to that name as `ro-crate-metadata.json` lists it.

    macOS decomposes accented letters (NFD), and does not mark names as UTF-8, so zipfile reads them as code page 437.
    """
    names: dict[str, str] = {}
    with suppress(AttriflowError):  # `check_hashes` says whether the list is damaged, or from a newer release.
        for name in filter(_stays_inside, _listed_hashes(folder, place)):
            for spelling in (unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
                names[spelling] = names[spelling.encode().decode("cp437")] = name
    return names


def _renamed(member: zipfile.ZipInfo, name: str) -> zipfile.ZipInfo:
    member.filename = name
    return member


def _listed_hashes(folder: Path, place: str) -> dict[str, str]:
    """The SHA-256 of each file that an unpacked archive lists, by the file's path."""
    with _reading(place, CRATE):
        graph = json.loads((folder / CRATE).read_bytes())["@graph"]
        return {unquote(entity["@id"]): entity["sha256"] for entity in graph if entity["@type"] == "File"}


def require_within_limits(files: int, size: int, place: str) -> None:
    """Refuse an archive of too many files or bytes. `size` is the number of bytes after unpacking."""
    if size > limits.ARCHIVE_BYTES or files > limits.ARCHIVE_FILES:
        raise AttriflowError(
            f"{place} unpacks to {files:,} files and {size / 2**30:.1f} GiB, and the limits are "
            f"{limits.ARCHIVE_FILES:,} and {limits.ARCHIVE_BYTES / 2**30:.0f} GiB. Export it without texts or weights."
        )


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts and "\\" not in name


def check_hashes(folder: Path, place: str, only: str = "") -> list[str]:
    """Check the hashes of the files that an unpacked archive lists, and return their names.

    With `only`, just the files whose paths start with it are checked. An archive whose Parquet tables have more than
    `limits.ARCHIVE_ROWS` rows is refused.
    """
    with _reading(place, f"{RECORDED}/{ORIGINS}"):
        version = json.loads((folder / RECORDED / ORIGINS).read_bytes())["format_version"]
        require_known_format(version, place)  # First, since a newer release may list its files in another way.
    hashes = {name: sha256 for name, sha256 in _listed_hashes(folder, place).items() if name.startswith(only)}
    for name, sha256 in hashes.items():
        if not _stays_inside(name) or not (folder / name).is_file() or sha256_file(folder / name) != sha256:
            raise damaged(place, f"{name!r} is missing or altered")
    if f"{RECORDED}/{ORIGINS}" not in hashes:
        raise damaged(place, f"{CRATE} does not list the results")
    # Parquet can pack a billion equal rows into a few kilobytes.
    with _reading(place, "a table of values"):
        tables = (file for file in (folder / RECORDED).glob("*.parquet") if not _is_clutter(file))
        rows = sum(pq.read_metadata(file).num_rows for file in tables)
    if rows > limits.ARCHIVE_ROWS:
        raise AttriflowError(f"{place} has {rows:,} values, and the limit is {limits.ARCHIVE_ROWS:,}. Split the study.")
    return list(hashes)


@contextmanager
def _reading(place: str, name: str) -> Iterator[None]:
    """Report any failure to read the file `name` as damage to the archive."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, RecursionError, pa.ArrowException):
        raise damaged(place, f"{name} cannot be read") from None
