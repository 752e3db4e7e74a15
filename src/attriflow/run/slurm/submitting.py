"""Our changes to Snakemake's SLURM plug-in, which all rest on its private API.

They set each SLURM job's time and memory, note each submission, and hand SLURM's refusals to `limit_policy.py`. They
also skip a submission if all its jobs can reuse stored results. A job of a user's own rule, which has no keys in the
study's plan, is requested, retried and reported as the plug-in does it.
"""

import shlex
from collections.abc import AsyncIterator

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from attriflow.run import snakemake_patches
from attriflow.run.activity import Activity, Submission
from attriflow.run.slurm.limit_policy import LimitPolicy
from attriflow.run.slurm.sizing import Allocation, Sizing
from attriflow.run.slurm.stored_work import reuse_all
from attriflow.run.snakemake_patches import patch, require

_NICE = 100
"""The `sbatch --nice` value for all models and seeds but the first, which lets the first leave the queue sooner."""
_MET_TIME_LIMIT = "SLURM status is: 'TIMEOUT'"
"""The words by which the plug-in reports a job that SLURM has ended at its time limit."""
_PAUSE_GROWTH = 4.5
"""How many times its first length the pause between status checks may reach. This is the ratio of the plug-in's
defaults, 180 and 40 seconds, but the plug-in goes up to 180 however short a pause the user has asked for."""


def take_over_submission(sizing: Sizing, activity: Activity, later: set[str]) -> None:
    """Patch Snakemake's SLURM plug-in for this run.

    `later` has the keys of the jobs that get a lower priority in the queue, so that the first model finishes early.
    """
    executor = plugin.Executor
    require(executor, "run_job", "_report_job_submission_threadsafe", "_report_job_error_threadsafe")
    require(executor, "check_active_jobs", "report_job_error", "handle_job_error")
    submit, check, report_failure = executor.run_job, executor.check_active_jobs, executor.report_job_error
    report_submission = executor._report_job_submission_threadsafe
    report_refusal = executor._report_job_error_threadsafe
    require(plugin, "set_gres_string")
    handle_error, plugins_gpu_options = executor.handle_job_error, plugin.set_gres_string
    policy = LimitPolicy(sizing, activity)

    def size_options(job: Allocation) -> str:
        """The `sbatch` options for GPUs, time and memory.

        They replace the plug-in's, which refuses `a100-80gb` as a GPU. They come last on the command line, so they
        override the plug-in's time and memory. Snakemake's resource callables cannot do this work: they see one job,
        while a partition's limits hold for a whole group of jobs.
        """
        keys = sizing.keys(job)
        if not keys:
            return plugins_gpu_options(job)
        nice = [f"--nice={_NICE}"] if later.issuperset(keys) else []
        return f" {shlex.join([*policy.request(job).size_options(), *nice])}"

    def run_job(self: plugin.Executor, job: Allocation) -> None:
        try:
            keys = sizing.keys(job)
            if activity.forced_jobs().isdisjoint(keys) and reuse_all(sizing.plan, keys):
                self.report_job_success(SubmittedJobInfo(job))
                return
            activity.name_slurm_jobs(self.run_uuid)  # Beforehand, so that a kill leaves no job unknown.
            submit(self, job)
        except Exception as error:  # The plug-in's own handler breaks on a group, in a thread that nobody reads.
            on_refusal(self, SubmittedJobInfo(job), str(error.__context__ or error))

    def on_submission(self: plugin.Executor, info: SubmittedJobInfo) -> None:
        report_submission(self, info)
        activity.note_submission(Submission(slurm_id=str(info.external_jobid), keys=sizing.keys(info.job)))

    def on_refusal(self: plugin.Executor, info: SubmittedJobInfo, message: str) -> None:
        if not sizing.keys(info.job):
            report_refusal(self, info, message)
            return
        cause = " ".join(message.partition("sbatch call:")[0].split())
        if not policy.hold_back(info.job, cause):
            report_refusal(self, info, policy.after_refusal(info.job, f"It could not be submitted. {cause}"))

    def on_failure(self: plugin.Executor, info: SubmittedJobInfo, msg: str | None = None, **details: object) -> None:
        if _MET_TIME_LIMIT in (msg or ""):
            policy.after_time_limit(info.job)
        report_failure(self, info, msg, **details)

    def before_retry(self: plugin.Executor, job: Allocation) -> None:
        handle_error(self, job)
        policy.set_attempt(job)

    async def check_active_jobs(
        self: plugin.Executor, active: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Yield the jobs that still wait or run, as the plug-in does, less those that SLURM will never start."""
        unfinished = {str(info.external_jobid): info async for info in check(self, active)}
        our_ids = {slurm_id for slurm_id, info in unfinished.items() if sizing.keys(info.job)}
        hopeless = policy.withdraw_hopeless(self.run_uuid, our_ids) if our_ids else {}
        for slurm_id, info in unfinished.items():
            if slurm_id in hopeless:
                report_failure(self, info, policy.after_refusal(info.job, hopeless[slurm_id]))
            else:
                yield info
        policy.submit_held(lambda job: run_job(self, job))
        longest_pause = _PAUSE_GROWTH * self.workflow.executor_settings.init_seconds_before_status_checks
        self.next_seconds_between_status_checks = min(self.next_seconds_between_status_checks, longest_pause)

    patch(plugin, "set_gres_string", size_options)
    patch(executor, "run_job", run_job)
    patch(executor, "check_active_jobs", check_active_jobs)
    patch(executor, "report_job_error", on_failure)
    patch(executor, "handle_job_error", before_retry)
    patch(executor, "_report_job_submission_threadsafe", on_submission)
    patch(executor, "_report_job_error_threadsafe", on_refusal)
    snakemake_patches.silence(lambda record: str(record.msg).startswith("Exception in run_job"))
