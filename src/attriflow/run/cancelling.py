"""How `attriflow cancel` reaches a running study: through a file, since the study may run on another login node.

Each line of the file is a request to cancel: a config's path, or `*` for all. A study heeds the lines that were added
after the user typed the command that starts it. So a study that still waits for its turn in `attriflow launch` is
cancelled too.
"""

import os
from pathlib import Path

from attriflow.run.activity import RESULTS

_REQUESTS = RESULTS / ".cancelled"
_ALL = "*"
SEEN = "ATTRIFLOW_CANCELS_SEEN"
"""The environment variable that holds how many cancel requests there were when the user started the study."""


def request(config: Path | None) -> None:
    """Ask the running studies of this config to stop. With None, ask all those in this working directory."""
    if RESULTS.is_dir():
        with _REQUESTS.open("a", encoding="utf-8") as stream:
            stream.write(f"{config.resolve() if config else _ALL}\n")


def ignore_earlier_requests() -> None:
    """Make this process, and those that it starts, heed only the cancel requests that come from now on."""
    os.environ[SEEN] = str(len(_requests()))


def is_requested(config_files: list[Path]) -> bool:
    """Whether someone has asked to cancel the study of these config files since the user started it."""
    new_requests = _requests()[int(os.environ[SEEN]) :]
    return _ALL in new_requests or any(str(file.resolve()) in new_requests for file in config_files)


def _requests() -> list[str]:
    try:
        return _REQUESTS.read_text(encoding="utf-8").splitlines()
    except OSError:
        return []
