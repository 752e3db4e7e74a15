"""Real sentences with an inserted word that alone decides the label, so that the rationale is exact."""

from pathlib import Path

from attriflow.data.config import Dataset
from attriflow.data.copies import fold_text
from attriflow.data.records import Corpus, Record
from attriflow.data.sources import vader
from attriflow.data.text.words import text_keys
from attriflow.seeding import derive_rng

# Both classes get a trigger, so neither is decided by absence. They are of middling length, or the
# word-length control would find them.
TRIGGERS = (("oak", "pine", "elm"), ("fox", "wolf", "deer"))

download = vader.download


def read(path: Path, settings: Dataset) -> Corpus:
    corpus = plant(vader.read(path, settings), settings.split_seed)
    classes = settings.source_classes
    for record in corpus.records:
        record.label = classes[record.label]
    return corpus


def plant(corpus: Corpus, seed: int) -> Corpus:
    """A corpus in which each text has a random new label, and one of that label's `TRIGGERS` at a random position."""
    triggers = {word for words in TRIGGERS for word in words}
    planted = []
    for record in corpus.records:
        if triggers.intersection(text_keys(record.text or "")):
            corpus.left_out["already holds a trigger"] += 1
            continue
        rng = derive_rng(seed, "trigger", record.id)
        words = (record.text or "").split()
        label = int(rng.integers(2))
        position = int(rng.integers(len(words) + 1))
        words.insert(position, str(rng.choice(TRIGGERS[label])))
        text = " ".join(words)
        sentence = fold_text(record.text or "")
        planted.append(
            Record(record.id, label, text, group=record.group, extra={"marked": [position]}, documents=(sentence,))
        )
    return Corpus(planted, corpus.labels, corpus.left_out)
