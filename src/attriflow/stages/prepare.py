"""Draw one split of a data set."""

from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.sources import source_module
from attriflow.data.splits import draw_split, save_split
from attriflow.files import write_json
from attriflow.stages.runner import Run


def run(job: Run) -> None:
    split, path = job.job.at["split"], job.job.local["path"]
    settings = Dataset(**job.spec["dataset"], path=path)
    source = job.input("source") if "source" in job.job.needs else Path(path or ".")
    corpus = source_module(settings.source).read(source, settings)
    # With no model to train, every example can be explained.
    if job.spec.get("nothing_trained"):
        for record in corpus.records:
            record.split = record.split or "test"
    records, statistics = draw_split(corpus, settings, split)
    save_split(records, job.out / "examples")
    write_json(job.out / "split.json", statistics)
    if overlap := statistics["also_in_train"]:
        job.say(f"Warning: {len(overlap)} of these texts also occur in the training data, such as id '{overlap[0]}'.")
    if split == "test" and (left_out := +statistics["left_out"]):
        job.say("left out " + "; ".join(f"{count} {reason}" for reason, count in left_out.items()))
