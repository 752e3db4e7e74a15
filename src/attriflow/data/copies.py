"""Finding and merging copies: rows that hold the same input, and so are one example however often the data has them."""

import hashlib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from attriflow.data.config import Dataset
from attriflow.data.readers.images import load_picture
from attriflow.data.records import Record
from attriflow.data.text.words import Span, match_key, word_spans
from attriflow.declarations.task import TaskKind
from attriflow.errors import AttriflowError

Key = tuple[str, ...]
"""A value by which records are compared: it is equal for those that have the same input, response or group."""
_SENTENCE_MARKS = ".,;:!?\"'¡¿«»\u2018\u2019\u201c\u201d。、"


def fold_text(text: str) -> str:
    """The text in the form in which duplicates are found: lower case, NFKC, single spaces, no invisible characters."""
    if not text.isascii():
        for character in set(text):
            if unicodedata.category(character) == "Cf":
                text = text.replace(character, "")
        text = unicodedata.normalize("NFKC", text)
    return " ".join(text.casefold().split())


def input_key(record: Record, settings: Dataset) -> Key:
    """A key that is equal for examples that give the model the same input, even if their responses differ."""
    if record.text is None and not settings.origin.may_repeat_pictures:
        return (record.id,)
    return content_key(record, settings.kind)


def content_key(record: Record, task: TaskKind) -> Key:
    """A key that is equal for examples with the same pixels, or the same texts apart from a response."""
    if record.text is None:
        return (_pixel_hash(record),)
    parts = record.parts
    texts = parts.texts[:-1] if _ends_with_response(record, task) else parts.texts
    return (parts.frame, *parts.roles[: len(texts)], *map(fold_text, texts))


def without_punctuation(key: Key) -> Key:
    """The key's texts without the sentence punctuation around their words. Signs such as `+` and brackets stay.

    Inputs that differ only in such punctuation are not independent. So they form a cluster, and one is left out of the
    test split if another is in the training data. They are not merged as duplicates, since punctuation can change the
    label.
    """
    texts = []
    for text in key:
        words = [word.strip(_SENTENCE_MARKS) for word in text.split()]
        texts.append(" ".join(filter(None, words)) or text)
    return tuple(texts)


def fingerprint(key: Key) -> str:
    """A short hash that stands for a key. The keys themselves would hold a data set's texts several times over."""
    return hashlib.blake2b(repr(key).encode(), digest_size=16).hexdigest()


def response_key(record: Record, settings: Dataset) -> Key:
    """A key that is equal for examples with the same response to explain and the same contrasted response (foil).

    It is empty if the model generates its own responses.
    """
    if settings.response == "generated":
        return ()
    last_turn = record.parts.texts[-1:] if _ends_with_response(record, settings.kind) else ()
    return tuple(map(fold_text, (*last_turn, *record.extra.get("answers", ())[:1], record.extra.get("foil", ""))))


def _ends_with_response(record: Record, task: TaskKind) -> bool:
    return task.has_response and record.parts.roles[-1:] == ("assistant",)


def _pixel_hash(record: Record) -> str:
    try:
        picture = load_picture(record.image() if callable(record.image) else record.image, f"Image {record.id}")
    except AttriflowError:
        return f"damaged {record.id}"  # A damaged picture is refused only if a split draws it.
    return f"{picture.size} {hashlib.sha256(picture.tobytes()).hexdigest()}"


def majority_label(copies: Sequence[Record]) -> int:
    """The label that is most frequent among these duplicates of one example. In a tie, the one that occurs first."""
    return Counter(record.label for record in copies).most_common(1)[0][0]


def merge_copies(kept: Record, copies: Sequence[Record]) -> Record:
    """The example `kept`, with the annotations of its duplicates `copies` merged in. `copies` includes `kept` itself.

    Right answers are pooled, and words' scores are averaged. A marked or ranked word stays if half or more of the
    annotated copies have it. A rationale supports its row's label, so copies with another label add nothing.
    """
    agreeing = [record for record in copies if record.label == kept.label]
    if len(agreeing) == 1 or kept.text is None:
        return kept
    words = word_spans(kept.text)
    aligned = [record for record in agreeing if word_spans(record.text or "") == words]
    extra = dict(kept.extra)
    if "answers" in extra:
        extra["answers"] = list(dict.fromkeys(text for record in (kept, *agreeing) for text in record.extra["answers"]))
    if marks := [record.extra["marked"] for record in aligned if record.extra.get("marked")]:
        extra["marked"] = sorted(word for word, votes in _votes(marks).items() if 2 * votes >= len(marks))
    if spans := [record.extra["marked_spans"] for record in aligned if record.extra.get("marked_spans")]:
        extra["marked_spans"] = _marked_by_half(spans)
    if rankings := [record.extra["ranked"] for record in agreeing if record.extra.get("ranked")]:
        extra["ranked"] = _ranked_by_half(rankings)
    if scores := [record.extra["scores"] for record in aligned if "scores" in record.extra]:
        extra["scores"] = [fmean(word_scores) for word_scores in zip(*scores, strict=True)]
        extra.pop("ranked", None)
    if other_ids := [record.id for record in agreeing if record.id != kept.id]:
        extra["copies"] = other_ids
        extra["aligned_copies"] = [record.id for record in aligned if record.id != kept.id]
    return replace(kept, extra=extra)


def _votes(marks: Sequence[Sequence[int]]) -> Counter[int]:
    """For each position, how many rows mark it."""
    return Counter(position for marked in marks for position in set(marked))


def _marked_by_half(spans_by_row: Sequence[Sequence[Span]]) -> list[Span]:
    """The spans of the characters that half or more of the rows mark."""
    votes = _votes([[offset for start, end in spans for offset in range(start, end)] for spans in spans_by_row])
    marked = {offset for offset, count in votes.items() if 2 * count >= len(spans_by_row)}
    starts = sorted(offset for offset in marked if offset - 1 not in marked)
    ends = sorted(offset + 1 for offset in marked if offset + 1 not in marked)
    return list(zip(starts, ends, strict=True))


def _ranked_by_half(rankings: Sequence[Sequence[str]]) -> list[str]:
    """The words that half or more of the rankings list: the most listed first, and then by their mean rank."""
    ranks: dict[str, list[int]] = defaultdict(list)
    for ranking in rankings:
        for rank, word in enumerate(dict.fromkeys(map(match_key, " ".join(ranking).split()))):
            ranks[word].append(rank)
    listed = [word for word in ranks if 2 * len(ranks[word]) >= len(rankings)]
    return sorted(listed, key=lambda word: (-len(ranks[word]), fmean(ranks[word])))
