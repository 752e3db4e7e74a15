"""Mirror the study into MLflow. A store that is down does not fail the study."""

from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.stages.aggregate import Finished
from attriflow.stages.runner import Run
from attriflow.study.provenance import verify
from attriflow.tracking.sync import try_to_sync


def run(job: Run) -> None:
    records = {needed.key: verify(job.plan.root / needed.key) for needed in job.plan.upstream("report")}
    write_json(
        job.out / "status.json", {"attempt": job.spec["attempt"], "synced": sync(job, Finished(job.plan, records))}
    )


def sync(job: Run, study: Finished) -> bool:
    try:
        try_to_sync(study.plan, study.records, job.progress)
    except AttriflowError as error:
        job.say(f"Warning: {error} The results are complete on disk, and the next run syncs them.")
        return False
    return True
