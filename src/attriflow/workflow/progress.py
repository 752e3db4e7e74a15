"""What happens before a run's first job and after its last."""

import atexit
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from filelock import FileLock, Timeout
from snakemake.workflow import Workflow

from attriflow import gpus
from attriflow.errors import AttriflowError, describe_os_error
from attriflow.files import write_text
from attriflow.study import store_address
from attriflow.study.freshness import Freshness
from attriflow.study.jobs import OUT_OF_DATE, Job, Plan
from attriflow.study.preflight import missing_access, missing_device
from attriflow.tracking import database, store
from attriflow.workflow import cluster, internals, warm
from attriflow.workflow.job import FORCED
from attriflow.workflow.planning import state_of

_OUT_OF_DATE_TEXT = (
    "The tables and the report in this folder are from an earlier run. Run the study to its end to renew them."
)
_STOPPED = "Stopped. Finished jobs are kept, and the same command resumes the study."


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def stopping_on_errors() -> Iterator[None]:
    """End Snakemake with our own message, which it would bury in a traceback."""
    try:
        yield
    except (AttriflowError, OSError) as error:
        say(f"Error: {describe_os_error(error) if isinstance(error, OSError) else error}")
        raise SystemExit(2) from None


class Progress:
    """One run of a study. `begin` does all that the results depend on, so Snakemake's hooks may be left out."""

    def __init__(self, workflow: Workflow, plan: Plan) -> None:
        self.workflow, self.plan = workflow, plan
        self.uri = store_address.tracking_uri(plan.study, plan.root.parent)
        self.state = Freshness()
        self._scheduled: list[Job] = []
        self._lock = FileLock(plan.root / ".lock")
        self._is_interrupted = False
        if workflow.is_main_process:
            signal.signal(signal.SIGINT, self._interrupt)

    def stale_outputs(self) -> list[str]:
        with stopping_on_errors():
            # Another run must not change the folder between this verdict and our jobs.
            if internals.executes(self.workflow) and self.plan.root.exists():
                self._take_lock()
            self.state = state_of(self.plan)
        return [self._output(key) for key in self.plan.jobs if key not in self.state.current]

    def begin(self) -> None:
        if self.workflow.executor_plugin is None:
            return  # Snakemake only describes the workflow.
        outputs = internals.scheduled_outputs(self.workflow)
        self._scheduled = [job for key, job in self.plan.jobs.items() if self._output(key) in outputs]
        for line in self.state.changes():
            say(line)
        if not internals.executes(self.workflow):
            return
        with stopping_on_errors():
            self._require_all()
            self._take_lock()
            self._open_folder()
        if not self._scheduled:
            self._project()
            return
        atexit.register(self._settle)
        os.environ[FORCED] = "1" if internals.forces_jobs(self.workflow) else ""
        # A scheduler hands out the GPUs itself.
        shares_gpus = self.workflow.local_exec and self.plan.study.device in ("auto", "cuda")
        os.environ[gpus.SHARED] = ",".join(gpus.visible()) if shares_gpus else ""
        internals.silence(lambda record: self._is_interrupted or (self._runs_here() and internals.is_job_error(record)))

    def start(self) -> None:
        for remedy in self.plan.left_out.values():
            say(f"Left out: {remedy} A later run then adds it, and redoes nothing else.")
        if problem := store.unreachable(self.uri):
            say(f"Warning: {problem} The study goes on, and the next run syncs it.")
        if self._runs_here() and any(job.settings.uses_torch() for job in self._scheduled):
            study = self.plan.study
            warm.start(study.device, study.threads, any(data.inputs == "image" for data in study.datasets.values()))

    def succeed(self) -> None:
        self._settle()
        if report := self.state.current.get("report"):
            shutil.rmtree(self.plan.root / "checkpoints", ignore_errors=True)  # No training is left to resume.
            closing = (report.folder / "closing.txt").read_text(encoding="utf-8")
            say(f"\n{closing}\nReport: {self.plan.root / 'report.html'}")
            say(store.where_to_look(self.uri, self.plan.root.parent, is_synced="tracking" in self.state.current))
        elif (self.plan.root / OUT_OF_DATE).exists():
            say(f"The tables and the report in {self.plan.root} are still from an earlier run.")
        self._project()

    def fail(self) -> None:
        """Track the jobs that did finish, and report on them in a folder of its own."""
        if self._is_interrupted:
            say(_STOPPED)
            raise SystemExit(130)
        if self.plan.is_rerun:
            return  # It is worth nothing unless it is whole, and must not make a store of its own.
        from attriflow.workflow.salvage import salvage

        self._settle()
        salvage(self.plan, self.state, say)
        if (self.plan.root / OUT_OF_DATE).exists():
            say(f"The tables and the report in {self.plan.root} itself are from an earlier run.")

    def _output(self, key: str) -> str:
        return (self.plan.root / key).as_posix()

    def _runs_here(self) -> bool:
        return self.workflow.local_exec and not internals.uses_conda(self.workflow)

    def _require_all(self) -> None:
        """Stop before any job if a token, a key, a partition or the GPU is missing."""
        problems: list[str | None] = [*missing_access(self.plan, self.state, self._scheduled)]
        # One refusal for CPU jobs and one for GPU jobs say it all.
        requests = internals.slurm_requests(self.workflow)
        problems += {bool(one.gpu): refusal for one in requests if (refusal := cluster.refusal(one))}.values()
        if self._runs_here():
            problems += map(missing_device, {job.settings.model_device() or "cpu" for job in self._scheduled})
        if any(problems):
            raise AttriflowError("\n".join(filter(None, problems)))

    def _take_lock(self) -> None:
        self.plan.root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise AttriflowError(f"Another run is writing to {self.plan.root}. Wait for it, or stop it.") from None

    def _open_folder(self) -> None:
        """Bring the folder up to this release and this place, and clear what an earlier run left behind."""
        root = self.plan.root
        for result in self.state.adopted:
            result.record.save(result.folder)
        if self.state.adopted:
            say("Note: this study's large local files had been hashed only in part. They are taken to be unchanged.")
        if file := database.file_of(self.uri):
            database.follow_move(file)
        self.plan.save()
        self.plan.hashes.save()
        for leftover in (root / "partial", root / ".scratch"):
            shutil.rmtree(leftover, ignore_errors=True)
        self._mark()

    def _mark(self) -> None:
        """Old tables stay until new ones replace them, but must not pass for current ones."""
        root = self.plan.root
        if any(key not in self.state.current and (root / key).exists() for key in ("aggregate", "report")):
            write_text(root / OUT_OF_DATE, "\n".join([_OUT_OF_DATE_TEXT, *self.state.changes(), ""]))
        else:
            (root / OUT_OF_DATE).unlink(missing_ok=True)

    def _settle(self) -> None:
        """Find out what the jobs have achieved."""
        atexit.unregister(self._settle)
        warm.stop()
        if not self._is_interrupted:
            self.state = state_of(self.plan)
            self.plan.hashes.save()
            with suppress(AttriflowError):  # On a full disk, the marker from the start stays.
                self._mark()

    def _project(self) -> None:
        if self.plan.rehearses and "report" in self.state.current:
            from attriflow.report.exports import write_csv
            from attriflow.study.projection import describe, projection

            table = projection(self.plan, self.plan.rehearses)
            write_csv(table, self.plan.root / "rehearsal.csv")
            print(f"\n{describe(table, self.plan)}", flush=True)

    def _interrupt(self, number: int, frame: object) -> None:
        """Snakemake would wait for its local jobs. Outputs appear whole or not at all, so they can simply be ended."""
        if not self._scheduled:
            say(_STOPPED)
            os._exit(130)
        self._is_interrupted = True
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
        raise KeyboardInterrupt
