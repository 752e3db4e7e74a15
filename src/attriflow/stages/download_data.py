"""The stage that downloads a data set's or a lexicon's files, and verifies them."""

from attriflow.data import pinned
from attriflow.stages.common.running_job import NoInputs, RunningJob
from attriflow.study.plan.stage_settings import DownloadDataSettings


def run(settings: DownloadDataSettings, inputs: NoInputs, job: RunningJob) -> None:
    if settings.dataset.origin.download == "pinned":
        pinned.download(settings.dataset.source, job.out)
        return
    split_option = {"splits": settings.splits} if settings.splits else {}
    settings.dataset.origin.load().download(job.out, settings.dataset, **split_option)
