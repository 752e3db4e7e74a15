"""How jobs take turns on a *seat*: one of the machine's GPUs, or on a cluster the whole allocation.

Whoever holds a seat's lock file may use the seat. Nothing here imports torch.
"""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from attriflow import gpus
from attriflow.run.job_command import TURN_LOCK

PAUSE_SECONDS = 0.1
"""How long a waiting job sleeps between two tries."""


@dataclass(frozen=True)
class Seat:
    """A GPU, or a cluster's allocation, in which one job works at a time."""

    lock: Path
    environment: dict[str, str]
    """The environment variables that hide the other GPUs from a job."""

    def ask(self) -> None:
        """Tell an idle worker that holds this seat that a job is waiting for it."""
        with suppress(OSError):  # The file may be another user's. Their worker then leaves in its own time.
            self._wanted.write_text(str(time.time()))

    def was_asked_since(self, moment: float) -> bool:
        with suppress(OSError, ValueError):  # Nobody has asked, or somebody is just writing.
            return float(self._wanted.read_text()) > moment
        return False

    @property
    def _wanted(self) -> Path:
        return self.lock.with_suffix(".wanted")


def seats_for(device: str | None, study: Path) -> list[Seat]:
    """The seats of which a job needs one, if its model runs on `device`. Empty if the job need not wait for any."""
    if TURN_LOCK in os.environ:
        return [Seat(Path(os.environ[TURN_LOCK]), {})]
    if device in (None, "cpu"):
        return []
    # Each SLURM allocation numbers its own GPUs from zero.
    machine = f"{socket.gethostname()}-{os.environ.get('SLURM_JOB_ID', '')}"

    def lock_of(gpu: str) -> Path:
        return study.parent / ".gpus" / f"{machine}-{gpu.replace('/', '-')}.lock"

    if number := str(device).partition(":")[2]:  # Hiding the other GPUs would give this one another number.
        return [Seat(lock_of(gpu), {}) for gpu in gpus.visible()[int(number) :][:1]]
    shared = filter(None, os.environ.get(gpus.SHARED, "").split(","))
    return [Seat(lock_of(gpu), {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in shared]


@contextmanager
def locked_if_free(lock: Path) -> Iterator[int | None]:
    """Lock this file for the block and yield its descriptor, or yield None if it is locked already.

    A process that inherits the descriptor holds the lock until it ends, however it ends. `filelock` cannot hand one on.
    """
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as stream:
        descriptor: int | None = stream.fileno()
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            descriptor = None
        yield descriptor


@contextmanager
def seated(seats: list[Seat]) -> Iterator[None]:
    """Wait until one of the `seats` is free, and hold it for the block. With no `seats`, this does nothing."""
    while seats:
        for seat in seats:
            with locked_if_free(seat.lock) as descriptor:
                if descriptor is not None:
                    os.environ.update(seat.environment)
                    yield
                    return
            seat.ask()
        time.sleep(PAUSE_SECONDS)
    yield
