"""The stage that draws one split of a data set, and stores its examples."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.cache.finished import FinishedJob
from attriflow.data import pinned
from attriflow.data.plain import make_plain
from attriflow.data.splits import Length, draw_split
from attriflow.data.stored_splits import save_split
from attriflow.data.text.words import count_words
from attriflow.data.untested import draw_untested
from attriflow.files import write_json
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import PrepareSettings

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass
class PrepareInputs:
    source: FinishedJob | None
    """The job that downloaded the data, or None if the data is a local file."""
    tokenizer: FinishedJob | None
    """The job that downloaded the data set's tokenizer, or None if the data set needs none."""
    test: FinishedJob | None = None
    """For a validation split that is drawn from the rows that the test split leaves over, the test split's job."""


def run(settings: PrepareSettings, inputs: PrepareInputs, job: RunningJob) -> None:
    split = settings.at.split
    dataset = settings.for_this_split()
    path = pinned.path_to_read(dataset.source, inputs.source.folder if inputs.source else Path(dataset.path or "."))
    tokenizer = _load_tokenizer(inputs.tokenizer) if inputs.tokenizer else None
    with job.passing_on_warnings():
        reader = dataset.origin.load()
        corpus = reader.read(path, dataset, tokenizer) if dataset.origin.tokenizer else reader.read(path, dataset)
        if dataset.columns.group and not any(record.group for record in corpus.records):
            job.warn(f"'columns.group' has no effect, since this data has no groups in '{dataset.columns.group}'.")
        if dataset.plain_text:
            make_plain(corpus)
        if inputs.test and split not in settings.splits_used:  # A rerun takes `splits_used` from the whole study.
            records, statistics = draw_untested(corpus, dataset, inputs.test.examples())
        else:
            records, statistics = draw_split(corpus, dataset, split, _length_function(tokenizer), settings.splits_used)
    clusters = statistics.pop("clusters")
    if len(set(clusters.values())) < len(clusters):
        write_json(job.out / "clusters.json", clusters)
        job.say(f"{len(clusters)} examples in {len(set(clusters.values()))} clusters")
    job.facts.drawable = statistics.pop("drawable")
    if dataset.length_buckets and len(records) < (dataset.test or 0):
        sizes = ", ".join(f"{count} of length {bucket}" for bucket, count in statistics["available_by_length"].items())
        job.warn(f"Equal shares allow only {len(records)} of the {dataset.test} texts. There are {sizes}.")
    save_split(records, job.out / "examples")
    write_json(job.out / "split.json", statistics)
    left_out = {reason: count for reason, count in statistics["left_out"].items() if count > 0}
    if split == "test" and left_out:
        job.say("left out " + "; ".join(f"{count} {reason}" for reason, count in left_out.items()))


def _load_tokenizer(download: FinishedJob) -> "Tokenizer":
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download.folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def _length_function(tokenizer: "Tokenizer | None") -> Length:
    """The function that measures a text: in the tokenizer's tokens, or without one in words."""
    if tokenizer is None:
        return count_words
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
