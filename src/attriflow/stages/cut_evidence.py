"""Counting the examples whose evidence lies in the part of the input that did not fit the model."""

from collections.abc import Iterator

from attriflow.cache.finished import FinishedJobs
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import TEXT
from attriflow.data.text.words import is_unspaced, text_keys
from attriflow.methods.explanation import Explanation
from attriflow.stages import result_files


def cut_evidence(finished: FinishedJobs, dataset: str, rationales: dict[str, Rationale]) -> Iterator[tuple[str, int]]:
    """Each model for which a cut takes evidence from some examples, and from how many."""
    (test,) = finished.select("prepare", dataset=dataset, split="test")
    # Where an input is cut depends on the tokenizer, and not on the seed.
    for model, job in {job.provenance.model: job for job in finished.select("predict", dataset=dataset)}.items():
        outlines = (
            (name, rows[0][2]) for name, rows in result_files.read_attributions(job.folder, result_files.OUTLINES)
        )
        cut = {name: outline for name, outline in outlines if "truncated" in outline.details and name in rationales}
        records = [record for record in test.examples() if record.id in cut] if cut else []
        if count := sum(loses_evidence(rationales[record.id], cut[record.id], record) for record in records):
            yield model, count


def loses_evidence(rationale: Rationale, outline: Explanation, record: Record) -> bool:
    """Whether some of the rationale lies only outside the units that the model reads."""
    ends = dict(zip(outline.fields or [TEXT] * len(outline.scores), outline.spans or [], strict=True))
    starts, window, read, lost = record.starts(), outline.details.get("window"), [], []
    for field, text in zip(record.parts.names, record.parts.texts, strict=True):
        if field not in outline.details.get("fixed", {}):
            end = ends[field][1] if field in ends else 0
            start = window["start"] if window and window["field"] == field else 0
            read.append(text[start:end])
            lost += [(starts[field], starts[field] + start), (starts[field] + end, starts[field] + len(text))]
    whole = record.text or ""
    spans = [*(rationale.marked or ()), *((start, end) for start, end, grade in rationale.graded or () if grade)]
    if any(whole[max(start, first) : min(end, last)].strip() for start, end in spans for first, last in lost):
        return True
    kept, gone = " ".join(read), " ".join(whole[first:last] for first, last in lost)
    return any(_holds(gone, word) and not _holds(kept, word) for word in rationale.ranked or ())


def _holds(text: str, word: str) -> bool:
    return word in text if is_unspaced(word) else word in text_keys(text)
