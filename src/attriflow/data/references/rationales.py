"""Rationales, which say for one example which words matter. They are made here from ranked words, a sentiment lexicon,
a data set's own annotations, or naive Bayes."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from attriflow.data.records import Record
from attriflow.data.text.words import Span, is_unspaced, match_key, text_keys, word_spans

T = TypeVar("T")
_NAIVE_BAYES_SMOOTHING = 20


@dataclass
class Rationale:
    """Which words of one example matter, according to annotators, a lexicon or another source outside the model.

    Which attributes are set depends on that source.
    """

    ranked: list[str] | None = None
    """The words that matter, best first, in lower case and without punctuation at their ends (see `match_key`)."""
    marked: list[Span] | None = None
    """The stretches of the text that are marked as important, as (start, end) character offsets."""
    weights: dict[str, list[float]] | None = None
    """For each word of the text, under its `match_key`, how strongly it speaks for each class."""
    graded: list[tuple[int, int, float]] | None = None
    """Stretches of the text with their scores, as (start, end, score). All other characters score 0."""
    fields: list[str] | None = None
    """The names of the input's texts that were annotated, such as `premise`, or None if all were."""


@dataclass
class ReferenceSet:
    """The rationales from one origin, such as a file of annotations, by example id.

    `counts` says how often something did not fit, under keys such as `missing_examples` and `invented_words`.
    """

    rationales: dict[str, Rationale] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)


def by_record_id(entries: dict[str, T], records: Sequence[Record]) -> dict[str, T]:
    """`entries` with its keys spelled as the examples' ids are, where a file has `1.0` for the id `1` or the reverse.

    A data frame writes a column of ids as 1.0, 2.0 and so on if the column has a gap. Unknown ids are kept.
    """

    def plain(name: str) -> str:
        return re.sub(r"^(-?\d+)\.0+$", r"\1", name)

    record_ids = {record.id for record in records}
    by_plain_id = {plain(record.id): record.id for record in records}
    respelled = {by_plain_id.get(plain(name), name): entry for name, entry in entries.items() if name not in record_ids}
    return respelled | {name: entry for name, entry in entries.items() if name in record_ids}


def align(rankings: dict[str, list[str]], records: Sequence[Record]) -> ReferenceSet:
    """Rationales from lists of ranked words. Words that the text lacks, and repeated words, are dropped and counted."""
    counts = Counter(dict.fromkeys(("missing_examples", "invented_words", "duplicate_words", "empty_rationales"), 0))
    rankings = by_record_id(rankings, records)
    counts["unused_ids"] = len(rankings.keys() - {record.id for record in records})
    aligned = ReferenceSet(counts=counts)
    for record in records:
        if record.id not in rankings:
            counts["missing_examples"] += 1
            continue
        text = record.text or ""
        present = set(text_keys(text))
        kept = []
        for key in text_keys(" ".join(rankings[record.id])):
            if key not in present and not (is_unspaced(key) and key in text):
                counts["invented_words"] += 1
            elif key in kept:
                counts["duplicate_words"] += 1
            else:
                kept.append(key)
        counts["empty_rationales"] += not kept
        aligned.rationales[record.id] = Rationale(ranked=kept)
    return aligned


def from_lexicon(lexicon: dict[str, float], records: Sequence[Record]) -> ReferenceSet:
    """Rationales from a sentiment lexicon: each text's words whose rating has its label's sign, strongest first.

    Label 0 is the negative class. This is only a proxy, since it ignores context.
    """
    rankings = {}
    for record in records:
        sign = 1 if record.label else -1
        strength = {key: sign * lexicon.get(key, 0) for key in text_keys(record.text or "")}
        rankings[record.id] = sorted((key for key in strength if strength[key] > 0), key=lambda key: -strength[key])
    return align(rankings, records)


def from_marks(records: Sequence[Record]) -> ReferenceSet:
    """Rationales from the data set's own annotations: `marked_spans`, or else `marked`, in each example's `extra`."""
    reference_set = ReferenceSet()
    for record in records:
        spans = word_spans(record.text or "")
        marked_spans = record.extra.get("marked_spans") or [spans[position] for position in record.extra["marked"]]
        reference_set.rationales[record.id] = Rationale(marked=marked_spans)
        reference_set.counts["empty_rationales"] += not marked_spans
    return reference_set


def from_naive_bayes(train: Sequence[Record], records: Sequence[Record], classes: int) -> ReferenceSet:
    """Rationales that weigh each word for each class by the training texts: the smoothed log ratio of the word's
    occurrences in that class to its occurrences in the others."""
    occurrences = Counter((key, record.label) for record in train for key in text_keys(record.text or ""))

    def evidence(word: str) -> list[float]:
        counts = [occurrences[word, label] for label in range(classes)]
        return [math.log((n + _NAIVE_BAYES_SMOOTHING) / (sum(counts) - n + _NAIVE_BAYES_SMOOTHING)) for n in counts]

    return ReferenceSet(
        {
            record.id: Rationale(weights={key: evidence(key) for key in map(match_key, (record.text or "").split())})
            for record in records
        }
    )
