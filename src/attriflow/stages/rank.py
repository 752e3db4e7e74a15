"""Have an open instruction model rank the words of each explained text."""

from dataclasses import dataclass

from attriflow.files import write_json
from attriflow.models.ranker import load_ranker
from attriflow.stages.base_weights import BaseWeights
from attriflow.stages.model import note_model
from attriflow.stages.runner import Run
from attriflow.study.plan.stage_settings import RankSettings
from attriflow.study.records.finished import Result


@dataclass
class RankInputs:
    test: Result
    weights: Result


def run(settings: RankSettings, inputs: RankInputs, job: Run) -> None:
    base = BaseWeights.of(inputs.weights, settings.reads, settings.machine)
    ranker = load_ranker(base.find(settings.machine), base.id, settings.machine.device, settings.dtype)
    note_model(job, base, ranker.model.device)
    records, labels = inputs.test.examples(), inputs.test.read("split.json")["labels"]
    words = {}
    with job.computing():
        for done, record in enumerate(records, 1):
            words[record.id] = ranker.rank(record.text or "", labels[record.label], labels, settings.max_words)
            job.progress(done, len(records))
    write_json(job.out / "rankings.json", {"words": words, "failures": {}})
