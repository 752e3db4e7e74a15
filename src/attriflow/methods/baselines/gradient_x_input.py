"""Gradient times input. It runs in batches, as OMENN and AttnLRP do, so that their times can be compared."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch

from attriflow.methods.baselines.gradients import part_gradients
from attriflow.methods.examples import Example, ImageExample, Model, TextExample, as_array
from attriflow.methods.parts import without_parts
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.text_model import TextModel


def explain_batch(clf: Model, examples: Sequence[Example], batch_size: int | None) -> list[np.ndarray]:
    if isinstance(clf, ImageClassifier):
        return clf.map(lambda batch: _picture_scores(clf, batch), cast(Sequence[ImageExample], examples), batch_size)
    wholes = cast(list[TextExample], without_parts(examples))
    rows = clf.map(lambda batch: _text_scores(clf, batch), wholes, [example.encoded for example in wholes], batch_size)
    scores = {example: values for row in rows for example, values in row.items()}
    return [scores[example] for example in examples]


def _picture_scores(clf: ImageClassifier, batch: list[ImageExample]) -> list[np.ndarray]:
    pixels = torch.stack([example.pixels for example in batch])
    (gradient,) = part_gradients(batch, clf.forward, pixels)
    return list(as_array(gradient * pixels).sum(1))


def _text_scores(clf: TextModel, batch: list[TextExample]) -> list[dict[Example, np.ndarray]]:
    """For each example of the batch, return a dict from that example, and from each of its `parts`, to the scores.

    The parts are the sentences, words or tokens of a split response. A gradient is linear, so the whole gets their sum.
    """
    encoded = [example.encoded for example in batch]
    embeddings = clf.embed(encoded)
    gradients = part_gradients(batch, partial(clf.forward, encoded), embeddings)
    by_token = [as_array(gradient * embeddings).sum(-1) for gradient in gradients]
    rows = []
    for row, example in enumerate(batch):
        by_part = [example.pool(scores[row, example.computed_positions]) for scores in by_token]
        rows.append({**dict(zip(example.parts, by_part, strict=False)), example: np.sum(by_part, 0)})
    return rows
