"""`python __main__.py STUDY_FOLDER JOB THREADS`: run one job of a study."""

import sys
from pathlib import Path

# Last on the path, so that a conda environment's own packages win over those installed beside attriflow.
sys.path.append(str(Path(__file__).resolve().parents[2]))

from attriflow.stages import warm

if __name__ == "__main__":
    status = warm.delegate(sys.argv[1:])
    if status is None:
        from attriflow.stages.runner import main

        status = main(sys.argv[1:])
    sys.exit(status)
