"""Timing a method for a study's metric `seconds`, without attriflow's own additions, such as checks of a fit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch


@dataclass
class Stopwatch:
    """The seconds that a `timed` block took, less those in its `untimed` blocks."""

    seconds: float = 0.0


_stopwatch: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


def _clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # Otherwise queued kernels would count for whoever next waits on them.
    return time.perf_counter()


@contextmanager
def timed() -> Iterator[Stopwatch]:
    """Time the block. The stopwatch holds its seconds once the block has ended."""
    watch = Stopwatch()
    started = _clock()
    token = _stopwatch.set(watch)
    try:
        yield watch
    finally:
        _stopwatch.reset(token)
        watch.seconds += _clock() - started


@contextmanager
def untimed() -> Iterator[None]:
    """Leave the block out of the time of the `timed` block around it, if there is one in this thread.

    Use it for work that the scores do not need, so that `seconds` counts only what the method's authors would run.
    """
    watch = _stopwatch.get()
    if watch is None:
        yield
        return
    started = _clock()
    token = _stopwatch.set(None)
    try:
        yield
    finally:
        _stopwatch.reset(token)
        watch.seconds -= _clock() - started
