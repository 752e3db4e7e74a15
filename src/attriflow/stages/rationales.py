"""Import one reference, and align it to the explained texts."""

from collections import Counter
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

from attriflow.cache.finished import FinishedJob
from attriflow.data import pinned
from attriflow.data.plain import plain_words
from attriflow.data.readers.rankings import Rankings, read_rankings
from attriflow.data.records import Record
from attriflow.data.references import marks, rationales
from attriflow.data.sources.vader import read_lexicon
from attriflow.errors import AttriflowError
from attriflow.files import write_json
from attriflow.stages.running_job import RunningJob
from attriflow.study.plan.stage_settings import RationalesSettings


@dataclass
class RationalesInputs:
    test: FinishedJob
    train: FinishedJob | None
    """The texts whose words naive Bayes counts."""
    source: FinishedJob | None
    """The download that holds the lexicon, or the table with the marks."""
    label: FinishedJob | None
    """A language model's rankings."""


def run(settings: RationalesSettings, inputs: RationalesInputs, job: RunningJob) -> None:
    records, kind = inputs.test.examples(), settings.reference.kind
    if kind == "lexicon":
        lexicon = inputs.source.folder if inputs.source else Path(settings.path or ".")
        reference = rationales.from_lexicon(read_lexicon(lexicon), records)
    elif kind == "marked":
        reference = rationales.from_marks(records)
    elif settings.reference.reads_columns:
        dataset = settings.dataset
        if path := inputs.source.folder if inputs.source else dataset.path:
            dataset = dataset.model_copy(update={"path": str(pinned.content_of(dataset.source, Path(path)))})
        reference = marks.from_columns(settings.reference, dataset, records)
    elif inputs.train:
        reference = rationales.from_naive_bayes(inputs.train.examples(), records, len(settings.dataset.class_names))
    else:
        rankings = _rankings(settings, inputs.label, records, job)
        _take_from_copies(rankings, records)
        reference = _from_words(rankings, records, settings.dataset.plain_text)
    if settings.reference.path and not reference.rationales:
        raise AttriflowError(
            f"{settings.path} ranks none of the explained texts. Its ids should be like '{records[0].id}'."
        )
    found = {name: asdict(rationale) for name, rationale in reference.rationales.items()}
    write_json(job.out / "reference.json", {"rationales": found, "counts": reference.counts})
    if faults := {name: count for name, count in reference.counts.items() if count and name != "unused_ids"}:
        job.say(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in faults.items()))


def _take_from_copies(rankings: Rankings, records: list[Record]) -> None:
    """An example that has no ranking under its own id takes the first one under the id of a row merged into it."""
    copies = {record.id: [Record(name, record.label) for name in record.extra.get("copies", ())] for record in records}
    known = [*records, *chain.from_iterable(copies.values())]
    rankings.words = rationales.by_record_id(rankings.words, known)
    rankings.scores = rationales.by_record_id(rankings.scores, known)
    for record in (record for record in records if record.id not in rankings.words):
        if copy := next((copy for copy in copies[record.id] if copy.id in rankings.words), None):
            rankings.words[record.id] = rankings.words.pop(copy.id)
            if copy.id in rankings.scores:
                rankings.scores[record.id] = rankings.scores.pop(copy.id)


def _from_words(rankings: Rankings, records: list[Record], plain_text: bool) -> rationales.ReferenceSet:
    if plain_text:
        # The texts lost their punctuation. So must the listed words, or "don't" would count as invented.
        for name, words in rankings.words.items():
            parts = [(at, part) for at, word in enumerate(words) for part in plain_words(word)]
            rankings.words[name] = [part for _, part in parts]
            rankings.scores |= {name: [rankings.scores[name][at] for at, _ in parts]} if name in rankings.scores else {}
    reference = (
        marks.from_scored_words(rankings, records) if rankings.scores else rationales.align(rankings.words, records)
    )
    reference.counts.update({f"replies_{why.replace(' ', '_')}": n for why, n in rankings.failures.items()})
    return reference


def _rankings(
    settings: RationalesSettings, label: FinishedJob | None, records: list[Record], job: RunningJob
) -> Rankings:
    """From the user's file, from the data's own column, or from a language model."""
    if settings.path:
        return read_rankings(Path(settings.path))
    if label is None:
        words = {record.id: record.extra.get("ranked", (record.text or "").split()) for record in records}
        return Rankings(
            words, scores={record.id: record.extra["scores"] for record in records if "scores" in record.extra}
        )
    if "rankings.json" in label.provenance.outputs:
        stored = label.read("rankings.json")
        return Rankings(stored["words"], Counter(stored["failures"]))
    job.say(
        f"No rankings yet. Set this reference's 'submit_batch', or submit {label.folder / 'requests.jsonl'} as "
        "an OpenAI batch yourself and set its 'path' to the output. The study goes on without it."
    )
    return Rankings()
