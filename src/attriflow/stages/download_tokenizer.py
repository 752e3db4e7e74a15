"""The stage that fetches the tokenizer that a data set needs, to measure text lengths or to build a benchmark."""

import shutil
from pathlib import Path

from attriflow.errors import AttriflowError, first_line
from attriflow.stages.common.running_job import NoInputs, RunningJob
from attriflow.study.plan.stage_settings import DownloadTokenizerSettings


def run(settings: DownloadTokenizerSettings, inputs: NoInputs, job: RunningJob) -> None:
    from huggingface_hub import hf_hub_download

    name = settings.model
    try:
        source = Path(name, "tokenizer.json") if Path(name).is_absolute() else hf_hub_download(name, "tokenizer.json")
        shutil.copyfile(source, job.out / "tokenizer.json")
    except Exception as error:
        raise AttriflowError(
            f"Cannot get the tokenizer.json of '{name}' ({first_line(error)}). "
            "Check the network, and 'length_buckets.tokenizer' if the data set has one."
        ) from None
