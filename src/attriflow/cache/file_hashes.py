"""Hashes of whole files and folders, remembered for as long as the files stay untouched.

Hidden files in the folder of a model or a data set do not count. Nor do its `README`, `LICENSE` and files that end in
`.md`, `.log`, `.out`, `.err`, `.pyc` or `~`.
"""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from attriflow.errors import AttriflowError
from attriflow.files import is_note, read_json, sha256_file, sha256_json, write_json

HashFile = Callable[[Path], str]
"""A function that gives a file's SHA-256, with or without a cache."""
_CACHE = ".hashes.json"
_SETTLED_SECONDS = 2
"""The age below which a file's hash is not remembered. A file system's clock is coarse, so a younger file could change
again and keep its times."""


class FileHashes:
    """Hashes files for one study, and remembers the hashes in its `.hashes.json`. Losing that file only costs time."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.sources: dict[str, Path] = {}
        """For each hash that `of_content` has returned, the file or folder that it was taken of."""
        self._contents: dict[str, str] = {}
        self._used: dict[str, str] = {}

    @cached_property
    def _stored(self) -> dict[str, str]:
        """The remembered hashes, read on first use: they are those of the whole study, and most jobs need none."""
        with suppress(AttriflowError):
            stored: dict[str, str] = read_json(self.root / _CACHE)
            return stored
        return {}

    def of_file(self, path: Path) -> str:
        """The SHA-256 of one file."""
        return self._remembered([path], "", lambda: sha256_file(path))

    def of_content(self, name: str | None) -> str | None:
        """The hash of the user's file or folder at the path `name`, or None if nothing is there.

        Renaming that file or folder does not change the hash. Renaming a file inside the folder does.
        """
        if not name or not Path(name).exists():
            return None
        if name not in self._contents:
            path = Path(name)
            self._contents[name] = self._of_files(path, self.files_of(path))
            self.sources[self._contents[name]] = path
        return self._contents[name]

    def with_notes(self, path: Path) -> str:
        """Hash a file or folder as earlier releases did, which also counted a folder's README, licence and logs."""
        return self._of_files(path, [path] if path.is_file() else self._files_below(path))

    def state_of(self, name: str) -> str | None:
        """A hash of the inodes, sizes and times of the files at the path `name`, or None if nothing is there.

        Any write changes it, even a write that puts the old content back.
        """
        return _state(self.files_of(Path(name)), "") if Path(name).exists() else None

    def files_of(self, path: Path) -> list[Path]:
        """The files that the hash of this file or folder covers."""
        return [path] if path.is_file() else [file for file in self._files_below(path) if not is_note(file)]

    def save(self) -> None:
        """Write the hashes that this process has used to `.hashes.json`, and drop the file's other entries."""
        if self.root.is_dir() and self._used != self._stored:
            with suppress(AttriflowError):  # The study may lie in an archive that is read-only.
                write_json(self.root / _CACHE, self._used)

    def _of_files(self, path: Path, files: list[Path]) -> str:
        names = "\0".join(["content", *(str(file.relative_to(path)) for file in files)])
        return self._remembered(files, names, lambda: hash_files(path, files))

    def _files_below(self, folder: Path) -> list[Path]:
        """The files below `folder`, except hidden files and those in the folder where studies write their results.

        Links are followed, each folder once.
        """
        files: list[Path] = []
        seen = {self.root.parent.resolve()} - {folder.resolve()}
        for parent, folders, names in os.walk(folder, followlinks=True):
            if Path(parent).resolve() in seen:
                folders.clear()
                continue
            seen.add(Path(parent).resolve())
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            files += [Path(parent, name) for name in names if not name.startswith(".")]
        return sorted(file for file in files if file.is_file())

    def _remembered(self, files: list[Path], names: str, compute: Callable[[], str]) -> str:
        key = _state(files, names)
        if key in self._stored:
            return self._used.setdefault(key, self._stored[key])
        is_settled = all(time.time() - file.stat().st_ctime > _SETTLED_SECONDS for file in files)
        digest = self._used.get(key) or compute()
        if is_settled:
            self._used[key] = digest
        return digest


def _state(files: list[Path], names: str) -> str:
    """A hash of the files' inodes, sizes and times. A program can set a file's mtime back, but not its ctime."""
    stats = [file.stat() for file in files]
    states = [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    return sha256_json([names, states])[:32]


def hash_files(top: Path, files: list[Path]) -> str:
    """One hash of the files' sizes, their contents, and their paths relative to the folder `top`."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(f"{file.relative_to(top)}:{file.stat().st_size}".encode())
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()[:16]
