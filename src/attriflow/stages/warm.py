"""Paying for imports once a run: a server imports the heavy libraries, and forks for each local job.

Each job keeps its own process, and imports attriflow's own code afresh. The job's shell command stays its owner: when
that dies, so does the fork. Without a server, as on a cluster node, the command runs the job itself.
"""

import gc
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

_ADDRESS = "ATTRIFLOW_WARM_SOCKET"
_LIBRARIES = (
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
    "pyarrow.parquet",
)
# By default glibc hands freed activations back to the kernel, and each batch faults them in again, in small pages.
_ALLOCATOR = f"glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={2**25}:glibc.malloc.trim_threshold={2**31}"
_server: subprocess.Popen[bytes] | None = None


def start(plan: Any) -> None:
    """CUDA and macOS's system libraries do not survive a fork, so there each job imports for itself."""
    global _server
    on_gpu = plan.config["device"] != "cpu" and any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd", "dxg"))
    if sys.platform != "linux" or on_gpu or os.environ.get("ATTRIFLOW_WARM") == "0":
        return
    address = Path(tempfile.mkdtemp(prefix="attriflow-"), "socket")
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(address))
        except OSError:
            return
        listener.listen(256)
        images = any(job.spec["classifier"]["inputs"] == "image" for job in plan.select("explain"))
        command = [sys.executable, "-P", "-m", __name__, str(listener.fileno()), *_LIBRARIES, *["timm"] * images]
        threads = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(plan.config["threads"])
        )
        environment = {"GLIBC_TUNABLES": _ALLOCATOR, **os.environ, **threads}
        _server = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=environment)
    os.environ[_ADDRESS] = str(address)


def stop() -> None:
    if _server and _server.stdin:
        _server.stdin.close()
        _server.wait()


def delegate(arguments: list[str]) -> int | None:
    """The job's exit status from the server, or None if there is no server."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[_ADDRESS])
            socket.send_fds(connection, [b"\0"], [1, 2])
            connection.sendall(json.dumps([arguments, str(Path.cwd()), dict(os.environ)]).encode() + b"\n")
            if not connection.recv(1):
                return None
        except (KeyError, OSError):
            return None
        with suppress(KeyboardInterrupt):
            if status := connection.recv(1):
                return status[0]
            print(f"Error in {arguments[1]}: the job was killed, perhaps for lack of memory.", file=sys.stderr)
        return 1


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
                    _run_job(connection)
                finally:
                    os._exit(0)
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _run_job(connection: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 2)
    for target, descriptor in enumerate(descriptors, 1):
        os.dup2(descriptor, target)
    arguments, folder, environment = json.loads(connection.makefile().readline())
    os.chdir(folder)
    os.environ.update(environment)
    connection.sendall(b"\0")

    def die_with_owner() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(1)

    threading.Thread(target=die_with_owner, daemon=True).start()
    from attriflow.stages.runner import main

    connection.sendall(bytes([main(arguments)]))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    os._exit(0)
