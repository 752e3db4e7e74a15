"""Gradient times input, through Captum. It runs in batches, so that its time compares with the one-pass methods'."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from captum.attr import InputXGradient
from torch import Tensor

from attriflow.methods.examples import Example, ImageExample, Model, TextExample, as_array, output_weights
from attriflow.models.image import ImageClassifier
from attriflow.models.runtime import checked_logits
from attriflow.models.text_model import TextModel


def explain_batch(clf: Model, examples: Sequence[Example], batch_size: int | None) -> list[np.ndarray]:
    if isinstance(clf, ImageClassifier):
        return clf.map(lambda batch: _pictures(clf, batch), cast(Sequence[ImageExample], examples), batch_size)
    texts = cast(Sequence[TextExample], examples)
    return clf.map(lambda batch: _texts(clf, batch), texts, [example.encoded for example in texts], batch_size)


def _pictures(clf: ImageClassifier, batch: list[ImageExample]) -> list[np.ndarray]:
    pixels = _differentiable(torch.stack([example.pixels for example in batch]))
    found = InputXGradient(lambda x: _outputs(batch, clf.forward(x.to(clf.dtype)))).attribute(pixels)
    return list(as_array(found).sum(1))


def _texts(clf: TextModel, batch: list[TextExample]) -> list[np.ndarray]:
    encoded = [example.encoded for example in batch]
    embeddings = _differentiable(clf.embed(encoded))
    found = InputXGradient(lambda x: _outputs(batch, clf.forward(encoded, x.to(clf.dtype)))).attribute(embeddings)
    by_token = as_array(found).sum(-1)
    return [example.pool(own[example.computed_positions]) for example, own in zip(batch, by_token, strict=True)]


def _differentiable(inputs: Tensor) -> Tensor:
    return inputs.to(torch.promote_types(inputs.dtype, torch.float32), copy=True).requires_grad_()


def _outputs(batch: Sequence[Example], logits: Tensor) -> Tensor:
    """Each row's explained output. The same pass gives the predictions."""
    for example, own in zip(batch, checked_logits(logits), strict=True):
        example.logits = own
    weights = np.stack([output_weights(example.clf, example.target) for example in batch])
    return (logits.double() * torch.from_numpy(weights).to(logits.device)).sum(1)
