"""Drawing the splits from a corpus, and storing them with `datasets`."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from attriflow.data.config import SPLITS, Dataset
from attriflow.data.readers.images import load_picture
from attriflow.data.records import Corpus, Record
from attriflow.data.text.words import count_words as count_words
from attriflow.errors import AttriflowError
from attriflow.seeding import derive_seed

_SHARES = {"test": 0.2, "validation": 0.15}


Length = Callable[[str], int]


def draw_split(
    corpus: Corpus, settings: Dataset, split: str, length: Length = count_words
) -> tuple[list[Record], dict[str, Any]]:
    """One split and its statistics. Its content does not depend on the other splits' sizes."""
    _require_unique_ids(corpus.records)
    pools = _pools(corpus.records, settings.split_seed)
    pool = [record for record in pools[split] if _fits(record, settings)]
    pool.sort(key=lambda record: derive_seed(settings.split_seed, "order", record.id))
    left_out = corpus.left_out + Counter({"outside min_words and max_words": len(pools[split]) - len(pool)})
    if split == "test" and settings.scored_classes:
        scored = [record for record in pool if corpus.labels[record.label] in settings.scored_classes]
        left_out += Counter({"outside scored_classes": len(pool) - len(scored)})
        pool = scored
    name, facts = settings.path or settings.id or settings.source, dict(corpus.facts)
    if split == "test" and settings.length_buckets:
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
        raise AttriflowError(
            f"The {split} split of {name} is empty. Add examples to it, or widen 'min_words' and 'max_words'."
        )
    trained_on = {_text_key(record) for record in pools["train"] if record.text} if split != "train" else set()
    return chosen, {
        "examples": len(chosen),
        "available": len(pool),
        "by_label": Counter(corpus.labels[record.label] for record in chosen),
        "left_out": left_out,
        "also_in_train": [record.id for record in chosen if record.text and _text_key(record) in trained_on],
        "labels": corpus.labels,
        **facts,
        "drawable": len(drawn),
    }


def _text_key(record: Record) -> str:
    return " ".join((record.text or "").casefold().split())


def _fits(record: Record, settings: Dataset) -> bool:
    return record.text is None or settings.min_words <= count_words(record.text) <= (settings.max_words or 2**31)


def _require_unique_ids(records: list[Record]) -> None:
    for name, count in Counter(record.id for record in records).most_common(1):
        if count > 1:
            raise AttriflowError(f"The id '{name}' occurs {count} times in the data. Give each row its own id.")


def _pools(records: list[Record], seed: int) -> dict[str, list[Record]]:
    """The source's own splits. Those that it lacks are cut from its training data, whole groups at a time."""
    pools: dict[str, list[Record]] = {split: [] for split in SPLITS}
    for record in records:
        pools[record.split or "train"].append(record)
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in pools["train"]:
        groups[record.group or _text_key(record) or record.id].append(record)
    waiting = sorted(groups, key=lambda group: derive_seed(seed, "group", group))
    total = len(pools["train"])
    for split, share in _SHARES.items():
        if not pools[split]:
            while len(waiting) > 1 and len(pools[split]) < share * total:
                pools[split] += groups[waiting.pop()]
    pools["train"] = [record for group in waiting for record in groups[group]]
    return pools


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
