"""The stage that computes metrics that need no model, such as agreement with rationales, for several methods."""

from attriflow.stages.common.running_job import RunningJob
from attriflow.stages.common.scoring import ScoringInputs, make_context, score
from attriflow.study.plan.explaining_settings import EvaluateSettings


def run(settings: EvaluateSettings, inputs: ScoringInputs, job: RunningJob) -> None:
    labels = inputs.test.read("split.json")["labels"]
    score(settings, inputs, make_context(settings, inputs), labels, job)
