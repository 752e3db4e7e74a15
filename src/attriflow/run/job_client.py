"""The program that every rule starts. It hands its job to the fork server or to a worker, or else runs it itself.

It starts once for each job. So it imports little, not even `pathlib` or `argparse`, unless the fork server is off.
"""

import json
import os
import socket
import sys
from contextlib import suppress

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


def delegate(command: dict[str, object], address: str, variables: dict[str, str]) -> int | None:
    """Have the process at the socket `address` run the job, with these further environment variables.

    Returns the job's exit status, or None if no process there takes the job.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(address)
            socket.send_fds(connection, [b"\0"], [1, 2])
            connection.sendall(json.dumps([command, os.getcwd(), os.environ | variables]).encode() + b"\n")  # noqa: PTH109
            if not connection.recv(1):
                return None
        except OSError:
            return None
        with suppress(KeyboardInterrupt):
            if status := connection.recv(1):
                return status[0]
            print(f"Error in {command['out']}: the job was killed, perhaps for lack of memory.", file=sys.stderr)
        return 1


def run_without_server(fields: dict[str, object]) -> int:
    from pathlib import Path

    # Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    from attriflow.run.job_command import WORKERS, JobCommand
    from attriflow.run.turns import seated, seats_for

    command = JobCommand(**fields)  # type: ignore[arg-type]
    if command.model and WORKERS in os.environ and (seats := seats_for(command.device, Path(command.study))):
        from attriflow.run.worker_client import run_in_worker

        if (status := run_in_worker(command, seats, delegate)) is not None:
            return status
    # An allocation's turn is taken before the heavy imports, so that a job that waits for it holds no memory.
    allocation = seats_for(None, Path(command.study))
    command.is_seated = bool(allocation)
    with seated(allocation):
        from attriflow.run.job import main

        return main(command)


if __name__ == "__main__":
    command = read_command()
    status = delegate(command, os.environ[ADDRESS], {}) if os.environ.get(ADDRESS) else None
    try:
        sys.exit(run_without_server(command) if status is None else status)
    except KeyboardInterrupt:
        sys.exit(130)
