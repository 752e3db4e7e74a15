"""The command of every rule: run one job of a study."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

# Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from attriflow.run import fork_server
from attriflow.run.job_command import TURN_LOCK, JobCommand, read_job_command


def run_here(call: JobCommand) -> int:
    from filelock import FileLock

    # Before the imports, so that a job that waits holds no memory.
    with FileLock(os.environ[TURN_LOCK]) if TURN_LOCK in os.environ else nullcontext():
        from attriflow.run.job import main

        return main(call)


if __name__ == "__main__":
    call = read_job_command()
    status = fork_server.delegate(call)
    sys.exit(run_here(call) if status is None else status)
