"""Our changes to Snakemake's SLURM plug-in: what a job asks for, a note of each job, and no failure without a word."""

import shlex

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from attriflow.run import snakemake_patches
from attriflow.run.activity import Activity, Attempt, Submission
from attriflow.run.slurm import slurm_cli
from attriflow.run.slurm.sizing import Allocation, Sizing
from attriflow.run.snakemake_patches import patch, require
from attriflow.run.stopping import say

_NICE = 100
"""By this much a job steps back in the queue, behind those of the study's first model and seed."""


def take_over_submission(sizing: Sizing, activity: Activity, later: set[str]) -> None:
    """`later` has the keys of the jobs that the first comparison does not need."""
    executor = plugin.Executor
    require(executor, "run_job", "_report_job_submission_threadsafe", "_report_job_error_threadsafe")
    submit = executor.run_job
    report_submission, report_error = executor._report_job_submission_threadsafe, executor._report_job_error_threadsafe
    first_requests: dict[int, slurm_cli.Request] = {}

    def size_options(job: Allocation) -> str:
        """The plug-in's own refuses a GPU like `a100-80gb`. These come last, so they override its time and memory."""
        request = sizing.request(job)
        first = first_requests.setdefault(job.jobid, request)
        if request != first and slurm_cli.refusal(request):  # An account or a QOS can have limits of its own.
            request = first
        keys = sizing.keys(job)
        nice = [f"--nice={_NICE}"] if keys and later.issuperset(keys) else []
        return f" {shlex.join([*request.size_options(), *nice])}"

    def run_job(self: plugin.Executor, job: Allocation) -> None:
        try:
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
