"""Writing a report on the first model and seed while the other models and seeds still run."""

import subprocess
import sys
import threading
import time
from pathlib import Path

from attriflow.cache.job import Job
from attriflow.cache.provenance import PROVENANCE_FILE
from attriflow.study.plan.study_plan import Plan

_SHORTEST_WAIT = 90
"""The seconds to wait before a first report. A study that ends sooner is not worth an early report."""
_POLL = 2


class FirstReport:
    """A thread that waits until the first model and seed have all their results, and then starts `attriflow report`.

    The other jobs go on meanwhile. No report is written if more than half of the models' jobs are done by then.
    """

    def __init__(self, plan: Plan, config_files: list[Path]) -> None:
        self._plan, self._config_files = plan, config_files
        self._is_over, self._thread = threading.Event(), threading.Thread()

    def start(self, scheduled: list[Job]) -> None:
        model_jobs = [job for job in scheduled if job.at.seed is not None]
        if not model_jobs or self._plan.rehearses or self._plan.is_rerun or not self._config_files:
            return
        first_run = self._plan.first_run()
        first_jobs = [job for job in model_jobs if job.at.run == first_run]
        if first_jobs and len(first_jobs) < len(model_jobs):
            stamps = {job.key: self._stamp(job.key) for job in model_jobs}
            self._thread = threading.Thread(target=self._write, args=(first_jobs, stamps), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()

    def _stamp(self, key: str) -> int | None:
        """The time of the job's provenance file, which changes when the job ends, or None if it has no such file."""
        try:
            return (self._plan.root / key / PROVENANCE_FILE).stat().st_mtime_ns
        except OSError:
            return None

    def _write(self, first_jobs: list[Job], stamps_before: dict[str, int | None]) -> None:
        def is_done(key: str) -> bool:
            return self._stamp(key) not in (None, stamps_before[key])

        earliest = time.monotonic() + _SHORTEST_WAIT
        while time.monotonic() < earliest or not all(is_done(job.key) for job in first_jobs):
            if self._is_over.wait(_POLL):
                return
        jobs_done = sum(map(is_done, stamps_before))
        if jobs_done > len(stamps_before) / 2:
            return  # The whole report is not far off.
        command = [sys.executable, "-P", "-m", "attriflow", "report", str(self._config_files[0])]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr) as writer:
            while writer.poll() is None:
                if self._is_over.wait(_POLL):
                    writer.terminate()
                    return
