"""What a job's process is told: by its rule's shell command, and by the environment of its run."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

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


def read_job_command() -> JobCommand:
    """Read this process's command line. The settings arrive on standard input, and the inputs in a file of JSON."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("stage")
    for name in ("study", "out", "log"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--inputs", type=lambda file: json.loads(Path(file).read_bytes()), required=True)
    return JobCommand(**vars(parser.parse_args()), settings=sys.stdin.buffer.read().decode())
