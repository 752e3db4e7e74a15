"""The program that every rule starts. It hands its job to the fork server, or runs the job itself if there is none."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

# Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from attriflow.run import fork_server
from attriflow.run.job_command import TURN_LOCK, JobCommand, read_job_command


def run_here(command: JobCommand) -> int:
    from filelock import FileLock

    # The lock is taken before the heavy imports, so that a job that waits for its turn holds no memory.
    with FileLock(os.environ[TURN_LOCK]) if TURN_LOCK in os.environ else nullcontext():
        from attriflow.run.job import main

        return main(command)


if __name__ == "__main__":
    command = read_job_command()
    status = fork_server.delegate(command)
    sys.exit(run_here(command) if status is None else status)
