"""What a job's process is told: by its rule's shell command, and by the environment of its run."""

from dataclasses import dataclass
from pathlib import Path

TURN_LOCK = "ATTRIFLOW_TURN_LOCK"
"""On a cluster's node, this environment variable names the lock by which the jobs of one allocation take turns."""
WORKERS = "ATTRIFLOW_WORKERS"
"""The environment variable that names the folder of the workers' sockets. It is not set if the run uses no workers."""
RUN_PROCESS = "ATTRIFLOW_RUN_PROCESS"
"""The environment variable that describes, as JSON, the Snakemake process that starts the jobs on this machine."""
SAFE_PATH = "PYTHONSAFEPATH"
"""Python's variable that keeps the working directory off the import path, where a user's `random.py` would hide the
standard library's."""


@dataclass
class JobCommand:
    """One job's command line. It holds only plain values, so that it can be sent to another process as JSON."""

    stage: str
    study: str
    out: str
    log: str
    threads: int
    inputs: dict[str, list[str]]
    """The folders of the input jobs, under the names that the rule gives them."""
    settings: str
    """The job's `StageSettings`, as JSON."""
    model: str = ""
    """A hash that is the same for all the jobs that may share one loaded model. Empty if this job may share none."""
    device: str | None = None
    """For a job that may share a model, the device on which that runs."""
    is_seated: bool = False
    """Whether the job's process already holds a GPU, or its turn in a cluster's allocation."""

    @property
    def key(self) -> str:
        """The job's output folder below the study's folder."""
        return Path(self.out).relative_to(self.study).as_posix()
