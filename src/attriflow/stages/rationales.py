"""Import one reference, and align it to the explained texts."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from attriflow.data import rationales
from attriflow.data.plain import plain_words
from attriflow.data.rankings import Rankings, read_rankings
from attriflow.data.records import Record
from attriflow.data.sources.vader import read_lexicon
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.stages.runner import Run
from attriflow.study.finished import Result
from attriflow.study.stage_settings import RationalesSettings


@dataclass
class RationalesInputs:
    test: Result
    train: Result | None
    """The texts whose words naive Bayes counts."""
    source: Result | None
    """The download that holds the lexicon."""
    label: Result | None
    """A language model's rankings."""


def run(settings: RationalesSettings, inputs: RationalesInputs, job: Run) -> None:
    records = inputs.test.examples()
    if settings.kind == "lexicon":
        lexicon = inputs.source.folder if inputs.source else Path(settings.path or ".")
        reference = rationales.from_lexicon(read_lexicon(lexicon), records)
    elif settings.kind == "marked":
        reference = rationales.from_marks(records)
    elif inputs.train:
        classes = len(inputs.test.read("split.json")["labels"])
        reference = rationales.from_naive_bayes(inputs.train.examples(), records, classes)
    else:
        rankings = _rankings(settings, inputs.label, records, job)
        if settings.plain_text:
            # The texts lost their punctuation. So must the ranked words, or "don't" would count as invented.
            rankings.words = {name: plain_words(" ".join(words)) for name, words in rankings.words.items()}
        reference = rationales.align(rankings.words, records)
        reference.counts.update({f"replies_{why.replace(' ', '_')}": n for why, n in rankings.failures.items()})
        if settings.path and not reference.rationales:
            raise AttriflowError(
                f"{settings.path} ranks none of the explained texts. Its ids should be like '{records[0].id}'."
            )
    found = {name: asdict(rationale) for name, rationale in reference.rationales.items()}
    write_json(job.out / "reference.json", {"rationales": found, "counts": reference.counts})
    if faults := {name: count for name, count in reference.counts.items() if count and name != "unused_ids"}:
        job.say(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in faults.items()))


def _rankings(settings: RationalesSettings, label: Result | None, records: list[Record], job: Run) -> Rankings:
    """From the user's file, from the data's own column, or from a language model."""
    if settings.path:
        return read_rankings(Path(settings.path))
    if label is None:
        return Rankings({record.id: record.extra["ranked"] for record in records})
    if "rankings.json" in label.record.outputs:
        stored = label.read("rankings.json")
        return Rankings(stored["words"], Counter(stored["failures"]))
    job.say(
        f"No rankings yet. Set this reference's 'submit_batch', or submit {label.folder / 'requests.jsonl'} as "
        "an OpenAI batch yourself and set its 'path' to the output. The study goes on without it."
    )
    return Rankings()
