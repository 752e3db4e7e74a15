"""The command of every rule: run one job of a study."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

# Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from attriflow.workflow import warm
from attriflow.workflow.call import TURN_LOCK, Call, read_call


def run_here(call: Call) -> int:
    from filelock import FileLock

    # Before the imports, so that a job that waits holds no memory.
    with FileLock(os.environ[TURN_LOCK]) if TURN_LOCK in os.environ else nullcontext():
        from attriflow.workflow.job import main

        return main(call)


if __name__ == "__main__":
    call = read_call()
    status = warm.delegate(call)
    sys.exit(run_here(call) if status is None else status)
