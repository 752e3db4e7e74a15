"""What a stage is handed besides its settings and inputs.

A stage is a module with `run(settings, inputs, job)`. The annotations there say how to read what the rule has passed.
"""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from attriflow.cache import provenance
from attriflow.cache.finished import FinishedJob
from attriflow.errors import AttriflowWarning

_PROGRESS_SECONDS = 20


@dataclass
class NoInputs:
    """For a stage that starts a chain."""


class RunningJob:
    """A job at work. Its stage writes into `out`, and into `published` what belongs at the top of the study."""

    def __init__(self, root: Path, key: str, scratch: Path, terminal: TextIO) -> None:
        self.root, self.key, self.terminal = root, key, terminal
        self.out, self.published = scratch / "out", scratch / "published"
        self.out.mkdir()
        self.published.mkdir()
        self.facts = provenance.Observations(compute_seconds=0.0)
        self.portion: provenance.Portion | None = None
        self.earlier: FinishedJob | None = None
        """Its last result, if that differs from the coming one only in the explanations that it scores."""
        self._spoke_at = time.monotonic()

    def say(self, message: str) -> None:
        print(message)
        tell(self.terminal, f"{self.key}: {message}")

    def warn(self, message: str) -> None:
        """Tell the terminal and the report, once."""
        if message not in self.facts.warnings:
            self.facts.warnings = [*self.facts.warnings, message]
            self.say(f"Warning: {message}")

    def progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._spoke_at > _PROGRESS_SECONDS and done < total:
            self._spoke_at = time.monotonic()
            self.say(f"{done} of {total}")

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Time spent in models, methods and metrics, as opposed to loading and bookkeeping."""
        started = time.perf_counter()
        yield
        self.facts.compute_seconds += time.perf_counter() - started

    @contextmanager
    def passing_on_warnings(self) -> Iterator[set[type[Warning]]]:
        """Bring attriflow's own warnings to the terminal and the report. Yields their kinds, as they come."""
        kinds: set[type[Warning]] = set()
        to_log = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
            if not issubclass(category, AttriflowWarning):
                return to_log(message, category, filename, lineno)
            kinds.add(category)
            self.warn(str(message))

        with warnings.catch_warnings():
            warnings.simplefilter("always", AttriflowWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            yield kinds


def tell(terminal: TextIO, line: str) -> None:
    with suppress(OSError):  # A job goes on when its terminal is gone.
        print(line, file=terminal, flush=True)
