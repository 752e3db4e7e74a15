"""Drawing the splits from a corpus, and storing them with `datasets`."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from attriflow.data.clusters import are_large, cluster_numbers, find_links, spread_over
from attriflow.data.config import SPLITS, Dataset
from attriflow.data.copies import Key, input_key, majority_label, merge_copies, response_key, without_punctuation
from attriflow.data.readers.images import load_picture
from attriflow.data.records import Corpus, Record
from attriflow.data.text.words import count_words as count_words
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.seeding import derive_seed

_SHARES = {"test": 0.2, "validation": 0.15}
_SEEN_BEFORE = {"validation": ("train",), "test": ("train", "validation")}
"""For each split, those whose inputs it must not repeat: a model is trained on them, or a method calibrated."""
_PICTURES_COMPARED = 5000
"""Comparing pictures takes decoding them. So of a larger split, only as many are compared as the draw may reach."""

Length = Callable[[str], int]


def draw_split(
    corpus: Corpus, settings: Dataset, split: str, length: Length = count_words, splits_used: Collection[str] = SPLITS
) -> tuple[list[Record], dict[str, Any]]:
    """One split and its statistics. Its content does not depend on the other splits' sizes.

    `splits_used` are those that the study draws. Two statistics are not for `split.json`: `drawable`, the most examples
    that the split could have, and `clusters`, the cluster number of each test example.
    """
    _require_unique_ids(corpus.records)
    pools = _pools(corpus.records, settings, splits_used)
    spare = _spare_records(corpus.records, pools, splits_used) if split == "test" else []
    # Spare records come last, so that adding a model that trains changes the explained ones as little as possible.
    pool = [*_in_drawing_order(pools[split], settings), *_in_drawing_order(spare, settings)]
    left_out = corpus.left_out + Counter({"outside min_words and max_words": len(pools[split] + spare) - len(pool)})
    inputs: dict[str, Key] = {}
    if split != "train":
        seen = [record for name in _SEEN_BEFORE[split] if name in splits_used for record in pools[name]]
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
    name, facts = settings.path or settings.id or settings.source, dict(corpus.facts)
    links = find_links(pool, inputs, settings.explained_fields) if split == "test" and pool else {}
    # The share that was cut for testing holds whole groups, and so only a few of those that the spare records add.
    if links and (are_large(clusters := cluster_numbers(list(links), links)) or spare):
        pool = spread_over(clusters, pool)
    if split == "test" and settings.length_buckets and pool:
        buckets = _by_length(pool, settings.length_buckets.edges, length)
        left_out += Counter({"outside length_buckets": len(pool) - sum(map(len, buckets.values()))})
        facts["available_by_length"] = {bucket: len(records) for bucket, records in buckets.items()}
        drawn = _from_buckets(buckets, bool(settings.balanced), name)
        if len(drawn) < (settings.test or len(pool)):
            left_out += Counter({"to keep the buckets equal": sum(map(len, buckets.values())) - len(drawn)})
    else:
        drawn = _in_turn(_by_label(pool)) if settings.balanced else pool
    chosen = drawn[: getattr(settings, split)]
    if not chosen:
        reasons = "; ".join(f"{count} {reason}" for reason, count in left_out.items())
        raise AttriflowError(
            f"The {split} split of {name} is empty{f' (left out: {reasons})' if reasons else ''}. "
            "Add examples of its own to it, or widen 'min_words' and 'max_words'."
        )
    return chosen, {
        "examples": len(chosen),
        "available": len(pool),
        "by_label": Counter(corpus.labels[record.label] for record in chosen),
        "left_out": left_out,
        # Such examples are left out now. Without the key, stored splits would get new digests, and models retrain.
        "also_in_train": [],
        "labels": corpus.labels,
        **facts,
        "drawable": len(drawn),
        "clusters": cluster_numbers([record.id for record in chosen], links) if links else {},
    }


def _in_drawing_order(records: list[Record], settings: Dataset) -> list[Record]:
    fitting = (record for record in records if _fits(record, settings))
    return sorted(fitting, key=lambda record: derive_seed(settings.split_seed, "order", record.id))


def _new_and_distinct(
    pool: list[Record], seen: list[Record], corpus: Corpus, settings: Dataset, split: str
) -> tuple[list[Record], dict[str, Key], Counter[str]]:
    """The pool less its copies and the inputs in `seen`, the `input_key` of each id, and what was left out."""
    where_seen = {
        without_punctuation(input_key(record, settings)): record.split or "train" for record in reversed(seen)
    }
    wanted = getattr(settings, split)
    draws_in_order = not (settings.balanced or settings.columns.group)
    enough = max(wanted, _PICTURES_COMPARED) if wanted and settings.inputs == "image" and draws_in_order else None
    inputs: dict[str, Key] = {record.id: (record.id,) for record in pool}
    copies: dict[tuple[Key, Key], list[Record]] = defaultdict(list)
    new_inputs: set[Key] = set()
    for record in pool:
        if enough is None or len(new_inputs) < enough:
            inputs[record.id] = input_key(record, settings)
        if without_punctuation(inputs[record.id]) not in where_seen:
            new_inputs.add(inputs[record.id])
        copies[inputs[record.id], response_key(record, settings)].append(record)

    left_out = Counter({"that are copies of another example": len(pool) - len(copies)})
    row_numbers = {record.id: number for number, record in enumerate(corpus.records)}
    kept: dict[str, Record] = {}
    disputed = []
    for (key, _), records in copies.items():
        if other_split := where_seen.get(without_punctuation(key)):
            left_out[f"that also occur in the {'training' if other_split == 'train' else 'validation'} data"] += 1
            continue
        as_listed = sorted(records, key=lambda record: row_numbers[record.id])
        label = majority_label(as_listed)
        first = next(record for record in records if record.label == label)
        # Only test examples have rationales, and a change to a validation example would retrain its models.
        kept[first.id] = merge_copies(first, as_listed) if split == "test" else first
        disputed += [first.id] if any(record.label != label for record in records) else []
    if disputed:
        message = (
            f"{len(disputed)} {split} examples, such as id '{disputed[0]}', have copies with different labels. "
            "Each takes the label that most of its copies have, or in a tie the first."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return [kept[record.id] for record in pool if record.id in kept], inputs, left_out


def _outside_trained_groups(pool: list[Record], train: list[Record]) -> list[Record]:
    """A source's own splits may divide a group. If they divide most, they are meant to, as a split by date is."""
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
    """Simpler than `input_key`, and fixed: another key would move rows between splits, and retrain stored models."""
    return " ".join((record.text or "").casefold().split())


def _fits(record: Record, settings: Dataset) -> bool:
    return record.text is None or settings.min_words <= count_words(record.text) <= (settings.max_words or 2**31)


def _require_unique_ids(records: list[Record]) -> None:
    for name, count in Counter(record.id for record in records).most_common(1):
        if count > 1:
            raise AttriflowError(f"The id '{name}' occurs {count} times in the data. Give each row its own id.")


def _pools(records: list[Record], settings: Dataset, splits_used: Collection[str]) -> dict[str, list[Record]]:
    """The source's own splits. Those that it lacks are cut from its training data, whole groups at a time."""
    pools: dict[str, list[Record]] = {split: [] for split in SPLITS}
    # Pictures and inputs with structure are not cut where the study only tests. Stored studies have drawn them so.
    unassigned = "test" if list(splits_used) == ["test"] and not settings.is_one_text else "train"
    for record in records:
        pools[record.split or unassigned].append(record)
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in pools["train"]:
        groups[record.group or _text_key(record) or record.id].append(record)
    waiting = sorted(groups, key=lambda group: derive_seed(settings.split_seed, "group", group))
    total = len(pools["train"])
    for split, share in _SHARES.items():
        if not pools[split]:
            while len(waiting) > 1 and len(pools[split]) < share * total:
                pools[split] += groups[waiting.pop()]
    pools["train"] = [record for group in waiting for record in groups[group]]
    return pools


def _spare_records(records: list[Record], pools: dict[str, list[Record]], splits_used: Collection[str]) -> list[Record]:
    """The records of the splits that the study does not use, unless the source has set them apart from its test."""
    has_own_test = any(record.split == "test" for record in records)
    unused = (record for split in SPLITS if split not in splits_used for record in pools[split])
    return [record for record in unused if not (has_own_test and record.split)]


def _by_label(pool: list[Record]) -> list[list[Record]]:
    by_label: dict[int, list[Record]] = defaultdict(list)
    for record in pool:
        by_label[record.label].append(record)
    return [by_label[label] for label in sorted(by_label)]


def _in_turn(groups: Iterable[list[Record]]) -> list[Record]:
    """One record of each group after another, until the smallest group is used up."""
    return [record for one_of_each in zip(*groups, strict=False) for record in one_of_each]


def _by_length(pool: list[Record], edges: list[int], length: Length) -> dict[str, list[Record]]:
    lengths = [length(record.text or "") for record in pool]
    return {
        f"{low} to {high - 1}": [record for record, size in zip(pool, lengths, strict=True) if low <= size < high]
        for low, high in pairwise(edges)
    }


def _from_buckets(buckets: dict[str, list[Record]], balanced: bool, name: str) -> list[Record]:
    labels = {record.label for records in buckets.values() for record in records}
    groups: list[list[Record]] = []
    for bucket, records in buckets.items():
        own = _by_label(records) if balanced else [records]
        if not records or (balanced and len(own) < len(labels)):
            raise AttriflowError(
                f"The test split of {name} lacks texts of length {bucket} for a class that it scores. "
                "Change 'length_buckets', or add such texts."
            )
        groups += own
    return _in_turn(groups)


def save_split(records: list[Record], folder: Path) -> None:
    import datasets

    columns: dict[str, list[Any]] = {
        "id": [record.id for record in records],
        "label": [record.label for record in records],
        "extra": [json.dumps(record.extra, sort_keys=True) for record in records],
    }
    if records[0].text is None:
        columns["image"] = [_image_bytes(record) for record in records]
    else:
        columns["text"] = [record.text for record in records]
    datasets.Dataset.from_dict(columns).save_to_disk(str(folder))


def _image_bytes(record: Record) -> bytes:
    source = record.image() if callable(record.image) else record.image
    load_picture(source, f"Image {record.id}")  # A damaged picture should stop this job, not a later and longer one.
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def load_split(folder: Path, start: int = 0, stop: int | None = None) -> list[Record]:
    """Arrow reads it by itself, which spares a process the seconds that importing `datasets` takes."""
    import pyarrow as pa

    files = sorted(folder.glob("data-*.arrow"))
    stored = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(file))).read_all() for file in files)
    columns = stored[start : min(stop or len(stored), len(stored))].to_pydict()
    kind = "text" if "text" in columns else "image"
    return [
        Record(name, label, extra=json.loads(extra), **{kind: content})
        for name, label, extra, content in zip(*(columns[key] for key in ("id", "label", "extra", kind)), strict=True)
    ]
