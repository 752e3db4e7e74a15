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

    def url(self, base: str) -> str:
        return f"{base.rstrip('/')}/{self.repository}/{self.commit}/{quote(self.path)}"


def files_of(source: str) -> list[PinnedFile]:
    with (files("attriflow.data") / "pinned.csv").open(encoding="utf-8") as stream:
        return [PinnedFile(**row) for row in csv.DictReader(stream) if row["source"] == source]


def download(source: str, folder: Path) -> None:
    wanted, mirror = files_of(source), _mirror()
    for file in wanted:
        url = file.url(mirror or _GITHUB)
        copy = f"a folder with all {len(wanted)} files, such as" if wanted[1:] else "a copy of"
        remedy = (
            f"{'Check the mirror' if mirror else 'Check the network, name a mirror'} in {MIRROR}, "
            f"or set the data set's 'path' to {copy} {file.url(_GITHUB)}"
        )
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetched = Path(scratch, file.name)
            download_file(url, fetched, remedy)
            if file.first_rows:
                with suppress(ValueError, TypeError, KeyError):  # What is no list fails its checksum.
                    fetched.write_text(json.dumps(json.loads(fetched.read_bytes())[: int(file.first_rows)]))
            if (found := sha256_file(fetched)) != file.sha256:
                raise AttriflowError(
                    f"{url} has the checksum {found[:12]}, not {file.sha256[:12]}, and was not kept. {remedy}"
                )
            fetched.replace(folder / file.name)


def _mirror() -> str:
    """Its URL, if one is named."""
    named = os.environ.get(MIRROR, "")
    if not named or "://" in named:
        return named.replace(" ", "%20")
    if not (folder := Path(named).expanduser()).is_dir():
        raise AttriflowError(f"{MIRROR} names '{named}', which is no folder. Correct it; a URL begins with https://.")
    return folder.resolve().as_uri()


def content_of(source: str, path: Path) -> Path:
    """What to read of a download or a local copy: for a source of one file, that file, if `path` is its folder."""
    pinned = files_of(source)
    return path / pinned[0].name if len(pinned) == 1 and (path / pinned[0].name).is_file() else path
