"""A job's peak memory for its provenance, also in a process that has run other jobs before it."""

import ctypes
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path

_floor_mb: int | None = None
"""None until `start_peak_anew` has been called, and then the least peak that a job reports."""


def peak_memory_mb() -> int:
    """The most memory that this process has held since it began, or since `start_peak_anew`."""
    if _floor_mb is not None and (line := re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())):
        return max(_floor_mb, int(line[1]) >> 10)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def start_peak_anew(floor_mb: int) -> None:
    """Hand freed memory back to the system, and forget the peak so far. Only Linux can do that.

    `floor_mb` is the peak of work that the next job is spared, but would have to do in a process of its own.
    """
    global _floor_mb
    with suppress(AttributeError):  # Only glibc has it.
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
        _floor_mb = floor_mb
