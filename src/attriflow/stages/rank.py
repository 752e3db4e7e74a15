"""The stage in which a local instruction-tuned model ranks each test text's words, for comparison with explanations."""

from dataclasses import dataclass

from attriflow.cache.finished import FinishedJob
from attriflow.files import write_json
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.ranker import load_ranker
from attriflow.stages.common.base_weights import BaseWeights
from attriflow.stages.common.model import note_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import RankSettings


@dataclass
class RankInputs:
    test: FinishedJob
    weights: FinishedJob


def run(settings: RankSettings, inputs: RankInputs, job: RunningJob) -> None:
    base = BaseWeights.from_download(inputs.weights, settings.reads, settings.machine)
    ranker = load_ranker(base.find(settings.machine), base.id, settings.machine.device, settings.dtype)
    note_model(job, base, ranker.model.device)
    records, labels = inputs.test.examples(), inputs.test.read("split.json")["labels"]
    words, words_cut = {}, []
    with job.computing(), job.passing_on_warnings():
        for done, record in enumerate(records, 1):
            request = (record.text or "", labels[record.label], labels, settings.max_words)
            words[record.id] = ranker.rank(*request)
            words_cut.append(ranker.prompt(*request).words_cut)
            job.progress(done, len(records))
        warn_of_cuts(words_cut, ranker.room(settings.max_words), "ranked text")
    write_json(job.out / "rankings.json", {"words": words, "failures": {}})
