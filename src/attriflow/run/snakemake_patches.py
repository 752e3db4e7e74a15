"""Our changes to Snakemake's private API. Those to its SLURM plug-in are in `slurm/submitting.py`.

Snakemake judges results by their files' times and by its metadata in `.snakemake/`, and neither survives a copy of the
study. It has no public way to be told what is out of date, so we tell it here.
"""

import logging
import math
import threading
from collections.abc import AsyncIterator, Callable, Container, Iterable, Mapping
from pathlib import Path, PurePosixPath

from snakemake.exceptions import MissingRuleException
from snakemake.jobs import GroupJob, Job
from snakemake.logging import logger
from snakemake.scheduling.job_scheduler import JobScheduler
from snakemake.workflow import Workflow
from snakemake_interface_logger_plugins.common import LogEvent

from attriflow import limits
from attriflow.errors import AttriflowError
from attriflow.run.stopping import stopping_on_errors

TURN = "turn"
"""The name of a Snakemake resource with a supply of 1. Snakemake thus sizes a group's SLURM job for running the group's
jobs one after another, and not side by side."""
# Each job announces itself, so these lines around it only bury the progress.
_NOISE = ("Select jobs to execute", "Execute ", "Finished jobid", "Group jobs: inactive", "Restored previous version")


class _WholeGroups(dict[str, int]):
    """A value for Snakemake's `--group-components` that keeps each of the study's groups of jobs in one SLURM job.

    Snakemake would split a group into its connected parts. `get` returns a huge number for the study's groups. They are
    not stored as items, since Snakemake puts all the items on each submitted command line.
    """

    def __init__(self, users_components: Mapping[str, int], whole_groups: Container[str]) -> None:
        super().__init__(users_components)
        self._whole_groups = whole_groups

    def get(self, group: str, default: int = 1) -> int:  # type: ignore[override]
        return limits.JOBS if group in self._whole_groups else super().get(group, default)


def take_over_freshness(
    workflow: Workflow,
    outputs: Container[str],
    groups: Container[str],
    stale_outputs: Callable[[], Iterable[str]],
    after_planning: Callable[[set[str]], None],
) -> None:
    """Make Snakemake schedule the jobs of `stale_outputs()`, those that the user forces, and all that depend on them.

    `outputs` and `groups` are the study's output paths and Snakemake groups. A rule that the user has added is judged
    and run as it would be without us. `after_planning` is called once Snakemake knows its jobs, and before it starts
    any. It is given the outputs of the jobs that the user has forced.
    """
    require(workflow, "_build_dag")
    build_dag = workflow._build_dag

    @stopping_on_errors()
    def build_with_our_verdict() -> None:
        _ignore_times_and_notes(workflow, outputs)
        _leave_outputs_alone(workflow, outputs)
        _make_files_in_folders(workflow, outputs)
        if workflow.non_local_exec_or_dryrun:
            workflow.register_resource(TURN, 1)
            components = _WholeGroups(workflow.group_settings.group_components, groups)
            patch(workflow.group_settings, "group_components", components)
        if not workflow.is_main_process:  # On a cluster's node, Snakemake is told which jobs to run.
            build_dag()
            _hide_noise(workflow, outputs)
            return
        dag = workflow.dag
        require(dag, "forcefiles", "forcerules")
        dag.forcefiles.update({output_with(file, outputs) or file for file in dag.forcefiles})
        forced_files, stale = set(dag.forcefiles), set(stale_outputs())
        dag.forcefiles.update(stale)
        _count_as_present(lambda file: (output := output_with(file, outputs)) is not None and output not in stale)
        build_dag()
        _hide_noise(workflow, outputs)
        forced = [job for job in dag.jobs if job.rule in dag.forcerules or not forced_files.isdisjoint(job.output)]
        after_planning({str(output) for job in forced for output in job.output})

    patch(workflow, "_build_dag", build_with_our_verdict)


def output_with(path: str, outputs: Container[str]) -> str | None:
    """The one of `outputs` that is this path, or is a folder that holds it. None if there is none."""
    if path in outputs:
        return str(path)
    return next((folder for folder in map(str, PurePosixPath(path).parents) if folder in outputs), None)


def is_ours(job: Job, outputs: Container[str]) -> bool:
    """Whether a job is the study's, which has these `outputs`."""
    return any(str(output) in outputs for output in job.output)


def users_jobs(workflow: Workflow, outputs: Container[str]) -> list[Job]:
    """The jobs of the user's own rules that Snakemake will run. A rule that only lists targets does not count."""
    return [job for job in workflow.dag.needrun_jobs() if not job.rule.norun and not is_ours(job, outputs)]


def requested_files(workflow: Workflow, outputs: Container[str]) -> set[str]:
    """The paths that are named as targets, or as inputs of the user's own rules."""
    inputs = (file for job in workflow.dag.jobs if not is_ours(job, outputs) for file in job.input)
    return set(map(str, [*workflow.dag.targetfiles, *inputs]))


def schedule_readers(workflow: Workflow, outputs: Container[str], replaced: Container[str]) -> None:
    """Schedule the user's jobs that read the outputs `replaced`, which will change although no job writes them."""
    jobs = [job for job in workflow.dag.jobs if not is_ours(job, outputs)]
    if readers := [job for job in jobs if any(output_with(file, replaced) for file in job.input)]:
        workflow.dag.forcefiles.update(output for job in readers for output in job.output)
        workflow.async_run(workflow.dag.update_needrun())


def add_hooks(
    workflow: Workflow, start: Callable[[], None], succeed: Callable[[], None], fail: Callable[[], None]
) -> None:
    """Have Snakemake call these before the user's own `onstart`, `onsuccess` and `onerror`.

    It keeps only one handler of each kind, and none of a module's.
    """

    def add(name: str, our_hook: Callable[[], None]) -> None:
        require(workflow, name)
        users_hook = getattr(workflow, name)

        def both_hooks(log: object) -> None:
            try:
                with stopping_on_errors():
                    our_hook()
            finally:
                users_hook(log)

        patch(workflow, name, both_hooks)

    add("_onstart", start)
    add("_onsuccess", succeed)
    add("_onerror", fail)


def before_report(workflow: Workflow, callback: Callable[[], None]) -> None:
    """Call `callback` when `snakemake --report` starts, which is before it looks for the jobs."""
    _call_before(workflow, "create_report", callback)


def before_local_jobs(workflow: Workflow, callback: Callable[[], object]) -> None:
    """Call `callback` if this process will run the jobs itself, and will not hand them to another Snakemake."""
    _call_before(workflow, "_build_dag", lambda: workflow.local_exec and callback())


def _call_before(workflow: Workflow, method_name: str, callback: Callable[[], object]) -> None:
    require(workflow, method_name)
    method = getattr(workflow, method_name)

    def with_callback(*arguments: object, **keywords: object) -> object:
        callback()
        return method(*arguments, **keywords)

    patch(workflow, method_name, with_callback)


def keep_one_timer() -> None:
    """Let Snakemake's scheduler have only one pending wake-up timer at a time.

    Each pass of the scheduler sets a timer for another pass, and each finished job starts one more such chain. After
    some hundred jobs, those passes would take a core from the study, or from a cluster's login node.
    """
    is_set = threading.Lock()

    def wake_later(scheduler: JobScheduler, delay: float) -> None:
        def wake() -> None:
            is_set.release()  # First, so that the pass can set the next timer.
            scheduler._open_jobs.release()

        require(scheduler, "_open_jobs")
        if is_set.acquire(blocking=False):
            timer = threading.Timer(delay, wake)
            timer.daemon = True  # Or else each Snakemake, and a node starts two, would wait for it before it ends.
            timer.start()

    patch(JobScheduler, "_schedule_reevalutation", wake_later)


def _hide_noise(workflow: Workflow, outputs: Container[str]) -> None:
    """Drop the lines of Snakemake's log that say nothing about the study's jobs, unless the user's jobs run too."""
    for job in workflow.dag.jobs:
        if is_ours(job, outputs):
            patch(workflow.dag.reason(job), "no_metadata", False)  # Snakemake's own notes do not count here.
    if not users_jobs(workflow, outputs):
        silence(lambda record: str(record.msg).startswith(_NOISE))


def _make_files_in_folders(workflow: Workflow, outputs: Container[str]) -> None:
    """Let a file in one of the study's output folders, such as a figure, be made by the job that makes the folder.

    Such files' names follow from the results, so no rule can list them. Snakemake would take them for source files.
    """
    require(workflow.dag, "file2jobs")
    find_producers = workflow.dag.file2jobs

    async def file2jobs(file: str, wildcards_dict: Mapping[str, str] | None = None) -> list[Job]:
        try:
            return await find_producers(file, wildcards_dict)
        except MissingRuleException:
            if folder := output_with(file, outputs):
                return await find_producers(folder)
            raise

    patch(workflow.dag, "file2jobs", file2jobs)


def _count_as_present(is_present: Callable[[str], bool]) -> None:
    """Keep Snakemake from scheduling a job whose folder is still missing, but will be copied before any job starts."""
    require(Job, "missing_output")
    find_missing = Job.missing_output

    def missing_output(job: Job, requested: Iterable[str]) -> AsyncIterator[str]:
        return find_missing(job, [output for output in requested if not is_present(str(output))])

    patch(Job, "missing_output", missing_output)


def _ignore_times_and_notes(workflow: Workflow, outputs: Container[str]) -> None:
    """Keep Snakemake from judging the study's outputs by their files' times, or by its metadata in `.snakemake/`."""
    require(Job, "output_mintime")
    dag, notes = workflow.dag, workflow.persistence
    require(dag, "check_output_mtime")
    require(notes, "has_metadata", "incomplete")
    oldest_output, check_times = Job.output_mintime.fget, dag.check_output_mtime
    has_notes, incomplete_outputs = notes.has_metadata, notes.incomplete

    async def output_mintime(job: Job) -> float | None:
        # Given no time, Snakemake would take that of a later job, which may be the user's.
        return math.inf if is_ours(job, outputs) else await oldest_output(job)

    async def check_output_mtime(job: Job, written: list[str]) -> None:
        if not is_ours(job, outputs):
            await check_times(job, written)

    async def incomplete(job: Job) -> list[str]:
        return [] if is_ours(job, outputs) else await incomplete_outputs(job)

    patch(Job, "output_mintime", property(output_mintime))
    patch(dag, "check_output_mtime", check_output_mtime)
    patch(notes, "has_metadata", lambda job: not is_ours(job, outputs) and has_notes(job))
    patch(notes, "incomplete", incomplete)


def _leave_outputs_alone(workflow: Workflow, outputs: Container[str]) -> None:
    """Keep Snakemake from backing up the study's outputs. A job replaces its output only once it has succeeded."""
    require(workflow.persistence, "backup_output", "restore_output")
    back_up, restore = workflow.persistence.backup_output, workflow.persistence.restore_output

    def backup_output(path: Path) -> None:
        if path.as_posix() not in outputs:
            back_up(path)

    patch(workflow.persistence, "backup_output", backup_output)
    patch(workflow.persistence, "restore_output", lambda path: path.as_posix() in outputs or restore(path))


def silence(is_hidden: Callable[[logging.LogRecord], bool]) -> None:
    """Drop the lines of Snakemake's log for which `is_hidden` is true."""
    logger.addFilter(lambda record: not is_hidden(record))


def is_error_of(record: logging.LogRecord, program: Path) -> bool:
    """Whether a log line is Snakemake's report that a job running `program` failed.

    Such a line quotes the whole command.
    """
    if getattr(record, "event", None) == LogEvent.JOB_ERROR:
        return str(program) in str(getattr(record, "shellcmd", ""))
    return "CalledProcessError" in str(record.msg) and str(program) in str(record.msg)


def executes(workflow: Workflow) -> bool:
    """Whether this is a real run, and not a dry run or a question about the graph."""
    return workflow.executor_plugin is not None and not workflow.dryrun and not workflow.touch


def forces_jobs(workflow: Workflow) -> bool:
    """Whether the user has passed `--force`, `--forcerun` or `--forceall`."""
    settings = workflow.dag_settings
    return bool(settings.forceall or settings.forcerun or settings.forcetargets)


def uses_conda(workflow: Workflow) -> bool:
    return any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)


def scheduled_outputs(workflow: Workflow) -> set[str]:
    """The outputs of the jobs that Snakemake will run."""
    return {str(output) for job in workflow.dag.needrun_jobs() for output in job.output}


def uses_slurm(workflow: Workflow) -> bool:
    return workflow.executor_plugin.name == "slurm"


def allocations(workflow: Workflow) -> set[Job | GroupJob]:
    """All that Snakemake will submit to the cluster: the groups of jobs, and the jobs that are in no group."""
    workflow.dag.update_groups()
    return {workflow.dag.get_job_group(job) or job for job in workflow.dag.needrun_jobs() if not job.is_local}


def require(owner: object, *names: str) -> None:
    """Raise unless a part of Snakemake has these attributes. Patching a name that is gone would do nothing."""
    for name in names:
        if not hasattr(owner, name):
            place = getattr(owner, "__name__", type(owner).__name__)
            raise AttriflowError(
                f"This release of Snakemake or its SLURM plug-in lacks {place}.{name}, which attriflow relies on. "
                "Install attriflow again, which brings the releases that it was tested with."
            )


def patch(owner: object, name: str, value: object) -> None:
    """Replace an attribute of a part of Snakemake, which must exist. `pyproject.toml` pins the tested releases."""
    require(owner, name)
    setattr(owner, name, value)
