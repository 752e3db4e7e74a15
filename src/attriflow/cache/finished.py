"""Jobs that have results, known only from their folders."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from attriflow.cache.provenance import Provenance, verified_provenance
from attriflow.data.records import Record
from attriflow.data.splits import load_split
from attriflow.files import read_json


@dataclass(frozen=True)
class FinishedJob:
    """One finished job."""

    key: str
    folder: Path
    provenance: Provenance

    @classmethod
    def checked(cls, root: Path, folder: Path) -> "FinishedJob":
        return cls(folder.relative_to(root).as_posix(), folder, verified_provenance(folder))

    @cached_property
    def digest(self) -> str:
        """Its record's, which every later job asks for."""
        return self.provenance.digest

    def read(self, name: str) -> Any:
        """One of its JSON files."""
        return read_json(self.folder / name)

    def examples(self, start: int = 0, stop: int | None = None) -> list[Record]:
        """The examples of a split."""
        return load_split(self.folder / "examples", start, stop)


class FinishedJobs:
    """The part of a study that has results."""

    def __init__(self, results: Iterable[FinishedJob]) -> None:
        self.by_key = {result.key: result for result in results}
        self._order = {key: number for number, key in enumerate(self.by_key)}
        self._indexes: dict[tuple[str, ...], dict[tuple[object, ...], list[FinishedJob]]] = {}

    def select(self, stage: str | None = None, **at: object) -> list[FinishedJob]:
        """Each kind of question gets an index, since tracking asks it again for every run."""
        wanted = at | {"stage": stage} if stage else at
        if (names := tuple(wanted)) not in self._indexes:
            self._indexes[names] = defaultdict(list)
            for result in self.by_key.values():
                self._indexes[names][tuple(getattr(result.provenance, name) for name in names)].append(result)
        return list(self._indexes[names].get(tuple(wanted.values()), ()))

    def upstream(self, results: Iterable[FinishedJob]) -> list[FinishedJob]:
        """These jobs and all that they were made from."""
        found, waiting = set(), [result.key for result in results]
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                waiting += self.by_key[key].provenance.inputs
        return [self.by_key[key] for key in sorted(found, key=self._order.__getitem__)]
