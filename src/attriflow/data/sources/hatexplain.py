"""HateXplain (Mathew et al. 2021): hate speech against normal posts, with crowd-marked rationales."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from attriflow.data.config import Dataset
from attriflow.data.readers.textfile import find_file, read_json_file
from attriflow.data.records import Corpus, Record
from attriflow.data.sources.columns import split_name
from attriflow.errors import AttriflowError

_FILES = ("dataset.json", "post_id_divisions.json")
_VALIDATION_POSTS = 1922
_SMALL_TRAINING_POSTS = 1600


def read(path: Path, settings: Dataset) -> Corpus:
    posts, divisions = (read_json_file(find_file(path, name, f"Data/{name}")) for name in _FILES)
    normal, hate = settings.source_classes
    offensive = {"drop": None, "normal": normal, "hate": hate}[settings.offensive]
    classes = {"normal": normal, "hatespeech": hate, "offensive": offensive}
    corpus = Corpus([], settings.labels or [])
    post_id = None
    try:
        for split, post_ids in (_small_splits(divisions) if settings.subset else divisions).items():
            for post_id in post_ids:
                post = posts[post_id]
                ((majority, votes),) = Counter(vote["label"] for vote in post["annotators"]).most_common(1)
                if 2 * votes <= len(post["annotators"]):
                    corpus.left_out["no majority label"] += 1
                elif (label := classes[majority]) is None:
                    corpus.left_out["offensive"] += 1
                else:
                    corpus.records.append(_record(post_id, post, label, split_name(split, str(path))))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise AttriflowError(
            f"{path}, post {post_id}: not in HateXplain's format ({error!r}). Download it again."
        ) from None
    return corpus


def _small_splits(divisions: dict[str, list[str]]) -> dict[str, list[str]]:
    """The post ids by split for `subset: small`, whose training and validation data both come from the official
    validation posts. A local copy that is already divided in this way stays as it is."""
    posts = [*divisions["train"], *divisions["val"]][-_VALIDATION_POSTS:]
    return divisions | {"train": posts[:_SMALL_TRAINING_POSTS], "val": posts[_SMALL_TRAINING_POSTS:]}


def _record(post_id: str, post: dict[str, Any], label: int, split: str) -> Record:
    tokens = post["post_tokens"]
    marks = [rationale for rationale in post["rationales"] if len(rationale) == len(tokens)]
    if not np.isfinite(marks).all():
        raise ValueError("a rationale holds a mark that is not a finite number")
    by_half_or_more = np.mean(marks, axis=0) >= 0.5 if marks else np.zeros(len(tokens), bool)
    # A few tokens are blank or hold a space, so positions are counted in the joined text.
    words = [(word, marked) for token, marked in zip(tokens, by_half_or_more, strict=True) for word in token.split()]
    positions = [position for position, (_, marked) in enumerate(words) if marked]
    return Record(post_id, label, " ".join(word for word, _ in words), split=split, extra={"marked": positions})
