"""Python runs this at start-up in the cluster tests. It forks a node's Snakemake from the tests' server.

Each SLURM job starts Snakemake twice, and their imports would take most of the tests' time. The fork ends when this
process does, so SLURM can still kill the job. `NODE_WARM_SOCKET` gives the node's jobs a server of their own.
"""

import os
import sys
import time

if "SLURM_JOB_ID" in os.environ and sys.orig_argv[1:3] == ["-m", "snakemake"]:
    from pathlib import Path

    # While this file is in the project's folder, the jobs that have a GPU keep running, however quick they would be.
    while os.environ.get("CUDA_VISIBLE_DEVICES") and Path("hold-gpu-jobs").exists():
        time.sleep(0.1)
    sys.path.insert(0, str(Path(__file__).parents[2]))
    import forks

    if os.environ.get(forks.ADDRESS):
        os.environ["ATTRIFLOW_WARM_SOCKET"] = os.environ.get("NODE_WARM_SOCKET") or os.environ["ATTRIFLOW_WARM_SOCKET"]
        forks.run_instead_of_this_process()
    del sys.path[0]
