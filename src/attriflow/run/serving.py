"""Running a job that `job_client.delegate` hands over through a socket, in the fork server's child or in a worker."""

import json
import os
import socket
import threading
from contextlib import suppress

from attriflow.run.job_command import JobCommand


def run_handed_job(connection: socket.socket) -> int:
    """Run the job that arrives on `connection`, send its exit status back, and return that status.

    The rule's shell command stays the owner of its job: if that command dies meanwhile, so does this process.
    """
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 2)
    for target, descriptor in enumerate(descriptors, 1):
        os.dup2(descriptor, target)
        os.close(descriptor)
    command, folder, environment = json.loads(connection.makefile().readline())
    os.chdir(folder)
    os.environ.update(environment)
    connection.sendall(b"\0")
    has_ended = threading.Event()

    def die_with_owner() -> None:
        with suppress(OSError):
            connection.recv(1)
        if not has_ended.is_set():
            os._exit(1)

    threading.Thread(target=die_with_owner, daemon=True).start()
    from attriflow.run.job import main

    status = main(JobCommand(**command))
    has_ended.set()
    connection.sendall(bytes([status]))
    return status
