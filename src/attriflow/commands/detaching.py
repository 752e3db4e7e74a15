"""Going on without a terminal, once the first study is under way."""

import os
import subprocess
import sys
import time
from contextlib import suppress

from attriflow.run.activity import RESULTS
from attriflow.run.leftovers import WAITING

_DETACHED = "ATTRIFLOW_DETACHED"
_UNDER_WAY = (WAITING, "Running the jobs")
_HINT = "`attriflow status` shows its progress, and `attriflow cancel` stops it."


def is_detached() -> bool:
    return _DETACHED in os.environ


def detach(words: list[str]) -> int:
    """Run this command of ours in a session of its own, and show its output until its jobs start."""
    log = RESULTS / f"launch-{time.strftime('%Y-%m-%d-%H%M%S')}.log"
    RESULTS.mkdir(exist_ok=True)
    with log.open("a") as stream:
        launcher = subprocess.Popen(
            [sys.executable, "-P", "-m", "attriflow", *words],
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            env=os.environ | {_DETACHED: "1"},
            start_new_session=True,
        )
    shown = ""
    with suppress(KeyboardInterrupt), log.open(errors="replace") as stream:
        while not any(sign in shown for sign in _UNDER_WAY):
            time.sleep(0.2)
            status, new = launcher.poll(), stream.read()
            print(new, end="", file=sys.stderr, flush=True)
            shown += new
            if status is not None:
                return status
    print(f"It goes on in the background, and writes to {log}. {_HINT}")
    return 0
