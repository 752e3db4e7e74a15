"""Yelp-HAT (Sen et al. 2020): reviews in each of which several people marked the words that show its sentiment."""

import html
import re
from collections import defaultdict
from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.readers.tables import read_rows
from attriflow.data.records import Corpus, Record
from attriflow.data.sources.columns import label_index
from attriflow.errors import AttriflowError
from attriflow.files import sha256_json

_SPAN = re.compile(r"<span( class=\"[^\"]*\")?>(.*?)</span>", re.DOTALL)
_HIGHLIGHT = re.compile(r"</?i\b[^>]*>")  # Left in some answers by a worker's browser extension.


def read(path: Path, settings: Dataset) -> Corpus:
    files = sorted(path.glob("ham_part*.csv")) if path.is_dir() else [path]
    if not files:
        raise AttriflowError(f"{path} holds no ham_part*.csv. Point 'path' at Yelp-HAT's raw_data folder.")
    corpus = Corpus([], settings.labels or [])
    classes = settings.source_classes
    labels: dict[str, int] = {}
    marks: dict[str, list[set[int]]] = defaultdict(list)
    for file in files:
        for row in read_rows(file, ["Input.label", "Input.text", "Answer.html_output"]):
            text = row.text("Input.text").strip()
            labels[text] = classes[label_index(row.cells["Input.label"], corpus.labels, ["0", "1"], row.place)]
            spans = _SPAN.findall(_HIGHLIGHT.sub("", row.text("Answer.html_output")))
            active = ["active" in style for style, content in spans for _ in html.unescape(content).split()]
            if len(active) == len(text.split()):
                marks[text].append({position for position, marked in enumerate(active) if marked})
            else:
                corpus.left_out["annotations that do not match their text"] += 1
    for text, label in labels.items():
        by_everyone = sorted(set.intersection(*marks[text])) if marks[text] else []
        corpus.records.append(Record(sha256_json(text)[:12], label, text, extra={"marked": by_everyone}))
    return corpus
