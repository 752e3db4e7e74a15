"""The machine's GPUs as the driver lists them, and sharing them out among local jobs. Nothing here imports torch."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

from filelock import FileLock, Timeout

SHARED = "ATTRIFLOW_GPUS"
"""The environment variable through which `attriflow run` tells its local jobs which GPUs they share."""


def _ask_driver(field: str) -> list[str]:
    """One property of each GPU, from nvidia-smi. The list is empty if nvidia-smi is missing or fails."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []


def driver_version() -> str | None:
    """The NVIDIA driver's version, or None on a machine without that driver."""
    return next(iter(_ask_driver("driver_version")), None)


def visible() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return _ask_driver("uuid")
    return [name for name in allowed.replace(" ", "").split(",") if name not in ("", "-1")]


@contextmanager
def claim(gpus: Sequence[str], locks: Path) -> Iterator[None]:
    """Wait until one of the `gpus` is free, lock it for the block, and hide the others from this process.

    `locks` is the folder of the lock files. The lock ends with the process at the latest, however the process ends.
    With no `gpus`, this does nothing.
    """
    if not gpus:
        yield
        return
    locks.mkdir(parents=True, exist_ok=True)
    # Each SLURM allocation numbers its own GPUs from zero.
    machine = f"{socket.gethostname()}-{os.environ.get('SLURM_JOB_ID', '')}"
    for gpu in cycle(gpus):
        lock = FileLock(locks / f"{machine}-{gpu.replace('/', '-')}.lock")
        try:
            lock.acquire(timeout=0)
            break
        except Timeout:
            time.sleep(0.5 / len(gpus))
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    try:
        yield
    finally:
        lock.release()
