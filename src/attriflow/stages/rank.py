"""The stage in which a local instruction-tuned model ranks each test text's words, for comparison with explanations."""

from dataclasses import dataclass
from pathlib import Path

from attriflow.cache.finished import FinishedJob
from attriflow.files import read_json, write_json
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.ranker import load_ranker
from attriflow.stages.common.base_weights import BaseWeights
from attriflow.stages.common.chunking import Steps, in_chunks
from attriflow.stages.common.model import note_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import RankSettings

_RANKINGS = "rankings.json"


@dataclass
class RankInputs:
    test: FinishedJob
    weights: FinishedJob


def run(settings: RankSettings, inputs: RankInputs, job: RunningJob) -> None:
    base = BaseWeights.from_download(inputs.weights, settings.reads, settings.machine)
    ranker = load_ranker(base.find(settings.machine), base.id, settings.machine.device, settings.dtype)
    note_model(job, base, ranker.model.device)
    records, labels = inputs.test.examples(), inputs.test.read("split.json")["labels"]

    def write_chunk(folder: Path, steps: Steps) -> None:
        rankings = {}
        with job.computing(), job.passing_on_warnings():
            for record in (record for step in steps for record in records[step]):
                request = (record.text or "", labels[record.label], labels, settings.max_words)
                rankings[record.id] = {"words": ranker.rank(*request), "words_cut": ranker.prompt(*request).words_cut}
        write_json(folder / _RANKINGS, rankings)

    chunks = [read_json(folder / _RANKINGS) for folder in in_chunks(job, len(records), 1, write_chunk)]
    rankings = {example_id: ranking for chunk in chunks for example_id, ranking in chunk.items()}
    with job.passing_on_warnings():
        words_cut = [ranking["words_cut"] for ranking in rankings.values()]
        warn_of_cuts(words_cut, ranker.room(settings.max_words), "ranked text")
    words = {example_id: ranking["words"] for example_id, ranking in rankings.items()}
    write_json(job.out / _RANKINGS, {"words": words, "failures": {}})
