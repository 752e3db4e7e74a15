"""Our changes to Snakemake's SLURM plug-in, which all rest on its private API.

They set each SLURM job's time and memory, note each submission, and report a failed submission. They also skip a
submission if all its jobs can reuse stored results.
"""

import shlex

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from attriflow.cache.finished import FinishedJob
from attriflow.cache.provenance import read_provenance
from attriflow.cache.reuse import reuse_if_possible
from attriflow.run import snakemake_patches
from attriflow.run.activity import Activity, Attempt, Submission
from attriflow.run.slurm import slurm_cli
from attriflow.run.slurm.sizing import Allocation, Sizing
from attriflow.run.snakemake_patches import patch, require
from attriflow.run.stopping import say
from attriflow.study.plan.study_plan import Plan

_NICE = 100
"""The `sbatch --nice` value for all models and seeds but the first, which lets the first leave the queue sooner."""


def take_over_submission(sizing: Sizing, activity: Activity, later: set[str]) -> None:
    """Patch Snakemake's SLURM plug-in for this run.

    `later` has the keys of the jobs that get a lower priority in the queue, so that the first model finishes early.
    """
    executor = plugin.Executor
    require(executor, "run_job", "_report_job_submission_threadsafe", "_report_job_error_threadsafe")
    submit = executor.run_job
    report_submission = executor._report_job_submission_threadsafe
    report_error = executor._report_job_error_threadsafe
    first_requests: dict[int, slurm_cli.Request] = {}

    def size_options(job: Allocation) -> str:
        """The `sbatch` options for GPUs, time and memory.

        They replace the plug-in's, which refuses `a100-80gb` as a GPU. They come last on the command line, so they
        override the plug-in's time and memory. Snakemake's resource callables cannot do this work: they see one job,
        while a partition's limits hold for a whole group of jobs.
        """
        request = sizing.request(job)
        first_request = first_requests.setdefault(job.jobid, request)
        if request != first_request and slurm_cli.refusal(request):  # An account or a QOS can have limits of its own.
            request = first_request
        keys = sizing.keys(job)
        nice = [f"--nice={_NICE}"] if keys and later.issuperset(keys) else []
        return f" {shlex.join([*request.size_options(), *nice])}"

    def run_job(self: plugin.Executor, job: Allocation) -> None:
        try:
            keys = sizing.keys(job)
            if activity.forced_jobs().isdisjoint(keys) and _reuse_all(sizing.plan, keys):
                self.report_job_success(SubmittedJobInfo(job))
                return
            activity.name_slurm_jobs(self.run_uuid)  # Beforehand, so that a kill leaves no job unknown.
            submit(self, job)
        except Exception as error:  # The plug-in's own handler breaks on a group, in a thread that nobody reads.
            on_error(self, SubmittedJobInfo(job), str(error.__context__ or error))

    def on_submission(self: plugin.Executor, info: SubmittedJobInfo) -> None:
        report_submission(self, info)
        activity.note_submission(Submission(slurm_id=str(info.external_jobid), keys=sizing.keys(info.job)))

    def on_error(self: plugin.Executor, info: SubmittedJobInfo, message: str) -> None:
        keys, cause = sizing.keys(info.job), " ".join(message.partition("sbatch call:")[0].split())
        for key in keys:
            activity.note_attempt(Attempt(key=key, slurm_id=None, error=f"It could not be submitted. {cause}"))
        say(f"Error in {keys[0] if keys else info.job.name}: it could not be submitted. {cause}")
        report_error(self, info, cause)

    patch(plugin, "set_gres_string", size_options)
    patch(executor, "run_job", run_job)
    patch(executor, "_report_job_submission_threadsafe", on_submission)
    patch(executor, "_report_job_error_threadsafe", on_error)
    snakemake_patches.silence(lambda record: str(record.msg).startswith("Exception in run_job"))


def _reuse_all(plan: Plan, keys: list[str]) -> bool:
    """Before a SLURM job is submitted, let the jobs in it reuse stored results. Return True if all of them could.

    Planning could not decide this, since their inputs had to be computed first. An example is a split that is drawn
    again and turns out to have the same examples.
    """
    if not keys:
        return False
    jobs_in_plan_order = [job for job in plan.jobs.values() if job.key in keys]
    for job in jobs_in_plan_order:
        inputs = {name: [_finished(plan, key) for key in job.needed_as(name)] for name in job.needs}
        outcome = reuse_if_possible(plan.root, job.key, job.settings, inputs, plan.hashes.of_file)
        if not outcome:
            return False
        say(f"{job.key}: {outcome}")
    return True


def _finished(plan: Plan, key: str) -> FinishedJob:
    return FinishedJob(key, plan.root / key, read_provenance(plan.root / key))
