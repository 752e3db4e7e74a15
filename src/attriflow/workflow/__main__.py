"""The command of every rule: run one job of a study."""

import sys
from pathlib import Path

# Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from attriflow.workflow import warm
from attriflow.workflow.call import read_call

if __name__ == "__main__":
    call = read_call()
    status = warm.delegate(call)
    if status is None:
        from attriflow.workflow.job import main

        status = main(call)
    sys.exit(status)
