"""Ask an endpoint for rankings, or write the Batch request file that would."""

from attriflow.data import gpt
from attriflow.data.config import Reference
from attriflow.data.splits import load_split
from attriflow.files import read_json, write_json, write_text
from attriflow.stages.runner import Run


def run(job: Run) -> None:
    settings = Reference(kind="gpt", **job.job.local, **{k: v for k, v in job.spec.items() if k != "version"})
    records, labels = load_split(job.input("test") / "examples"), read_json(job.input("test") / "split.json")["labels"]
    write_text(job.out / "requests.jsonl", gpt.batch_requests(records, labels, settings))
    if settings.endpoint:
        rankings = gpt.ask(records, labels, settings, job.plan.root.parent / ".replies", job.progress)
        write_json(job.out / "rankings.json", {"words": rankings.words, "failures": rankings.failures})
