"""A long job's saved chunks, from which its next attempt goes on after a kill or a time limit.

A chunk is a folder with the job's results for some consecutive examples. It holds the provenance that the job would
have had if it had ended there, so the rules that make a finished result out of date apply to chunks too. Chunks must
also match in library versions and hardware, since one result must not mix two kinds of rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from attriflow.cache.finished import FinishedJob, JobInputs
from attriflow.cache.hardware import describe_hardware
from attriflow.cache.job import StageSettings
from attriflow.cache.packages import installed_version
from attriflow.cache.provenance import Provenance
from attriflow.cache.scratch import replace_output, scratch_folder
from attriflow.cache.staleness import why_stale
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json

CHECKPOINTS = "checkpoints"
"""The folder in a study from which interrupted jobs resume. A run that completes the study deletes it."""
_RECORD_FILE = "chunk.json"


def chunks_folder(root: Path, key: str) -> Path:
    """The folder in which the job with this key, of the study at `root`, saves its chunks."""
    return root / CHECKPOINTS / f"chunks-{sha256_json(key)[:16]}"


class _ChunkRecord(BaseModel):
    """The content of a chunk's `chunk.json`."""

    stop: int
    """How many of the job's examples are done once this chunk is."""
    provenance: Provenance
    """Its `outputs` are this chunk's files. Its times, warnings and dependencies include those of earlier chunks."""


@dataclass
class SavedChunks:
    """The chunks that the attempts of one job have saved. Each chunk's folder is named after its first example."""

    root: Path
    key: str
    settings: StageSettings
    inputs: JobInputs
    provenance_of: Callable[[Path], Provenance]
    """Gives the provenance of the present attempt so far, with the files in a folder as its outputs."""
    is_forced: bool
    folders: list[Path] = field(default_factory=list)
    """The chunks' folders, in the examples' order."""
    done: int = 0
    """How many examples the chunks hold."""
    earlier: Provenance | None = None
    """The provenance of the last chunk that an earlier attempt saved, if this attempt goes on from there."""

    @property
    def _home(self) -> Path:
        return chunks_folder(self.root, self.key)

    def resume(self) -> str | None:
        """Take up the chunks of earlier attempts, as far as they are whole. If they are out of date, delete them all
        and return the reason."""
        while record := _intact_record(folder := self._home / str(self.done)):
            self.folders.append(folder)
            self.done, self.earlier = record.stop, record.provenance
        if self.earlier and (reason := self._why_unusable(FinishedJob(self.key, self.folders[-1], self.earlier))):
            self.folders, self.done, self.earlier = [], 0, None
            self.delete()
            return reason
        # A chunk that follows a damaged one has not been checked, and must not pass for one of this attempt's.
        for unchecked in set(self._home.glob("*")) - set(self.folders):
            self._remove(unchecked)
        return None

    def _why_unusable(self, last_chunk: FinishedJob) -> str | None:
        if self.is_forced:
            return "it was forced to run"
        saved = last_chunk.provenance
        with scratch_folder(self.root) as empty:
            today = self.provenance_of(empty)
        if reason := why_stale(last_chunk, self.settings, today.spec, self.inputs, sha256_file):
            return reason
        if saved.code_files != today.code_files:
            return "its code has changed"
        if saved.python != today.python:
            return "the version of Python has changed"
        for package, version in saved.packages.items():
            if installed_version(package) != version:
                return f"the version of {package} has changed"
        if describe_hardware(saved) != describe_hardware(today):
            return f"they were computed on other hardware ({describe_hardware(saved)})"
        return None

    def save(self, folder: Path, stop: int) -> None:
        """Keep a scratch folder as the next chunk, after which `stop` examples are done. It appears by one rename."""
        record = _ChunkRecord(stop=stop, provenance=self.with_earlier_attempts(self.provenance_of(folder)))
        write_json(folder / _RECORD_FILE, record.model_dump())
        self.folders.append(self._home / str(self.done))
        replace_output(folder, self.folders[-1])
        self.done = stop

    def with_earlier_attempts(self, provenance: Provenance) -> Provenance:
        """The present attempt's provenance, with what earlier attempts have measured and noted for their chunks.

        The times become those of a job that was never interrupted: loading counts once, and lost work not at all.
        """
        if not (earlier := self.earlier):
            return provenance
        gpu_peaks = [peak for peak in (earlier.peak_gpu_memory_mb, provenance.peak_gpu_memory_mb) if peak is not None]
        merged = {
            "seconds": provenance.seconds + earlier.compute_seconds,
            "compute_seconds": provenance.compute_seconds + earlier.compute_seconds,
            "peak_memory_mb": max(provenance.peak_memory_mb, earlier.peak_memory_mb),
            "peak_gpu_memory_mb": max(gpu_peaks, default=None),
            "warnings": list(dict.fromkeys([*earlier.warnings, *provenance.warnings])),
            "method_code": sorted({*earlier.method_code, *provenance.method_code}),
            "opened": provenance.opened | earlier.opened,
            "variables": (provenance.variables or {}) | (earlier.variables or {}),
            "packages": provenance.packages | earlier.packages,
        }
        return provenance.model_copy(update=merged)

    def delete(self) -> None:
        """Delete all the job's chunks."""
        if self._home.exists():
            self._remove(self._home)

    def _remove(self, folder: Path) -> None:
        # The rename comes first, so that a kill cannot leave a part of the folder in place.
        with scratch_folder(self.root) as scratch:
            folder.rename(scratch / folder.name)


def _intact_record(folder: Path) -> _ChunkRecord | None:
    """The record of the chunk in this folder. None if there is no chunk, or if any of its files is not as written."""
    try:
        record = _ChunkRecord.model_validate(read_json(folder / _RECORD_FILE))
    except (AttriflowError, ValidationError):
        return None
    return None if record.stop <= int(folder.name) or record.provenance.damage(folder) else record
