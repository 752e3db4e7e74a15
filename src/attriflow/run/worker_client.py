"""Finding or starting the worker (`worker.py`) that has a job's model in memory, and handing the job to it."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

from attriflow.files import sha256_json
from attriflow.run.activity import Activity, Attempt
from attriflow.run.job_command import WORKERS, JobCommand
from attriflow.run.turns import PAUSE_SECONDS, Seat, locked_if_free

Delegate = Callable[[dict[str, object], str, dict[str, str]], int | None]
"""The type of `job_client.delegate`."""
# Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
_PROGRAM = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); from attriflow.run.worker import main; main()"
)


def run_in_worker(command: JobCommand, seats: list[Seat], delegate: Delegate) -> int | None:
    """Have a worker on one of the `seats` run the job, and return the job's exit status. None if no worker starts."""
    folder = Path(os.environ[WORKERS])
    # So that `attriflow cancel`, and the next run, know of a job that is still waiting.
    Activity(Path(command.study)).note_attempt(Attempt(key=command.key))
    fields = asdict(replace(command, is_seated=True))
    while True:
        # A worker that has the model comes before a free seat.
        for may_start in (False, True):
            for seat in seats:
                name = sha256_json(str(seat.lock))[:8]
                address = folder / f"{name}-{command.model}"
                # Without this lock, jobs would queue at a busy worker while another seat is free.
                with locked_if_free(folder / f"{name}.busy") as turn:
                    if turn is None:
                        continue
                    try:
                        is_new = may_start and _start_worker_if_free(seat, address)
                    except OSError:  # The temporary folder's path may be too long for a socket.
                        return None
                    status = delegate(fields, str(address), seat.environment)
                    if status is not None or is_new:
                        return status
        for seat in seats:
            seat.ask()
        time.sleep(PAUSE_SECONDS)


def _start_worker_if_free(seat: Seat, address: Path) -> bool:
    """If nobody holds `seat`, start a worker that holds it and listens at `address`. Return whether one was started."""
    with locked_if_free(seat.lock) as lock, socket.socket(socket.AF_UNIX) as listener:
        if lock is None:
            return False
        address.unlink(missing_ok=True)
        listener.bind(str(address))
        listener.listen()
        # It outlives this job, so it must hold none of the job's streams open.
        subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, str(listener.fileno()), str(lock), str(seat.lock)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno(), lock],
            env=os.environ | seat.environment,
        )
        return True
