"""Finished jobs, as they are read back from their folders."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from attriflow.cache.provenance import Provenance, verified_provenance
from attriflow.data.records import Record
from attriflow.data.stored_splits import load_split
from attriflow.files import read_json, unparsed_entries


@dataclass(frozen=True)
class FinishedJob:
    """One job's result: the folder with its files, and the provenance that says how they were made."""

    key: str
    """The job's folder below the study's folder, such as `data/sst2/test`."""
    folder: Path
    provenance: Provenance
    _entries: dict[str, dict[str, bytes]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def checked(cls, root: Path, folder: Path) -> "FinishedJob":
        """Read a job of the study at `root`, and raise if any of its files is not as the job wrote it."""
        return cls(folder.relative_to(root).as_posix(), folder, verified_provenance(folder))

    @cached_property
    def digest(self) -> str:
        """A short hash of all the files that the job wrote.

        It is cached, since each job that reads from this one needs it.
        """
        return self.provenance.digest

    def read(self, name: str) -> Any:
        """The content of the job's JSON file of this name."""
        return read_json(self.folder / name)

    def entries(self, name: str, example_ids: Iterable[str], within: str = "") -> dict[str, object]:
        """These examples' entries in a JSON file that maps ids to values, at its top or under the key `within`.

        No other entry is parsed, so a job on one shard (part) of the test split does not pay for the whole split. Ids
        that the file lacks are left out.
        """
        stored = self._unparsed(name, within)
        return {example_id: json.loads(stored[example_id]) for example_id in example_ids if example_id in stored}

    def rationales(self, example_ids: Iterable[str]) -> dict[str, object]:
        """For a job that has read a reference, such as people's highlights: these examples' rationales, as stored.

        The reference's first rationale is put in front, since its kind decides which agreement metrics are computed.
        """
        first_id = islice(self._unparsed("reference.json", "rationales"), 1)
        return self.entries("reference.json", [*first_id, *example_ids], "rationales")

    def _unparsed(self, name: str, within: str) -> dict[str, bytes]:
        if name not in self._entries:  # A plan asks once for each shard.
            self._entries[name] = unparsed_entries(self.folder / name, within)
        return self._entries[name]

    def examples(self, start: int = 0, stop: int | None = None) -> list[Record]:
        """For a job that has drawn a data split, such as `test`, the examples in the rows `start:stop`."""
        return load_split(self.folder / "examples", start, stop)


JobInputs = dict[str, list[FinishedJob]]
"""The finished jobs that one job reads from, by the name of the input in its Snakemake rule, such as `test`."""


def digests_by_key(inputs: JobInputs) -> dict[str, str]:
    """Map each input job's key, such as `data/sst2/test`, to the hash of its files. This is `Provenance.inputs`."""
    return {job.key: job.digest for jobs in inputs.values() for job in jobs}


class FinishedJobs:
    """The finished jobs of a study, which can be looked up by stage, data set, model, seed and so on."""

    def __init__(self, jobs: Iterable[FinishedJob]) -> None:
        self.by_key = {job.key: job for job in jobs}
        self._order = {key: number for number, key in enumerate(self.by_key)}
        self._indexes: dict[tuple[str, ...], dict[tuple[object, ...], list[FinishedJob]]] = {}

    def select(self, stage: str | None = None, **coordinates: object) -> list[FinishedJob]:
        """The jobs of this stage, or of any for None, whose fields match, as in `select("explain", method="omenn")`."""
        conditions = coordinates | {"stage": stage} if stage else coordinates
        names = tuple(conditions)
        # Tracking asks the same kind of question for each of thousands of MLflow runs, so each kind gets an index.
        if names not in self._indexes:
            self._indexes[names] = defaultdict(list)
            for job in self.by_key.values():
                self._indexes[names][tuple(getattr(job.provenance, name) for name in names)].append(job)
        return list(self._indexes[names].get(tuple(conditions.values()), ()))

    def upstream(self, jobs: Iterable[FinishedJob]) -> list[FinishedJob]:
        """These jobs and all the jobs that they were made from, directly or not, in the study's order."""
        needed: set[str] = set()
        to_visit = [job.key for job in jobs]
        while to_visit:
            key = to_visit.pop()
            if key not in needed:
                needed.add(key)
                to_visit += self.by_key[key].provenance.inputs
        return [self.by_key[key] for key in sorted(needed, key=self._order.__getitem__)]
