"""What a rule's shell command hands to its job."""

import argparse
import sys
from dataclasses import dataclass

TURN_LOCK = "ATTRIFLOW_TURN_LOCK"
"""On a cluster's node, this names the lock by which the jobs of one allocation take turns."""
_INPUTS = (
    *("source", "tokenizer", "train", "validation", "test", "label", "references"),
    *("weights", "trained", "predictions", "calibration", "explanations", "results", "tables", "report"),
)


@dataclass
class Call:
    """One job's command line. It holds only text, so that it can be passed on to the warm server."""

    stage: str
    study: str
    out: str
    log: str
    threads: int
    inputs: dict[str, list[str]]
    settings: str
    """As JSON."""


def read_call() -> Call:
    """The settings arrive on standard input, and `@FILE` stands for a list that is too long for a command line."""
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@", allow_abbrev=False)
    parser.add_argument("stage")
    for name in ("study", "out", "log"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--threads", type=int, required=True)
    for name in _INPUTS:
        parser.add_argument(f"--{name}", nargs="*", default=argparse.SUPPRESS)
    arguments = vars(parser.parse_args())
    inputs = {name: arguments.pop(name) for name in _INPUTS if name in arguments}
    return Call(**arguments, inputs=inputs, settings=sys.stdin.buffer.read().decode())
