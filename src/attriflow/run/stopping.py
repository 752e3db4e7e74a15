"""Ending a study early: on an expected error, Ctrl-C or `attriflow cancel`, or when its `attriflow launch` has died."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from attriflow.errors import AttriflowError, describe_os_error
from attriflow.run import JOB_PROGRAM, cancelling

STOPPED = "Stopped. Finished jobs are kept, and the same command resumes the study."
LAUNCHER = "ATTRIFLOW_LAUNCHER"
"""The environment variable that holds the process id of the `attriflow launch` that started this run."""


def say(message: str) -> None:
    """Print a line of the run's progress, on standard error as Snakemake does."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def stopping_on_errors() -> Iterator[None]:
    """Turn an expected error in the block into one line and an exit. Snakemake would bury it in a traceback."""
    try:
        yield
    except (AttriflowError, OSError) as error:
        say(f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}")
        raise SystemExit(2) from None


class Interruption:
    """Ends a run and kills its local jobs at once, on Ctrl-C or `attriflow cancel`.

    Snakemake would wait for those jobs. That is not needed, since a job's output appears whole or not at all. The
    jobs of a user's own rules are left to Snakemake.
    """

    def __init__(self, config_files: list[Path]) -> None:
        self.has_jobs = False
        self.has_users_jobs = False
        self.has_happened = False
        self._is_listening = False
        self._config_files = config_files
        self._launcher = int(os.environ.pop(LAUNCHER, 0))

    def listen(self) -> None:
        self._is_listening, self._earlier_handler = True, signal.signal(signal.SIGINT, self._stop)
        if cancelling.SEEN not in os.environ:  # Snakemake was called directly.
            cancelling.ignore_earlier_requests()
        threading.Thread(target=self._watch, daemon=True).start()

    def stop_listening(self) -> None:
        """Leave Ctrl-C to Snakemake, and ignore `attriflow cancel`."""
        if self._is_listening:
            self._is_listening = False
            signal.signal(signal.SIGINT, self._earlier_handler)

    def _watch(self) -> None:
        while not cancelling.is_requested(self._config_files):
            if self._launcher and os.getppid() != self._launcher:
                os._exit(1)  # Left alone, this run would lock the next launch out. That launch takes over the jobs.
            time.sleep(0.5)
        if self._is_listening:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _stop(self, number: int, frame: object) -> None:
        if not self.has_jobs:
            say(STOPPED)
            os._exit(130)
        self.has_happened = True
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if not self.has_users_jobs or _runs_attriflow(child):
                    _kill_with_children(child)
        raise KeyboardInterrupt


def _runs_attriflow(process: psutil.Process) -> bool:
    """Whether a child of Snakemake is one of the study's jobs, or the server from which they are forked."""
    return any(str(JOB_PROGRAM) in word or word.startswith("attriflow.run.") for word in process.cmdline())


def _kill_with_children(parent: psutil.Process) -> None:
    for process in [parent, *parent.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
