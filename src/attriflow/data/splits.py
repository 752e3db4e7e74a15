"""Drawing the training, validation and test examples from a corpus."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import pairwise
from typing import Any

from attriflow.data.clusters import are_clusters_large, cluster_numbers, find_links, spread_over_clusters
from attriflow.data.config import SPLITS, Dataset
from attriflow.data.copies import (
    Key,
    fingerprint,
    input_key,
    majority_label,
    merge_copies,
    response_key,
    without_punctuation,
)
from attriflow.data.records import Corpus, Record, require_unique_ids
from attriflow.data.text.words import count_words as count_words
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.seeding import derive_seed

_SHARES = {"test": 0.2, "validation": 0.15}
"""The share of the training data that is cut off for each split that the source does not have."""
_SEEN_BEFORE = {"validation": ("train",), "test": ("train", "validation")}
"""For each split, the splits whose inputs it must not repeat, since a model is trained or a method calibrated on
them."""
_PICTURES_COMPARED = 5000
"""How many distinct pictures of a split are checked for duplicates, or the split's size if that is larger.

Comparing pictures means decoding them, so those that come too late in the drawing order to be drawn are skipped.
"""

Length = Callable[[str], int]
"""A function that gives a text's length, in words or in tokens."""


def draw_split(
    corpus: Corpus, settings: Dataset, split: str, length: Length = count_words, splits_used: Collection[str] = SPLITS
) -> tuple[list[Record], dict[str, Any]]:
    """Draw the examples of one split, and return them with a dict of statistics about the split.

    The examples do not depend on the other splits' sizes. `splits_used` are the splits that the study draws. The
    statistics are what `split.json` holds, and two more: `drawable`, the most examples that the split could have, and
    `clusters`, a number for each test example that it shares with the examples that it is not independent of.
    """
    require_unique_ids(corpus.records)
    pools = _split_pools(corpus.records, settings, splits_used)
    spare = _spare_records(corpus.records, pools, splits_used) if split == "test" else []
    # Spare records come last, so that adding a model that trains changes the explained ones as little as possible.
    pool = [*_in_drawing_order(pools[split], settings), *_in_drawing_order(spare, settings)]
    left_out = corpus.left_out + Counter({"outside min_words and max_words": len(pools[split] + spare) - len(pool)})
    inputs: dict[str, str] = {}
    if split != "train":
        seen = [record for earlier in _SEEN_BEFORE[split] if earlier in splits_used for record in pools[earlier]]
        pool, inputs, repeated = _new_and_distinct(pool, seen, corpus, settings, split)
        left_out += repeated
    if split == "test" and "train" in splits_used:
        untrained = _outside_trained_groups(pool, pools["train"])
        left_out += Counter({"whose group also occurs in the training data": len(pool) - len(untrained)})
        pool = untrained
    if split == "test" and settings.scored_classes:
        scored = [record for record in pool if corpus.labels[record.label] in settings.scored_classes]
        left_out += Counter({"outside scored_classes": len(pool) - len(scored)})
        pool = scored
    data_name = settings.path or settings.id or settings.source
    facts = dict(corpus.facts)
    links = find_links(pool, inputs, settings.explained_fields) if split == "test" and pool else {}
    if links:
        clusters = cluster_numbers(list(links), links)
        # The share that was cut for testing holds whole groups, so a draw from the front would miss the spare groups.
        if are_clusters_large(clusters) or spare:
            pool = spread_over_clusters(clusters, pool)
    if split == "test" and settings.length_buckets and pool:
        buckets = _group_by_length(pool, settings.length_buckets.edges, length)
        left_out += Counter({"outside length_buckets": len(pool) - sum(map(len, buckets.values()))})
        facts["available_by_length"] = {bucket: len(records) for bucket, records in buckets.items()}
        drawn = _draw_from_buckets(buckets, bool(settings.balanced), data_name)
        if len(drawn) < (settings.test or len(pool)):
            left_out += Counter({"to keep the buckets equal": sum(map(len, buckets.values())) - len(drawn)})
    else:
        drawn = _interleave(_group_by_label(pool)) if settings.balanced else pool
    chosen = drawn[: getattr(settings, split)]
    if not chosen:
        reasons = "; ".join(f"{count} {reason}" for reason, count in left_out.items())
        raise AttriflowError(
            f"The {split} split of {data_name} is empty{f' (left out: {reasons})' if reasons else ''}. "
            "Add examples of its own to it, or widen 'min_words' and 'max_words'."
        )
    return chosen, {
        "examples": len(chosen),
        "available": len(pool),
        "by_label": Counter(corpus.labels[record.label] for record in chosen),
        "left_out": left_out,
        # Always empty, since such examples are left out. Dropping the key would change splits and retrain models.
        "also_in_train": [],
        "labels": corpus.labels,
        **facts,
        "drawable": len(drawn),
        "clusters": cluster_numbers([record.id for record in chosen], links) if links else {},
    }


def _in_drawing_order(records: list[Record], settings: Dataset) -> list[Record]:
    """The records within `min_words` and `max_words`, in a random order that `split_seed` and their ids fix."""
    fitting = (record for record in records if _is_within_word_limits(record, settings))
    return sorted(fitting, key=lambda record: derive_seed(settings.split_seed, "order", record.id))


def _new_and_distinct(
    pool: list[Record], seen: list[Record], corpus: Corpus, settings: Dataset, split: str
) -> tuple[list[Record], dict[str, str], Counter[str]]:
    """Merge the duplicates in `pool`, and leave out the examples whose input also occurs in `seen`, the earlier splits.

    Returns the remaining examples, a hash of each id's input without its punctuation, and how many examples were left
    out for each reason.
    """
    where_seen = {
        fingerprint(without_punctuation(input_key(record, settings))): record.split or "train"
        for record in reversed(seen)
    }
    split_size = getattr(settings, split)
    draws_in_order = not (settings.balanced or settings.columns.group)
    most_compared = (
        max(split_size, _PICTURES_COMPARED) if split_size and settings.inputs == "image" and draws_in_order else None
    )
    inputs: dict[str, str] = {}
    copies: dict[str, list[Record]] = defaultdict(list)
    new_pictures: set[Key] = set()
    for record in pool:
        is_compared = most_compared is None or len(new_pictures) < most_compared
        key = input_key(record, settings) if is_compared else (record.id,)
        inputs[record.id] = fingerprint(without_punctuation(key))
        if most_compared and inputs[record.id] not in where_seen:
            new_pictures.add(key)
        copies[fingerprint((fingerprint(key), *response_key(record, settings)))].append(record)

    left_out = Counter({"that are copies of another example": len(pool) - len(copies)})
    row_numbers = {record.id: number for number, record in enumerate(corpus.records)}
    kept: dict[str, Record] = {}
    disputed = []
    for records in copies.values():
        if other_split := where_seen.get(inputs[records[0].id]):
            left_out[f"that also occur in the {'training' if other_split == 'train' else 'validation'} data"] += 1
            continue
        in_file_order = sorted(records, key=lambda record: row_numbers[record.id])
        label = majority_label(in_file_order)
        first = next(record for record in records if record.label == label)
        # Only test examples have rationales, and a change to a validation example would retrain its models.
        kept[first.id] = merge_copies(first, in_file_order) if split == "test" else first
        if any(record.label != label for record in records):
            disputed.append(first.id)
    if disputed:
        message = (
            f"{len(disputed)} {split} examples, such as id '{disputed[0]}', have copies with different labels. "
            "Each takes the label that most of its copies have, or in a tie the first."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return [kept[record.id] for record in pool if record.id in kept], inputs, left_out


def _outside_trained_groups(pool: list[Record], train: list[Record]) -> list[Record]:
    """The test examples in `pool` whose group, such as their author, does not occur in the training data.

    A data set's own splits may put a group into both. If they do so for most test groups, that is taken to be intended,
    as in a split by date. All examples then stay, with a warning.
    """
    groups = {record.group for record in pool if record.group}
    divided = groups & {record.group for record in train}
    if 2 * len(divided) <= len(groups):
        return [record for record in pool if record.group not in divided]
    message = (
        f"The data's own splits put {len(divided)} of the {len(groups)} test groups into the training data too, "
        "so the study tests on groups that the models know. To test on new groups, remove the data's own splits."
    )
    warnings.warn(message, AttriflowWarning, stacklevel=2)
    return pool


def _text_key(record: Record) -> str:
    """The text in lower case with single spaces. Examples without a group stay in one split if this key is equal.

    This is simpler than `input_key`, and must not change: another key would move rows between splits, and so retrain
    stored models.
    """
    return " ".join((record.text or "").casefold().split())


def _is_within_word_limits(record: Record, settings: Dataset) -> bool:
    return record.text is None or settings.min_words <= count_words(record.text) <= (settings.max_words or 2**31)


def _split_pools(records: list[Record], settings: Dataset, splits_used: Collection[str]) -> dict[str, list[Record]]:
    """For each split, all the examples that it may be drawn from.

    These are the data set's own splits. A split that the data set lacks is cut from its training data, so that examples
    of one group, such as an author, stay together.
    """
    pools: dict[str, list[Record]] = {split: [] for split in SPLITS}
    # If a study only tests, all its pictures or structured inputs are test data. Stored studies were drawn this way.
    default_split = "test" if list(splits_used) == ["test"] and not settings.is_one_text else "train"
    for record in records:
        pools[record.split or default_split].append(record)
    # A group is known by its random place in the order, since its name may be a whole text.
    groups: dict[int, list[Record]] = defaultdict(list)
    for record in pools["train"]:
        groups[derive_seed(settings.split_seed, "group", record.group or _text_key(record) or record.id)].append(record)
    training_groups = sorted(groups)
    total = len(pools["train"])
    for split, share in _SHARES.items():
        if not pools[split]:
            while len(training_groups) > 1 and len(pools[split]) < share * total:
                pools[split] += groups[training_groups.pop()]
    pools["train"] = [record for group in training_groups for record in groups[group]]
    return pools


def _spare_records(records: list[Record], pools: dict[str, list[Record]], splits_used: Collection[str]) -> list[Record]:
    """The examples of the splits that the study does not use, which the test split may draw from too.

    If the data set has a test split of its own, the examples that it assigns to its other splits are not among them.
    """
    has_own_test = any(record.split == "test" for record in records)
    unused = (record for split in SPLITS if split not in splits_used for record in pools[split])
    return [record for record in unused if not (has_own_test and record.split)]


def _group_by_label(pool: list[Record]) -> list[list[Record]]:
    by_label: dict[int, list[Record]] = defaultdict(list)
    for record in pool:
        by_label[record.label].append(record)
    return [by_label[label] for label in sorted(by_label)]


def _interleave(groups: Iterable[list[Record]]) -> list[Record]:
    """One record from each group in turn, until the smallest group is used up."""
    return [record for turn in zip(*groups, strict=False) for record in turn]


def _group_by_length(pool: list[Record], edges: list[int], length: Length) -> dict[str, list[Record]]:
    lengths = [length(record.text or "") for record in pool]
    return {
        f"{low} to {high - 1}": [record for record, size in zip(pool, lengths, strict=True) if low <= size < high]
        for low, high in pairwise(edges)
    }


def _draw_from_buckets(buckets: dict[str, list[Record]], balanced: bool, data_name: str) -> list[Record]:
    """Equally many records from each range of lengths, interleaved, and from each class within it if `balanced`."""
    labels = {record.label for records in buckets.values() for record in records}
    groups: list[list[Record]] = []
    for bucket, records in buckets.items():
        bucket_groups = _group_by_label(records) if balanced else [records]
        if not records or (balanced and len(bucket_groups) < len(labels)):
            raise AttriflowError(
                f"The test split of {data_name} lacks texts of length {bucket} for a class that it scores. "
                "Change 'length_buckets', or add such texts."
            )
        groups += bucket_groups
    return _interleave(groups)
