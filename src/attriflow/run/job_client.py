"""The program that every rule starts. It hands its job to the fork server, or runs the job itself if there is none.

It starts once for each job. So it imports little, not even `pathlib` or `argparse`, until it has to run a job itself.
"""

import json
import os
import socket
import sys
from contextlib import nullcontext, suppress

ADDRESS = "ATTRIFLOW_WARM_SOCKET"
"""The environment variable that holds the path of the fork server's socket."""


def read_command() -> dict[str, object]:
    """The fields of the job's `JobCommand`. Its command line is the stage, and then pairs such as `--out FOLDER`.

    The settings arrive on standard input, and the inputs in a file of JSON.
    """
    stage, *words = sys.argv[1:]
    options = {name.removeprefix("--"): value for name, value in zip(words[::2], words[1::2], strict=True)}
    with open(options["inputs"], "rb") as stream:  # noqa: PTH123
        inputs = json.load(stream)
    settings = sys.stdin.buffer.read().decode()
    return {**options, "stage": stage, "threads": int(options["threads"]), "inputs": inputs, "settings": settings}


def delegate(command: dict[str, object]) -> int | None:
    """Have the fork server run the job, and return the job's exit status. None if there is no server."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
            socket.send_fds(connection, [b"\0"], [1, 2])
            connection.sendall(json.dumps([command, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
            if not connection.recv(1):
                return None
        except (KeyError, OSError):
            return None
        with suppress(KeyboardInterrupt):
            if status := connection.recv(1):
                return status[0]
            print(f"Error in {command['out']}: the job was killed, perhaps for lack of memory.", file=sys.stderr)
        return 1


def run_here(command: dict[str, object]) -> int:
    from pathlib import Path

    from filelock import FileLock

    # Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    from attriflow.run.job_command import TURN_LOCK, JobCommand

    # The lock is taken before the heavy imports, so that a job that waits for its turn holds no memory.
    with FileLock(os.environ[TURN_LOCK]) if TURN_LOCK in os.environ else nullcontext():
        from attriflow.run.job import main

        return main(JobCommand(**command))  # type: ignore[arg-type]


if __name__ == "__main__":
    command = read_command()
    status = delegate(command)
    sys.exit(run_here(command) if status is None else status)
