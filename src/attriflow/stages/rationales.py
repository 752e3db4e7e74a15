"""The stage that reads or builds one reference, and finds its words in the test texts.

A reference says which words should matter, as human highlights, a lexicon or a language model's rankings do. Its entry
for one example is a rationale.
"""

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
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import RationalesSettings


@dataclass
class RationalesInputs:
    test: FinishedJob
    train: FinishedJob | None
    """The job of the training split, if naive Bayes on that split's words decides which words matter, else None."""
    source: FinishedJob | None
    """The job that downloaded a lexicon, or a table with annotators' highlights. None if neither is downloaded."""
    label: FinishedJob | None
    """The job in which a language model ranked each text's words, or None if the rationales come from elsewhere."""


def run(settings: RationalesSettings, inputs: RationalesInputs, job: RunningJob) -> None:
    records = inputs.test.examples()
    kind = settings.reference.kind
    if kind == "lexicon":
        lexicon = inputs.source.folder if inputs.source else Path(settings.path or ".")
        reference = rationales.from_lexicon(read_lexicon(lexicon), records)
    elif kind == "marked" or (kind == "column" and not settings.path):
        reference = from_own_rows(kind, records, settings.dataset.plain_text)
    elif settings.reference.reads_columns:
        dataset = settings.dataset
        path = inputs.source.folder if inputs.source else dataset.path
        if path:
            dataset = dataset.model_copy(update={"path": str(pinned.path_to_read(dataset.source, Path(path)))})
        reference = marks.from_columns(settings.reference, dataset, records)
    elif inputs.train:
        reference = rationales.from_naive_bayes(inputs.train.examples(), records, len(settings.dataset.class_names))
    else:
        rankings = _read_rankings(settings, inputs.label, job)
        _take_from_copies(rankings, records)
        reference = _from_words(rankings, records, settings.dataset.plain_text)
    if settings.reference.path and not reference.rationales:
        raise AttriflowError(
            f"{settings.path} ranks none of the explained texts. Its ids should be like '{records[0].id}'."
        )
    by_example = {name: asdict(rationale) for name, rationale in reference.rationales.items()}
    write_json(job.out / "reference.json", {"rationales": by_example, "counts": reference.counts})
    if faults := {name: count for name, count in reference.counts.items() if count and name != "unused_ids"}:
        job.say(", ".join(f"{count} {name.replace('_', ' ')}" for name, count in faults.items()))


def from_own_rows(kind: str, records: list[Record], plain_text: bool) -> rationales.ReferenceSet:
    """The rationales that the examples carry with them: marks for the kind `marked`, and else a column's words."""
    if kind == "marked":
        return rationales.from_marks([record for record in records if record.extra.keys() & {"marked", "marked_spans"}])
    words = {record.id: record.extra.get("ranked", (record.text or "").split()) for record in records}
    scores = {record.id: record.extra["scores"] for record in records if "scores" in record.extra}
    return _from_words(Rankings(words, scores=scores), records, plain_text)


def _take_from_copies(rankings: Rankings, records: list[Record]) -> None:
    """Give each example that has no word ranking that of one of its duplicates, by changing `rankings` in place.

    Duplicate rows of a data set are merged into one example, but a file of rankings may use the id of any of them.
    """
    copies = {record.id: [Record(name, record.label) for name in record.extra.get("copies", ())] for record in records}
    known = [*records, *chain.from_iterable(copies.values())]
    rankings.words = rationales.by_record_id(rankings.words, known)
    rankings.scores = rationales.by_record_id(rankings.scores, known)
    for record in records:
        if record.id in rankings.words:
            continue
        if copy := next((copy for copy in copies[record.id] if copy.id in rankings.words), None):
            rankings.words[record.id] = rankings.words.pop(copy.id)
            if copy.id in rankings.scores:
                rankings.scores[record.id] = rankings.scores.pop(copy.id)


def _from_words(rankings: Rankings, records: list[Record], plain_text: bool) -> rationales.ReferenceSet:
    """Build each example's rationale by finding its ranked words in its text.

    `plain_text` says that the texts have lost their punctuation, so the ranked words must lose theirs.
    """
    if plain_text:
        # The texts lost their punctuation. So must the listed words, or "don't" would count as invented.
        for example_id, words in rankings.words.items():
            parts = [(position, part) for position, word in enumerate(words) for part in plain_words(word)]
            rankings.words[example_id] = [part for _, part in parts]
            if example_id in rankings.scores:
                rankings.scores[example_id] = [rankings.scores[example_id][position] for position, _ in parts]
    reference = (
        marks.from_scored_words(rankings, records) if rankings.scores else rationales.align(rankings.words, records)
    )
    reference.counts.update(
        {f"replies_{reason.replace(' ', '_')}": count for reason, count in rankings.failures.items()}
    )
    return reference


def _read_rankings(settings: RationalesSettings, label: FinishedJob | None, job: RunningJob) -> Rankings:
    """Each example's ranked words, from the user's file or from a language model.

    The result is empty if the language model has not been asked yet.
    """
    if settings.path:
        return read_rankings(Path(settings.path))
    assert label is not None
    if "rankings.json" in label.provenance.outputs:
        stored = label.read("rankings.json")
        return Rankings(stored["words"], Counter(stored["failures"]))
    job.say(
        f"No rankings yet. Set this reference's 'submit_batch', or submit {label.folder / 'requests.jsonl'} as "
        "an OpenAI batch yourself and set its 'path' to the output. The study goes on without it."
    )
    return Rankings()
