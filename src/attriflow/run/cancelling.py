"""How `attriflow cancel` reaches a run. It goes through a file, since the run may be on another login node.

Each request is a line: a config's path, or `*`. A run heeds those that were added after its command was given, so a
study that still waits for its turn in `launch` is cancelled too.
"""

import os
from pathlib import Path

from attriflow.run.activity import RESULTS

_REQUESTS = RESULTS / ".cancelled"
_ALL = "*"
SEEN = "ATTRIFLOW_CANCELS_SEEN"
"""How many requests there were when the command was given."""


def request(config: Path | None) -> None:
    if RESULTS.is_dir():
        with _REQUESTS.open("a", encoding="utf-8") as stream:
            stream.write(f"{config.resolve() if config else _ALL}\n")


def ignore_earlier_requests() -> None:
    """For this process and those that it starts."""
    os.environ[SEEN] = str(len(_requests()))


def is_requested(config_files: list[Path]) -> bool:
    return not {_ALL, *(str(file.resolve()) for file in config_files)}.isdisjoint(_requests()[int(os.environ[SEEN]) :])


def _requests() -> list[str]:
    try:
        return _REQUESTS.read_text(encoding="utf-8").splitlines()
    except OSError:
        return []
