"""A server that imports the heavy libraries once in a run, and forks a process for each local job.

There is none with a GPU or on a cluster's node, where `worker.py` saves those imports instead.
"""

import gc
import importlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from attriflow.run.job_client import ADDRESS
from attriflow.run.serving import run_handed_job

LIBRARIES = (
    "torch",
    "transformers.modeling_utils",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "peft",
    "datasets",
    "captum.attr",
    "scipy.stats",
    "sklearn.metrics",
    "pydmd",
    "attriflow.run.job",
    "attriflow.stages.explain",
    "attriflow.stages.evaluate",
    "attriflow.tasks.loaders",
)
# By default glibc hands freed activations back to the kernel, and each batch faults them in again, in small pages.
_ALLOCATOR = f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**31}"
_server: "Server | None" = None


def start(device: str, threads: int, has_images: bool) -> None:
    """Start this run's fork server, except with a GPU or on macOS, whose libraries do not survive a fork."""
    global _server
    on_gpu = device != "cpu" and any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg"))
    if os.environ.get("ATTRIFLOW_WARM") == "0":
        os.environ.pop(ADDRESS, None)
    elif sys.platform == "linux" and not on_gpu and not os.environ.get(ADDRESS):
        with suppress(OSError):  # The temporary folder's path may be too long for a socket.
            _server = Server([*LIBRARIES, "timm"] if has_images else list(LIBRARIES), threads)
            os.environ[ADDRESS] = str(_server.address)


def stop() -> None:
    if _server:
        _server.close()


class Server:
    """A handle on the fork server's process, which ends when the process that started it does."""

    def __init__(self, libraries: list[str], threads: int) -> None:
        self.address = Path(tempfile.mkdtemp(prefix="attriflow-"), "socket")
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        environment = {"GLIBC_TUNABLES": _ALLOCATOR, **os.environ, **limits}
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.address))
            listener.listen(256)
            arguments = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *libraries]
            self._process = subprocess.Popen(
                arguments, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=environment
            )

    def close(self) -> None:
        with self._process:
            self._process.kill()  # It may still be importing.
        shutil.rmtree(self.address.parent, ignore_errors=True)


def _serve(listener: socket.socket, libraries: list[str]) -> None:
    import select

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.disable()
    for library in libraries:
        with suppress(Exception):  # The job that needs it will report it.
            importlib.import_module(library)
    gc.freeze()
    gc.enable()
    # Standard input closes when Snakemake ends, however it ends.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                try:
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    run_handed_job(connection)
                finally:
                    os._exit(0)
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    os._exit(0)
