"""What a job's process is told: by its rule's shell command, and by the environment of its run."""

from dataclasses import dataclass

TURN_LOCK = "ATTRIFLOW_TURN_LOCK"
"""On a cluster's node, this environment variable names the lock by which the jobs of one allocation take turns."""
SAFE_PATH = "PYTHONSAFEPATH"
"""Python's variable that keeps the working directory off the import path, where a user's `random.py` would hide the
standard library's."""


@dataclass
class JobCommand:
    """One job's command line. It holds only plain values, so that it can be sent to the fork server as JSON."""

    stage: str
    study: str
    out: str
    log: str
    threads: int
    inputs: dict[str, list[str]]
    """The folders of the input jobs, under the names that the rule gives them."""
    settings: str
    """The job's `StageSettings`, as JSON."""
