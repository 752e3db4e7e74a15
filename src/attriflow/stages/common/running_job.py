"""The handle through which a stage writes its output, reports its progress and gives warnings.

A stage is a module with `run(settings, inputs, job)`, which does the work of one Snakemake rule. The type annotations
of `settings` and `inputs` say into which classes the rule's parameters and inputs are converted.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from attriflow.cache import provenance
from attriflow.cache.chunks import SavedChunks
from attriflow.errors import AttriflowWarning

_PROGRESS_SECONDS = 20


@dataclass
class NoInputs:
    """The inputs of a stage that needs no earlier job, such as a download."""


class RunningJob:
    """The `job` argument of a stage's `run`, through which it writes files, messages and warnings.

    The folders `out` and `published` are moved into the study's folder once the stage has succeeded.
    """

    def __init__(self, root: Path, key: str, scratch: Path, terminal: TextIO, saved_chunks: SavedChunks) -> None:
        self.root, self.key, self.terminal = root, key, terminal
        self.scratch = scratch
        """A temporary folder, which is deleted when the job ends."""
        self.saved_chunks = saved_chunks
        """What the job has saved in case it is interrupted. Stages use it through `chunking.in_chunks`."""
        self.out = scratch / "out"
        """The folder for the job's own files."""
        self.published = scratch / "published"
        """The folder for files that belong at the top of the study's folder, such as `summary.csv`."""
        self.out.mkdir()
        self.published.mkdir()
        self.facts = provenance.Observations(compute_seconds=0.0)
        """Facts that the stage adds to the job's provenance, such as its device, warnings and computing time."""
        self._spoke_at = time.monotonic()

    def say(self, message: str) -> None:
        """Write a line to the job's log and to the terminal."""
        print(message)
        tell(self.terminal, f"{self.key}: {message}")

    def warn(self, message: str) -> None:
        """Show a warning on the terminal and keep it for the report. A repeated warning is dropped."""
        if message not in self.facts.warnings:
            self.facts.warnings = [*self.facts.warnings, message]
            self.say(f"Warning: {message}")

    def progress(self, done: int, total: int) -> None:
        """Say how many examples are done, at most every 20 seconds."""
        if time.monotonic() - self._spoke_at > _PROGRESS_SECONDS and done < total:
            self._spoke_at = time.monotonic()
            self.say(f"{done} of {total}")

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Add the block's duration to the job's `compute_seconds`, which leaves out loading and bookkeeping.

        A trial run on a few examples (`--rehearse`) scales that time up to estimate the full study's.
        """
        started = time.perf_counter()
        yield
        self.facts.compute_seconds += time.perf_counter() - started

    @contextmanager
    def passing_on_warnings(self, kind: type[Warning] = AttriflowWarning) -> Iterator[set[type[Warning]]]:
        """Send each warning of this `kind` in the block to `warn`. Yields a set that collects their classes."""
        kinds: set[type[Warning]] = set()
        to_log = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
            if not issubclass(category, kind):
                return to_log(message, category, filename, lineno)
            kinds.add(category)
            self.warn(str(message))

        with warnings.catch_warnings():
            warnings.simplefilter("always", kind)
            warnings.showwarning = show  # type: ignore[assignment]
            yield kinds


def tell(terminal: TextIO, line: str) -> None:
    """Write a line to `terminal`, the screen of the user who started the study. A closed terminal is ignored."""
    with suppress(OSError):  # A job goes on when its terminal is gone.
        print(line, file=terminal, flush=True)
