"""Working through a job's examples in chunks, and saving each chunk, so that an interrupted job loses little work.

A chunk ends by the clock, so a job that takes less than a minute has one chunk and saves nothing.
"""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from attriflow.errors import AttriflowError
from attriflow.stages.common.running_job import RunningJob

CHUNK_SECONDS = "ATTRIFLOW_CHUNK_SECONDS"
"""The environment variable that sets how many seconds a job works between two saves."""
_DEFAULT_SECONDS = 60
_WORK_PER_OVERHEAD = 20
"""By default a chunk also lasts this many times as long as it took to save the chunk before and to set this one up."""
Steps = Iterator[slice]
"""The positions of the examples that a job works on at once, one such step after another."""


def in_chunks(job: RunningJob, total: int, step_size: int, write: Callable[[Path, Steps], None]) -> list[Path]:
    """Work through `total` examples, less those that an earlier attempt has saved, and return all the chunks' folders.

    `write(folder, steps)` computes one chunk: it takes all the `steps`, and writes their results into `folder`. Steps
    have `step_size` examples wherever the chunks end, so batches and their rounding do not depend on interruptions.
    """
    saved = job.saved_chunks
    if reason := saved.resume():
        job.say(f"not resuming from its saved chunks, since {reason}")
    if saved.done:
        job.say(f"resuming after {saved.done} of {total} examples")
    done, seconds_asked = saved.done, _seconds_asked()

    def steps(overhead_began: float) -> Steps:
        nonlocal done
        began = time.monotonic()
        usual_seconds = max(_DEFAULT_SECONDS, _WORK_PER_OVERHEAD * (began - overhead_began))
        deadline = began + (usual_seconds if seconds_asked is None else seconds_asked)
        while done < total:
            start, done = done, min(done + step_size, total)
            yield slice(start, done)
            job.progress(done, total)
            if time.monotonic() >= deadline:
                return

    overhead_began = time.monotonic()
    while True:
        folder = job.scratch / f"chunk-{done}"
        folder.mkdir()
        chunk_steps = steps(overhead_began)
        write(folder, chunk_steps)
        assert next(chunk_steps, None) is None, "`write` takes all the steps"
        if done == total:
            return [*saved.folders, folder]
        overhead_began = time.monotonic()
        saved.save(folder, done)


def _seconds_asked() -> float | None:
    written = os.environ.get(CHUNK_SECONDS)
    try:
        return float(written) if written else None
    except ValueError:
        raise AttriflowError(f"{CHUNK_SECONDS} is {written!r}. Set it to a number of seconds, or unset it.") from None
