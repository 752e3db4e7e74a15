"""A worker: a process that holds one seat (a GPU, or a cluster's allocation) and runs one model's jobs there in turn.

So the libraries are imported, and the model is loaded, once for all those jobs. A worker never serves a second model.
It ends instead, which is the surest way to free a GPU. It also ends when a job fails or is killed, when attriflow's
code is edited, when its run has ended, and when it is idle. `worker_client.py` starts it.
"""

import gc
import os
import select
import socket
import sys
import sysconfig
import time
import warnings
from contextlib import suppress
from pathlib import Path

from attriflow.run.activity import Process
from attriflow.run.job_command import RUN_PROCESS
from attriflow.run.serving import run_handed_job
from attriflow.run.turns import PAUSE_SECONDS, Seat

_GRACE_SECONDS = 2
"""How long an idle worker keeps its seat from a waiting job. Snakemake needs a moment to start the model's next job."""
_IDLE_SECONDS = 30
"""How long an idle worker stays if no job asks for its seat. Programs other than attriflow cannot ask."""


def serve(listener: socket.socket, seat: Seat) -> None:
    """Run the jobs that arrive at `listener`. This process has inherited the lock of `seat`."""
    code = _state_of_code()
    run = Process.model_validate_json(os.environ[RUN_PROCESS])
    from attriflow.stages.common.kept_model import KEEPER

    KEEPER.is_on = True
    while _next_job_arrives(listener, seat, run):
        with listener.accept()[0] as connection:
            # This process would mix the modules that it has with edited ones, under the code hashes that it took first.
            if _state_of_code() != code or run_handed_job(connection) != 0:
                return
        _forget_job(KEEPER.loading_peak_mb)


def _next_job_arrives(listener: socket.socket, seat: Seat, run: Process) -> bool:
    """Wait for a job. False if the worker should end instead."""
    idle_since = time.time()
    while not select.select([listener], [], [], PAUSE_SECONDS)[0]:
        is_overdue = time.time() > idle_since + _IDLE_SECONDS
        if is_overdue or seat.was_asked_since(idle_since + _GRACE_SECONDS) or not run.find():
            return False
    return True


def _state_of_code() -> dict[Path, int]:
    """When each of attriflow's files last changed, and when a package was last installed or removed."""
    files = [file for file in Path(__file__).parents[1].rglob("*.*") if "__pycache__" not in file.parts]
    state = {}
    for path in (*files, Path(sysconfig.get_path("purelib"))):
        with suppress(OSError):  # An editor's temporary file may be gone already.
            state[path] = path.stat().st_ctime_ns
    return state


def _forget_job(loading_peak_mb: int) -> None:
    """Let go of the last job's log and memory, and of the notes that keep a warning from being given twice."""
    import torch
    from transformers.utils import logging

    from attriflow.cache.peak_memory import start_peak_anew

    with Path(os.devnull).open("w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(nowhere.fileno(), stream.fileno())
    with warnings.catch_warnings():  # Any change of the filters makes Python forget which warnings it has shown.
        logging.warning_once.cache_clear()
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        for gpu in range(torch.cuda.device_count()):
            if torch.cuda.max_memory_allocated(gpu):  # A GPU that was never used has no statistics to reset.
                torch.cuda.reset_peak_memory_stats(gpu)
    start_peak_anew(loading_peak_mb)


def main() -> None:
    """The worker's program. Its arguments are the descriptors of its socket and of its lock, and the lock's path."""
    listener, lock, path = sys.argv[1:]
    for descriptor in (listener, lock):
        os.set_inheritable(int(descriptor), False)
    try:
        serve(socket.socket(fileno=int(listener)), Seat(Path(path), {}))
    finally:
        os._exit(0)  # Python's own exit takes seconds with torch loaded, while a job may be waiting for the seat.
