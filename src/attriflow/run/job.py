"""A job's process: it opens the log, claims a GPU, and writes one line to the terminal however the job ends."""

import os
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TextIO

from attriflow.cache.finished import FinishedJob
from attriflow.cache.reuse import reuse_if_possible
from attriflow.errors import AttriflowError, describe_os_error, first_line
from attriflow.run.activity import Activity, Attempt
from attriflow.run.execution import read_settings, run_stage
from attriflow.run.job_command import SAFE_PATH, JobCommand
from attriflow.run.turns import seated, seats_for
from attriflow.stages.common.running_job import tell

_SIGNS_OF_A_FULL_DISK = ("No space left", "quota exceeded", "File too large", "disk is full")


def main(command: JobCommand) -> int:
    """Run one job in this process, and return its exit status."""
    key, log = command.key, Path(command.log)
    os.environ.pop(SAFE_PATH, None)  # It is meant for Snakemake, and not for the programs that a plug-in starts.
    terminal = os.fdopen(os.dup(2), "w")
    activity, attempt = Activity(Path(command.study)), Attempt(key=key)
    try:
        activity.note_attempt(attempt)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("w") as stream:
            for descriptor in (1, 2):
                os.dup2(stream.fileno(), descriptor)
        outcome = _reuse_or_compute(command, key, terminal)
        activity.note_success(key)
        tell(terminal, f"{key}: {outcome}")
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        attempt.error = describe(error, Path(command.out), log)
        activity.note_attempt(attempt)
        tell(terminal, f"Error in {key}: {attempt.error}")
        is_expected = isinstance(error, AttriflowError | OSError)
        with suppress(OSError):  # The disk may be full, and the terminal has the message.
            print(attempt.error if is_expected else traceback.format_exc())
        return 1
    finally:
        with suppress(OSError), terminal:
            print(end="", flush=True)


def _reuse_or_compute(command: JobCommand, key: str, terminal: TextIO) -> str:
    """Reuse a stored result or compute the job, and return a phrase for the terminal, such as "done in 12 s"."""
    root, stage = Path(command.study), import_module(f"attriflow.stages.{command.stage}")
    settings = read_settings(stage, command.settings)
    inputs = {name: [FinishedJob.checked(root, Path(path)) for path in paths] for name, paths in command.inputs.items()}
    is_forced = key in Activity(root).forced_jobs()
    if not is_forced and (outcome := reuse_if_possible(root, key, settings, inputs)):
        return outcome
    with seated([] if command.is_seated else seats_for(settings.model_device(), root)):
        started = time.time()
        run_stage(stage, settings, inputs, root, key, command.threads, terminal)
    return f"done in {time.time() - started:.0f} s"


def describe(error: Exception, folder: Path, log: Path) -> str:
    """Turn the error of the job with this output folder into one line with a remedy."""
    if any(sign in str(error) for sign in _SIGNS_OF_A_FULL_DISK):
        return f"Cannot write {folder}: the disk is full. Free some space and run again; finished jobs are kept."
    if isinstance(error, AttriflowError):
        return str(error)
    if isinstance(error, OSError):
        return f"{describe_os_error(error)} Check the path and its permissions."
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "The job ran out of memory. Lower 'batch_size' and raise 'accumulation', or give it more memory."
    return f"Unexpected {type(error).__name__}: {first_line(error)}. The details are in {log}."
