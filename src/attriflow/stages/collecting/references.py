"""The table `references.csv`. A reference says which words matter, as human highlights or a GPT model's rankings do.

The table counts what each reference holds, says how far two references agree, and counts the examples whose relevant
words are lost when a long input is truncated. No method can find words that the model did not read.
"""

from collections.abc import Iterator
from itertools import combinations

from attriflow.analysis.references import agreement_between
from attriflow.cache.finished import FinishedJobs
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import TEXT
from attriflow.data.text.words import is_unspaced, text_keys
from attriflow.methods.explanation import Explanation
from attriflow.metrics.registry import Evaluation
from attriflow.stages.collecting.design import read_clusters
from attriflow.stages.common import result_files

REFERENCE_COLUMNS = ["dataset", "reference", "against", "quantity", "value", "ci_low", "ci_high", "n_examples", "model"]


def reference_rows(finished: FinishedJobs, evaluation: Evaluation) -> Iterator[tuple[object, ...]]:
    """The rows of `references.csv`, each a tuple of values in the order of `REFERENCE_COLUMNS`."""
    for test in finished.select("prepare", split="test"):
        dataset = test.provenance.dataset
        references = {}
        for job in finished.select("rationales", dataset=dataset):
            name = job.provenance.reference
            references[name] = result_files.read_rationales(job.folder)
            counts = {"rationales": len(references[name]), **job.read("reference.json")["counts"]}
            for quantity, count in counts.items():
                yield dataset, name, None, quantity, count, None, None, None, None
            for model, count in _count_cut_evidence(finished, dataset, references[name]):
                yield dataset, name, None, "evidence_cut", count, None, None, None, model
        if len(references) < 2:
            continue
        texts = {record.id: record.text or "" for record in test.examples()}
        clusters = read_clusters(test)
        for first, second in combinations(references, 2):
            agreement = agreement_between(
                references[first], references[second], texts, evaluation.drop_stop_words, evaluation.rbo_p, clusters
            )
            for quantity, value in agreement.items():
                yield dataset, first, second, quantity, value.mean, value.low, value.high, value.n_examples, None


def _count_cut_evidence(
    finished: FinishedJobs, dataset: str, rationales: dict[str, Rationale]
) -> Iterator[tuple[str, int]]:
    """Yield (model, number of examples whose rationale is partly lost when the input is truncated for that model).

    A model that loses none is left out.
    """
    (test,) = finished.select("prepare", dataset=dataset, split="test")
    # Where an input is cut depends on the tokenizer, and not on the seed.
    job_by_model = {job.provenance.model: job for job in finished.select("predict", dataset=dataset)}
    for model, job in job_by_model.items():
        cut_outlines = {}
        for example_id, rows in result_files.read_attributions(job.folder, result_files.OUTLINES):
            _, _, outline = rows[0]
            if "truncated" in outline.details and example_id in rationales:
                cut_outlines[example_id] = outline
        if not cut_outlines:
            continue
        records = [record for record in test.examples() if record.id in cut_outlines]
        if count := sum(loses_evidence(rationales[record.id], cut_outlines[record.id], record) for record in records):
            yield model, count


def loses_evidence(rationale: Rationale, outline: Explanation, record: Record) -> bool:
    """Whether some of an example's rationale lies only in text that was truncated before the model read it.

    `outline` is an explanation of the example `record`. Its scores are ignored; its spans show how far the model read.
    """
    last_spans = dict(zip(outline.fields or [TEXT] * len(outline.scores), outline.spans or [], strict=True))
    starts = record.starts()
    window = outline.details.get("window")
    read_texts, lost_spans = [], []
    for field, text in zip(record.parts.names, record.parts.texts, strict=True):
        if field not in outline.details.get("fixed", {}):
            end = last_spans[field][1] if field in last_spans else 0
            start = window["start"] if window and window["field"] == field else 0
            read_texts.append(text[start:end])
            lost_spans += [(starts[field], starts[field] + start), (starts[field] + end, starts[field] + len(text))]
    whole_text = record.text or ""
    evidence_spans = [
        *(rationale.marked or ()),
        *((start, end) for start, end, grade in rationale.graded or () if grade),
    ]
    if any(
        whole_text[max(start, first) : min(end, last)].strip()
        for start, end in evidence_spans
        for first, last in lost_spans
    ):
        return True
    read_text, lost_text = " ".join(read_texts), " ".join(whole_text[first:last] for first, last in lost_spans)
    return any(
        _contains_word(lost_text, word) and not _contains_word(read_text, word) for word in rationale.ranked or ()
    )


def _contains_word(text: str, word: str) -> bool:
    return word in text if is_unspaced(word) else word in text_keys(text)
