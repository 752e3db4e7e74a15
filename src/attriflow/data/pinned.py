"""Downloading the files that are pinned to a commit on GitHub. `pinned.csv` lists each file's commit and checksum."""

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
"""The environment variable that names a URL or a folder to download from in place of GitHub."""
_GITHUB = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class PinnedFile:
    """A row of `pinned.csv`: one file of a built-in data set, with its GitHub commit and its checksum."""

    source: str
    repository: str
    commit: str
    path: str
    sha256: str
    first_rows: str
    """For a file that holds a JSON list, how many of its first items to keep, or "" for the whole file. The checksum is
    that of what is kept."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def url(self, base: str) -> str:
        return f"{base.rstrip('/')}/{self.repository}/{self.commit}/{quote(self.path)}"


def list_files(source: str) -> list[PinnedFile]:
    """The rows of `pinned.csv` for the built-in data set called `source`: the files to download from GitHub."""
    with (files("attriflow.data") / "pinned.csv").open(encoding="utf-8") as stream:
        return [PinnedFile(**row) for row in csv.DictReader(stream) if row["source"] == source]


def download(source: str, folder: Path) -> None:
    """Fetch the files that `pinned.csv` lists for the data set `source` into `folder`.

    A file with the wrong checksum raises an error, and is not kept.
    """
    pinned_files = list_files(source)
    mirror = _mirror()
    for file in pinned_files:
        url = file.url(mirror or _GITHUB)
        local_copy = f"a folder with all {len(pinned_files)} files, such as" if len(pinned_files) > 1 else "a copy of"
        remedy = (
            f"{'Check the mirror' if mirror else 'Check the network, name a mirror'} in {MIRROR}, "
            f"or set the data set's 'path' to {local_copy} {file.url(_GITHUB)}"
        )
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetched = Path(scratch, file.name)
            download_file(url, fetched, remedy)
            if file.first_rows:
                with suppress(ValueError, TypeError, KeyError):  # A file that is no list fails its checksum below.
                    fetched.write_text(json.dumps(json.loads(fetched.read_bytes())[: int(file.first_rows)]))
            if (checksum := sha256_file(fetched)) != file.sha256:
                raise AttriflowError(
                    f"{url} has the checksum {checksum[:12]}, not {file.sha256[:12]}, and was not kept. {remedy}"
                )
            fetched.replace(folder / file.name)


def _mirror() -> str:
    """The URL of the mirror that `ATTRIFLOW_MIRROR` names, or "" if the variable is not set."""
    mirror = os.environ.get(MIRROR, "")
    if not mirror or "://" in mirror:
        return mirror.replace(" ", "%20")
    if not (folder := Path(mirror).expanduser()).is_dir():
        raise AttriflowError(f"{MIRROR} names '{mirror}', which is no folder. Correct it; a URL begins with https://.")
    return folder.resolve().as_uri()


def path_to_read(source: str, path: Path) -> Path:
    """The path from which the data set `source` is read.

    This is `path` itself, unless `pinned.csv` lists a single file for the data set and `path` is the folder that holds
    that file. Then it is the file.
    """
    pinned = list_files(source)
    return path / pinned[0].name if len(pinned) == 1 and (path / pinned[0].name).is_file() else path
