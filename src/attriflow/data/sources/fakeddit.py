"""Fakeddit titles (Nakamura et al. 2020), with the two-way label."""

from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.readers.tables import read_rows
from attriflow.data.readers.textfile import find_file
from attriflow.data.records import Corpus, Record
from attriflow.data.sources.columns import label_index

_FILES = {"train": "*train.tsv", "validation": "*validate.tsv", "test": "*test_public.tsv"}


def read(path: Path, settings: Dataset) -> Corpus:
    corpus = Corpus([], settings.labels or [])
    seen_ids = set()
    classes = settings.source_classes
    group_column = settings.columns.group
    required = ["id", "clean_title", "2_way_label", *([group_column] if group_column else [])]
    for split, pattern in _FILES.items():
        for row in read_rows(find_file(path, pattern), required, ["linked_submission_id"]):
            example_id = row.text("id")
            title = row.text("clean_title").strip()
            if not title or example_id in seen_ids:
                corpus.left_out["repeated id" if title else "no title"] += 1
                continue
            seen_ids.add(example_id)
            label = label_index(row.cells["2_way_label"], corpus.labels, ["0", "1"], row.place)
            group = row.text(group_column).strip() if group_column else None
            post = row.text("linked_submission_id").strip() or example_id  # Some titles are comments on another post.
            corpus.records.append(
                Record(example_id, classes[label], title, split=split, group=group, documents=(post,))
            )
    return corpus
