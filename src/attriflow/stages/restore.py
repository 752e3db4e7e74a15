"""The stage that, in a rerun, copies a job's output from the tracked MLflow run instead of computing it."""

import shutil

from attriflow.cache.provenance import PROVENANCE_FILE
from attriflow.stages.common.running_job import NoInputs, RunningJob
from attriflow.study.plan.stage_settings import RestoreSettings


def run(settings: RestoreSettings, inputs: NoInputs, job: RunningJob) -> None:
    shutil.copytree(settings.source, job.out, dirs_exist_ok=True, ignore=shutil.ignore_patterns(PROVENANCE_FILE, ".*"))
