"""Jobs that have results, known only from their folders."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from attriflow.data.records import Record
from attriflow.data.splits import load_split
from attriflow.files import read_json
from attriflow.study.records.provenance import Provenance, verify


@dataclass(frozen=True)
class Result:
    """One finished job."""

    key: str
    folder: Path
    record: Provenance

    @classmethod
    def checked(cls, root: Path, folder: Path) -> "Result":
        return cls(folder.relative_to(root).as_posix(), folder, verify(folder))

    @cached_property
    def digest(self) -> str:
        """Its record's, which every later job asks for."""
        return self.record.digest

    def read(self, name: str) -> Any:
        """One of its JSON files."""
        return read_json(self.folder / name)

    def examples(self, start: int = 0, stop: int | None = None) -> list[Record]:
        """The examples of a split."""
        return load_split(self.folder / "examples", start, stop)


class Finished:
    """The part of a study that has results."""

    def __init__(self, results: Iterable[Result]) -> None:
        self.by_key = {result.key: result for result in results}
        self._order = {key: number for number, key in enumerate(self.by_key)}
        self._indexes: dict[tuple[str, ...], dict[tuple[object, ...], list[Result]]] = {}

    def select(self, stage: str | None = None, **at: object) -> list[Result]:
        """Each kind of question gets an index, since tracking asks it again for every run."""
        wanted = at | {"stage": stage} if stage else at
        if (names := tuple(wanted)) not in self._indexes:
            self._indexes[names] = defaultdict(list)
            for result in self.by_key.values():
                self._indexes[names][tuple(getattr(result.record, name) for name in names)].append(result)
        return list(self._indexes[names].get(tuple(wanted.values()), ()))

    def upstream(self, results: Iterable[Result]) -> list[Result]:
        """These jobs and all that they were made from."""
        found, waiting = set(), [result.key for result in results]
        while waiting:
            if (key := waiting.pop()) not in found:
                found.add(key)
                waiting += self.by_key[key].record.inputs
        return [self.by_key[key] for key in sorted(found, key=self._order.__getitem__)]
