"""What a rule's shell command hands to its job."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

TURN_LOCK = "ATTRIFLOW_TURN_LOCK"
"""On a cluster's node, this names the lock by which the jobs of one allocation take turns."""


@dataclass
class JobCommand:
    """One job's command line. It holds only text, so that it can be passed on to the warm server."""

    stage: str
    study: str
    out: str
    log: str
    threads: int
    inputs: dict[str, list[str]]
    settings: str
    """As JSON."""


def read_job_command() -> JobCommand:
    """The settings arrive on standard input, and the inputs in a file of JSON."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("stage")
    for name in ("study", "out", "log"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--inputs", type=lambda file: json.loads(Path(file).read_bytes()), required=True)
    return JobCommand(**vars(parser.parse_args()), settings=sys.stdin.buffer.read().decode())
