"""The files that sources fetch from GitHub. `pinned.csv` has each one's commit and checksum."""

import csv
import json
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from attriflow.data.readers.download import download_file
from attriflow.errors import AttriflowError
from attriflow.files import sha256_file

MIRROR = "ATTRIFLOW_MIRROR"
_GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class PinnedFile:
    source: str
    repository: str
    commit: str
    path: str
    sha256: str
    first_rows: str
    """If given, only so many items of this JSON list are kept, and the checksum is theirs."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def url(self) -> str:
        base = os.environ.get(MIRROR) or _GITHUB
        base = base if "://" in base else Path(base).expanduser().resolve().as_uri()
        return f"{base.rstrip('/')}/{self.repository}/{self.commit}/{quote(self.path)}"


def files_of(source: str) -> list[PinnedFile]:
    with (files("attriflow.data") / "pinned.csv").open(encoding="utf-8") as stream:
        return [PinnedFile(**row) for row in csv.DictReader(stream) if row["source"] == source]


def download(source: str, folder: Path) -> None:
    for file in files_of(source):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetched = Path(scratch, file.name)
            download_file(file.url, fetched, f"name a mirror in {MIRROR}, ")
            if file.first_rows:
                with suppress(ValueError, TypeError, KeyError):  # What is no list fails its checksum.
                    fetched.write_text(json.dumps(json.loads(fetched.read_bytes())[: int(file.first_rows)]))
            if (found := sha256_file(fetched)) != file.sha256:
                raise AttriflowError(
                    f"{file.url} has the checksum {found[:12]}, not {file.sha256[:12]}, and was not kept. "
                    f"Run again, name another mirror in {MIRROR}, or set the data set's 'path' to a local copy."
                )
            fetched.replace(folder / file.name)


def content_of(source: str, path: Path) -> Path:
    """What to read of a download or a local copy: for a source of one file, that file, if `path` is its folder."""
    pinned = files_of(source)
    return path / pinned[0].name if len(pinned) == 1 and (path / pinned[0].name).is_file() else path
