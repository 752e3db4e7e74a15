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
"""The environment variable that holds how many cancel requests there already were when the run's command was given."""


def request(config: Path | None) -> None:
    """Ask the runs of this config to stop. None asks all the runs in this working directory."""
    if RESULTS.is_dir():
        with _REQUESTS.open("a", encoding="utf-8") as stream:
            stream.write(f"{config.resolve() if config else _ALL}\n")


def ignore_earlier_requests() -> None:
    """Make this process, and those that it starts, heed only the cancel requests that come from now on."""
    os.environ[SEEN] = str(len(_requests()))


def is_requested(config_files: list[Path]) -> bool:
    """Whether someone has asked to cancel the run of these config files since its command was given."""
    new_requests = _requests()[int(os.environ[SEEN]) :]
    return _ALL in new_requests or any(str(file.resolve()) in new_requests for file in config_files)


def _requests() -> list[str]:
    try:
        return _REQUESTS.read_text(encoding="utf-8").splitlines()
    except OSError:
        return []
