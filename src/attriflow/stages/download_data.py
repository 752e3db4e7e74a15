"""Fetch a data source."""

from attriflow.data.config import Dataset
from attriflow.data.sources import FAKEDDIT_REMEDY, source_module
from attriflow.errors import AttriflowError
from attriflow.stages.runner import Run


def run(job: Run) -> None:
    settings = Dataset(**job.spec["dataset"], labels=job.job.local["labels"])
    if settings.source == "fakeddit":
        raise AttriflowError(FAKEDDIT_REMEDY)
    source_module(settings.source).download(job.out, settings)
