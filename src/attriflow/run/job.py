"""A job's process: its log, its GPU, and one line on the terminal however it ends."""

import os
import time
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TextIO

from attriflow import gpus
from attriflow.cache.finished import FinishedJob
from attriflow.errors import AttriflowError, describe_os_error, first_line
from attriflow.run import execution
from attriflow.run.activity import Activity, Attempt
from attriflow.run.job_command import JobCommand
from attriflow.stages.running_job import tell

FORCED = "ATTRIFLOW_FORCED"
"""Set when the user has forced jobs, which then run even if their results still hold."""
SAFE_PATH = "PYTHONSAFEPATH"
"""It keeps the working directory off the import path, where a plug-in named `random.py` would hide Python's own."""
_FULL_DISK = ("No space left", "quota exceeded", "File too large", "disk is full")


def main(call: JobCommand) -> int:
    key, log = Path(call.out).relative_to(call.study).as_posix(), Path(call.log)
    os.environ.pop(SAFE_PATH, None)  # It is for Snakemake, and not for the programs that a plug-in starts.
    terminal = os.fdopen(os.dup(2), "w")
    activity, attempt = Activity(Path(call.study)), Attempt(key=key)
    try:
        activity.note_attempt(attempt)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("w") as stream:
            for descriptor in (1, 2):
                os.dup2(stream.fileno(), descriptor)
        outcome = _run(call, key, terminal)
        activity.note_success(key)
        tell(terminal, f"{key}: {outcome}")
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        attempt.error = describe(error, Path(call.out), log)
        activity.note_attempt(attempt)
        tell(terminal, f"Error in {key}: {attempt.error}")
        is_expected = isinstance(error, AttriflowError | OSError)
        with suppress(OSError):  # The disk may be full, and the terminal has the message.
            print(attempt.error if is_expected else traceback.format_exc())
        return 1
    finally:
        with suppress(OSError):
            print(end="", flush=True)


def _run(call: JobCommand, key: str, terminal: TextIO) -> str:
    root, stage = Path(call.study), import_module(f"attriflow.stages.{call.stage}")
    settings = execution.read_settings(stage, call.settings)
    given = {name: [FinishedJob.checked(root, Path(path)) for path in paths] for name, paths in call.inputs.items()}
    anew = bool(os.environ.get(FORCED))
    if settings.KEEPS_RESULT and not anew:
        if execution.is_unchanged(root / key, settings, given) or execution.keep(settings, given, root, key):
            return "unchanged"
        if twin := execution.reuse(settings, given, root, key):
            return f"copied from {twin}, which has the same settings and inputs"
    shared = os.environ.get(gpus.SHARED, "") if settings.model_device() not in (None, "cpu") else ""
    with gpus.claim(shared.split(",") if shared else [], root.parent / ".gpus"):
        started = time.time()
        execution.run_job(stage, settings, given, root, key, call.threads, terminal, anew)
    return f"done in {time.time() - started:.0f} s"


def describe(error: Exception, folder: Path, log: Path) -> str:
    if any(sign in str(error) for sign in _FULL_DISK):
        return f"Cannot write {folder}: the disk is full. Free some space and run again; finished jobs are kept."
    if isinstance(error, AttriflowError):
        return str(error)
    if isinstance(error, OSError):
        return f"{describe_os_error(error)} Check the path and its permissions."
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "The job ran out of memory. Lower 'batch_size' and raise 'accumulation', or give it more memory."
    return f"Unexpected {type(error).__name__}: {first_line(error)}. The details are in {log}."
