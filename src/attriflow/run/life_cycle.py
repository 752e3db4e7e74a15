"""What happens, each time that a study is run, before its first job starts and after its last job has ended."""

import atexit
import os
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from snakemake.workflow import Workflow

from attriflow import gpus
from attriflow.cache.chunks import CHECKPOINTS
from attriflow.cache.freshness import Freshness
from attriflow.cache.job import Job
from attriflow.cache.provenance import find_provenance
from attriflow.cache.reuse import take_over
from attriflow.errors import AttriflowError
from attriflow.files import portable
from attriflow.run import JOB_PROGRAM, fork_server, leftovers, snakemake_patches, users_rules
from attriflow.run.first_report import FirstReport
from attriflow.run.planning import assess_study, require_local_files
from attriflow.run.slurm import slurm_cli
from attriflow.run.stopping import STOPPED, Interruption, say, stopping_on_errors
from attriflow.run.study_folder import StudyFolder
from attriflow.run.study_source import StudySource
from attriflow.study.config import store_address
from attriflow.study.config.stored_scores import shared_scores
from attriflow.study.plan.preflight import missing_access, missing_device
from attriflow.study.plan.stage_settings import SummarySettings
from attriflow.study.plan.study_plan import OUT_OF_DATE, PARTIAL, Plan
from attriflow.tracking import store


class LifeCycle:
    """The steps around the jobs of one `snakemake` call.

    Snakemake calls `stale_outputs`, `begin`, `start`, and then `succeed` or `fail`. The last three are hooks that a
    user can switch off, so all that the results depend on happens in the first two.
    """

    def __init__(self, workflow: Workflow, plan: Plan, source: StudySource, outputs: set[str]) -> None:
        """`outputs` has the paths of all the study's Snakemake outputs, by which its jobs are told from a user's."""
        self.workflow, self.plan, self._source, self._outputs = workflow, plan, source, outputs
        self._config_files = [Path(portable(str(file))) for file in source.files]
        self._writes_snakemake_report = False
        self.uri = store_address.tracking_uri(plan.study, plan.root.parent)
        self.state = Freshness()
        self._scheduled: list[Job] = []
        self._earlier: Path | None = None
        """The folder with a copy of the result tables from before this run, for comparison. None if it replaces no
        tables."""
        self._first_report = FirstReport(plan, source.files)
        self._folder, self._interruption = StudyFolder(plan), Interruption(source.files)
        if workflow.is_main_process:
            self._interruption.listen()
        snakemake_patches.before_report(workflow, self._note_snakemake_report)

    def stale_outputs(self) -> list[str]:
        """Find out which jobs must run, and return their output folders. A real run first locks the study's folder."""
        # Another run must not change the folder between this verdict and our jobs.
        if snakemake_patches.executes(self.workflow) and self.plan.root.exists():
            self._folder.take_over()
        self.state = assess_study(self.plan)
        return [self._output(key) for key in self.plan.jobs if self.state.must_run(key)]

    def leaves_alone(self, key: str) -> bool:
        """Whether it is certain that this run will start neither the job with this key nor any job that it needs."""
        is_plain_run = snakemake_patches.executes(self.workflow) and not snakemake_patches.forces_jobs(self.workflow)
        return is_plain_run and key in self.state.current

    def begin(self, forced_outputs: set[str]) -> None:
        """Check that the scheduled jobs can run, prepare the study's folder, and put the reused results in place."""
        needed = {job.key: job for job in self._needed_jobs()}
        if not needed and not self._has_checkpoints():  # The targets need only the user's own rules.
            self._folder.close()
            self._interruption.stop_listening()
            return
        if self._writes_snakemake_report:
            self._require_current_results(needed)
            return
        replaced = {self._output(key) for key, reuse in self.state.reusable.items() if reuse.needs_copy}
        snakemake_patches.schedule_readers(self.workflow, self._outputs, replaced)
        read_paths = {Path(path) for job in needed.values() for path in job.files.values()}
        users_rules.refuse_writers_of_inputs(self.workflow, self._outputs, read_paths)
        if not all(path.exists() for path in read_paths):
            require_local_files(self.plan, self._source)
        if self.workflow.executor_plugin is None:
            return  # Snakemake only describes the workflow.
        outputs = snakemake_patches.scheduled_outputs(self.workflow)
        users_rules.require_requested_files(self.workflow, self._outputs, pending=outputs | replaced)
        self._scheduled = [job for key, job in self.plan.jobs.items() if self._output(key) in outputs]
        for line in self.state.changes():
            say(line)
        if not snakemake_patches.executes(self.workflow):
            return
        self._require_all()
        self._folder.take_over()
        outdates_tables = "aggregate" not in self.state.current or self._output("aggregate") in outputs
        if (self._scheduled or self.state.reusable) and outdates_tables and not self.plan.rehearses:
            self._earlier = self._folder.keep_tables()
        self._folder.open(self.state, self.uri)
        self._folder.activity.begin(self._config_files, self._source.overrides, self._forced_jobs(forced_outputs))
        self._take_over_results()
        if self.state.has_partial_hashes:
            say("Note: this study's large local files had been hashed only in part. They are taken to be unchanged.")
        has_users_jobs = bool(snakemake_patches.users_jobs(self.workflow, self._outputs))
        self._interruption.has_jobs = bool(self._scheduled) or has_users_jobs
        self._interruption.has_users_jobs = has_users_jobs
        if self._scheduled or self._has_checkpoints():
            snakemake_patches.add_hooks(self.workflow, self.start, self.succeed, self.fail)
        if not self._scheduled:
            self._project()
            return
        atexit.register(self._settle)
        # A scheduler hands out the GPUs itself.
        shares_gpus = self.workflow.local_exec and self.plan.study.device in ("auto", "cuda")
        os.environ[gpus.SHARED] = ",".join(gpus.visible()) if shares_gpus else ""
        snakemake_patches.silence(
            lambda record: (
                self._interruption.has_happened
                or (self._runs_here() and snakemake_patches.is_error_of(record, JOB_PROGRAM))
            )
        )

    def start(self) -> None:
        """Print the warnings about the study, and start two helpers.

        One is the process that imports torch once for all local jobs. The other writes an early report on the first
        model.
        """
        for warning in (*self.plan.study.idle_seeds(), *shared_scores(self.plan.study)):
            say(f"Warning: {warning}")
        for remedy in self.plan.left_out.values():
            say(f"Left out: {remedy} A later run then adds it, and redoes nothing else.")
        if problem := store.unreachable(self.uri):
            say(f"Warning: {problem} The study goes on, and the next run syncs it.")
        if self._runs_here() and any(job.settings.uses_torch() for job in self._scheduled):
            study = self.plan.study
            fork_server.start(
                study.device, study.threads, any(data.inputs == "image" for data in study.datasets.values())
            )
        say(f"Running the jobs: {len(self._scheduled)}.")
        self._first_report.start(self._scheduled)

    def succeed(self) -> None:
        """Print the findings, where the report is, and how the numbers differ from those of the run before."""
        self._accept_templates_as_read()
        self._settle()
        if report := self.state.current.get("report"):
            shutil.rmtree(self.plan.root / CHECKPOINTS, ignore_errors=True)  # No job is left to resume.
            shutil.rmtree(self.plan.root / PARTIAL, ignore_errors=True)
            closing = (report.folder / "closing.txt").read_text(encoding="utf-8")
            say(f"\n{closing}\nReport: {self.plan.root / 'report.html'}")
            say(store.where_to_look(self.uri, self.plan.root.parent, is_synced="tracking" in self.state.current))
        elif (self.plan.root / OUT_OF_DATE).exists():
            say(f"The tables and the report in {self.plan.root} are still from an earlier run.")
        if self._earlier and "aggregate" in self.state.current:
            from attriflow.results.comparing.earlier import compare_with_earlier

            say(f"\n{compare_with_earlier(self._earlier, self.plan.root)}")
        self._project()
        users_rules.require_requested_files(self.workflow, self._outputs, pending=())

    def fail(self) -> None:
        """After a failure, log the finished jobs to MLflow and report on them in `partial/`.

        After Ctrl-C or `attriflow cancel`, end the remaining jobs and exit instead.
        """
        if self._interruption.has_happened:
            with stopping_on_errors():
                leftovers.end(self._folder.activity)  # Snakemake misses the jobs that it was just asking about.
            self._folder.activity.forget_jobs()
            say(STOPPED)
            raise SystemExit(130)
        if self.plan.is_rerun:
            return  # A rerun is worth nothing unless it is whole, and must not make an MLflow store of its own.
        from attriflow.run.partial_study import salvage

        self._settle()
        salvage(self.plan, self.state)
        if (self.plan.root / OUT_OF_DATE).exists():
            say(f"The tables and the report in {self.plan.root} itself are from an earlier run.")

    def _needed_jobs(self) -> list[Job]:
        """The study's jobs that this call's targets need, whether or not they must run."""
        outputs = {str(output) for job in self.workflow.dag.jobs for output in job.output}
        return self.plan.upstream(*(key for key in self.plan.jobs if self._output(key) in outputs))

    def _has_checkpoints(self) -> bool:
        """Whether a user's Snakemake checkpoint will run, after which the targets may need more of the study's jobs."""
        return bool(self.workflow.dag.checkpoint_jobs)

    def _note_snakemake_report(self) -> None:
        self._writes_snakemake_report = True

    def _require_current_results(self, needed: Container[str]) -> None:
        """Refuse `snakemake --report` on missing or outdated results, since it would show them as today's."""
        if any(key in needed and key not in self.state.current for key in ("aggregate", "report")):
            advice = f"The study '{self.plan.study.name}' is unfinished or out of date. Run it, and then use --report."
            raise AttriflowError("\n".join([advice, *self.state.changes()]))

    def _forced_jobs(self, forced_outputs: set[str]) -> set[str]:
        """The keys of the jobs with these outputs, which must compute even if they could reuse a result.

        The jobs after them may still reuse theirs, so that drawing the same splits again retrains nothing. Only the
        tables and the report are always made anew with them, since those say what software made each result.
        """
        forced = {key for key in self.plan.jobs if self._output(key) in forced_outputs}
        return forced | {"aggregate", "report"} if forced else forced

    def _accept_templates_as_read(self) -> None:
        """Count this run's report as current, even if a template was edited just before or after it was written."""
        has_run = any(job.key == "report" for job in self._scheduled)
        if has_run and (report := find_provenance(self.plan.root / "report")):
            self.plan.settings("report", SummarySettings).package = report.spec.get("package")

    def _take_over_results(self) -> None:
        """Put each reusable stored result into its job's folder, unless the user has forced that job to run."""
        scheduled = {job.key for job in self._scheduled}
        if reuses := [reuse for key, reuse in self.state.reusable.items() if key not in scheduled]:
            for job in take_over(reuses, self.plan.root):
                self.state.current[job.key] = job
                del self.state.reusable[job.key]
            self._folder.mark(self.state)

    def _output(self, key: str) -> str:
        return (self.plan.root / key).as_posix()

    def _runs_here(self) -> bool:
        return self.workflow.local_exec and not snakemake_patches.uses_conda(self.workflow)

    def _require_all(self) -> None:
        """Raise if a Hub token, an API key, a model's file or the GPU is missing, or if SLURM would refuse a job."""
        problems: list[str | None] = [*missing_access(self.plan, self.state, self._scheduled)]
        if self._scheduled and snakemake_patches.uses_slurm(self.workflow):
            problems += self._prepare_slurm()
        if self._runs_here():
            problems += map(missing_device, {job.settings.model_device() or "cpu" for job in self._scheduled})
        if any(problems):
            raise AttriflowError("\n".join(filter(None, problems)))

    def _prepare_slurm(self) -> list[str]:
        """Patch the SLURM plug-in for this run, and return the reasons why SLURM would refuse its jobs, if any."""
        from attriflow.run.slurm.sizing import Sizing
        from attriflow.run.slurm.submitting import take_over_submission

        sizing, first_run = Sizing(self.plan), self.plan.first_run()
        later = {job.key for job in self._scheduled if job.at.seed is not None and job.at.run != first_run}
        first_is_done = all(job.at.run != first_run for job in self._scheduled)
        take_over_submission(sizing, self._folder.activity, set() if first_is_done else later)
        requests = set(map(sizing.request, filter(sizing.keys, snakemake_patches.allocations(self.workflow))))
        refusals = {}
        for request in slurm_cli.largest(requests):
            if refusal := slurm_cli.refusal(request):
                refusals[bool(request.gpu)] = refusal  # One refusal for CPU jobs and one for GPU jobs say it all.
        return list(refusals.values())

    def _settle(self) -> None:
        """Stop the helpers that `start` began, and check again which jobs are up to date, now that they have run."""
        atexit.unregister(self._settle)
        self._first_report.stop()
        fork_server.stop()
        if not self._interruption.has_happened:
            self.state = assess_study(self.plan)
            self.plan.hashes.save()
            leftovers.note_if_none(self._folder.activity)
            with suppress(AttriflowError):  # On a full disk, the marker from the start stays.
                self._folder.mark(self.state)

    def _project(self) -> None:
        """After a rehearsal (a small trial run), write and print the full study's expected time and memory."""
        if self.plan.rehearses and "report" in self.state.current:
            from attriflow.report.csv_files import write_csv
            from attriflow.study.plan.projection import describe_projection, projection

            table = projection(self.plan, self.plan.rehearses)
            write_csv(table, self.plan.root / "rehearsal.csv")
            print(f"\n{describe_projection(table, self.plan)}", flush=True)
