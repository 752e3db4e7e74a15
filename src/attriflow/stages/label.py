"""The stage that asks a language model to rank each test text's words, at an endpoint or through OpenAI's Batch API.

If the config sets neither `endpoint` nor `submit_batch`, the stage only writes the file of Batch requests, for the user
to submit.
"""

from dataclasses import dataclass

from attriflow.cache.finished import FinishedJob
from attriflow.data.references import gpt
from attriflow.data.references.replies import open_study_replies
from attriflow.files import write_json, write_text
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import LabelSettings


@dataclass
class LabelInputs:
    test: FinishedJob


def run(settings: LabelSettings, inputs: LabelInputs, job: RunningJob) -> None:
    reference = settings.reference
    replies = open_study_replies(job.root, reference)
    records, labels = inputs.test.examples(), inputs.test.read("split.json")["labels"]
    write_text(job.out / "requests.jsonl", gpt.batch_requests(records, labels, reference))
    if reference.submit_batch:
        from attriflow.data.references.gpt_batch import collect

        collect(gpt.unanswered(records, labels, replies), replies, job.say)
        rankings = gpt.stored_rankings(records, labels, replies)
    elif reference.endpoint:
        rankings = gpt.ask(records, labels, reference, replies.folder, job.progress)
    else:
        return
    write_json(job.out / "rankings.json", {"words": rankings.words, "failures": rankings.failures})
