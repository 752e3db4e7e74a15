"""After a failure: track the jobs that finished, and report on them in `partial/`."""

import shutil
import textwrap
from collections.abc import Callable
from pathlib import Path

from attriflow.errors import AttriflowError, first_line
from attriflow.study.plan.freshness import Freshness
from attriflow.study.plan.jobs import PARTIAL, PLAN_FILE, Plan
from attriflow.study.plan.stage_settings import TrackSettings
from attriflow.study.records.finished import Finished
from attriflow.tracking.sync import sync
from attriflow.workflow.partial import Partial

_CAUSES_SHOWN = 8


def salvage(plan: Plan, state: Freshness, say: Callable[[str], None]) -> None:
    partial = Partial(plan, state)
    finished, causes = partial.finished, partial.causes
    say(f"\nThe study is incomplete. Jobs without a result: {len(partial.missing)}.")
    for key in list(causes)[:_CAUSES_SHOWN]:
        say(f"  {key}: {_last_words(plan.root, key) or causes[key]}")
    if finished.select("predict") or finished.select("finetune"):
        _track(plan, finished, say)
    try:
        partial.write()
    except Exception as error:  # It is often the fault that ended the run, and must not hide the lines above.
        say(f"The results so far cannot be collected ({first_line(error)}). Fix the errors and run again.")
    else:
        say(f"{plan.root / PARTIAL} has the results so far, and missing.csv. Fix the errors and run again.")


def _track(plan: Plan, finished: Finished, say: Callable[[str], None]) -> None:
    shutil.rmtree(plan.root / "tracking", ignore_errors=True)  # It speaks of the store as that was before.
    try:
        sync(plan.settings("tracking", TrackSettings), finished, plan.root)
    except AttriflowError as error:
        say(f"Warning: {error} The next run syncs the study.")


def _last_words(root: Path, key: str) -> str | None:
    """On a cluster a job's error never reaches this terminal, but it ends the job's log."""
    log = root / "logs" / f"{key}.log"
    if not log.exists() or log.stat().st_mtime < (root / PLAN_FILE).stat().st_mtime:
        return None  # The job did not start in this run.
    lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
    return f"{log} ends with: {textwrap.shorten(lines[-1], 1000)}" if lines else None
