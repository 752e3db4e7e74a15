"""OMENN as an attribution method, for words and for pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attriflow.methods.examples import TextExample, output_weights
from attriflow.methods.explanation import Scores
from attriflow.methods.omenn.engine import Placed, decompose_checked
from attriflow.models.runtime import checked_logits


def explain_batch(clf: Any, examples: Sequence[Any], batch_size: int | None, **options: Any) -> list[Scores]:
    def run(batch: list[Any]) -> list[Scores]:
        result = _decompose(clf, batch, clf.dtype, **options)
        for example, logits in zip(batch, checked_logits(result.logits), strict=True):
            example.logits = logits  # So that the output is the one that was decomposed.
        if clf.inputs == "image":
            return [_pixel_scores(result, row) for row in range(len(batch))]
        return [_word_scores(example, result, row) for row, example in enumerate(batch)]

    if clf.inputs == "text":
        return clf.map(run, examples, [example.encoded for example in examples], batch_size)
    return clf.map(run, examples, batch_size)


def _decompose(clf: Any, batch: list[Any], dtype: torch.dtype, product: str, precision: str) -> Placed:
    def select(logits: Tensor) -> Tensor:
        predicted = logits.argmax(1).tolist()
        targets = [own if e.requested is None else e.requested for e, own in zip(batch, predicted, strict=True)]
        return torch.from_numpy(np.stack([output_weights(clf, target) for target in targets])).to(logits.device)

    def prepare(dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        if clf.inputs == "image":
            return clf.forward
        # The prefix cannot see the text, so its keys and values are constants, and their share goes to `rest`.
        prefix = clf.prefix_state(dtype) if clf.shared_prefix_length(encoded) else None
        return lambda embeddings: clf.forward(encoded, embeddings, prefix)

    if clf.inputs == "text":
        encoded = [example.encoded for example in batch]
        tensor, axes = clf.embed(encoded), [1]
    else:
        tensor, axes = torch.stack([example.pixels for example in batch]), [2, 3]
    return decompose_checked(
        prepare,
        tensor.to(dtype),
        select,
        axes=axes,
        product=product,
        keep_half=precision == "model",
        redo=lambda row: _decompose(clf, [batch[row]], torch.float64, product, precision),
    )


def _word_scores(example: TextExample, result: Placed, row: int) -> Scores:
    weight = result.weight[row].sum(-1, dtype=torch.float64).cpu().numpy()
    bias = result.bias_map[row, :, 0].cpu().numpy()
    outside = np.ones(len(weight), bool)
    outside[example.computed_positions] = False
    parts = {"weight": example.pool(weight[~outside]), "bias": example.pool(bias[~outside])}
    rest = float((weight + bias)[outside].sum() + float(result.bias_unplaced[row]))
    return Scores(parts["weight"] + parts["bias"], rest, parts)


def _pixel_scores(result: Placed, row: int) -> Scores:
    weight = result.weight[row].sum(0, dtype=torch.float64).cpu().numpy()
    bias = result.bias_map[row].cpu().numpy() + float(result.bias_unplaced[row]) / weight.size
    return Scores(weight + bias, 0.0, {"weight": weight, "bias": bias})
