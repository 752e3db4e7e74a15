"""The stage that copies the study's results into MLflow. If MLflow cannot be reached, it warns and does not fail."""

from dataclasses import dataclass

from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.stages.aggregate import aggregated_jobs
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import TrackSettings
from attriflow.tracking.sync import sync


@dataclass
class TrackInputs:
    tables: FinishedJob
    report: FinishedJob


def run(settings: TrackSettings, inputs: TrackInputs, job: RunningJob) -> None:
    finished = FinishedJobs([*aggregated_jobs(job.root, inputs.tables).by_key.values(), inputs.tables, inputs.report])
    try:
        run_ids = sync(settings, finished, job.root, job.progress)
    except AttriflowError as error:
        job.say(f"Warning: {error} The results are complete on disk, and the next run syncs them.")
        run_ids = []
    write_json(job.out / "status.json", {"synced": bool(run_ids), "runs": run_ids})
