"""Running the engine on a model's examples, and pooling its parts to words or pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attriflow.methods.examples import ImageExample, Model, TextExample, output_weights
from attriflow.methods.onepass.engine import Pass, Placed, decompose_checked
from attriflow.methods.onepass.rule_sets import RuleSet
from attriflow.models.image import ImageClassifier
from attriflow.models.runtime import checked_logits, replaced


@dataclass
class Pooled:
    """One example's parts, one for each unit or pixel."""

    weight: np.ndarray
    """The input times its gradient."""
    bias: np.ndarray
    """All else that has a position."""
    rest: float
    """What belongs to the template, or to no position."""
    cuts: int


def one_pass(
    clf: Model,
    examples: Sequence[Any],
    batch_size: int | None,
    rules: RuleSet,
    *,
    precision: str,
    recompute: bool,
    over_blocks: bool = False,
) -> list[Pooled]:
    axes = [2, 3] if isinstance(clf, ImageClassifier) else [1]
    how = Pass(rules, axes, clf.model if over_blocks else None, clf.model if recompute else None)

    def run(batch: list[Any]) -> list[Pooled]:
        result = _decompose(clf, batch, clf.dtype, how, keep_half=precision == "model")
        for example, logits in zip(batch, checked_logits(result.logits), strict=True):
            example.logits = logits  # So that the output is the one that was decomposed.
        return [_pooled(example, result, row) for row, example in enumerate(batch)]

    if isinstance(clf, ImageClassifier):
        return clf.map(run, examples, batch_size)
    # A block that ran twice would add to the prefix's cache twice.
    with replaced(clf, "share_prefix", clf.share_prefix and not recompute):
        return clf.map(run, examples, [example.encoded for example in examples], batch_size, is_watched=not recompute)


def _decompose(clf: Model, batch: list[Any], dtype: torch.dtype, how: Pass, keep_half: bool) -> Placed:
    def select(logits: Tensor) -> Tensor:
        predicted = logits.argmax(1).tolist()
        targets = [own if e.requested is None else e.requested for e, own in zip(batch, predicted, strict=True)]
        return torch.from_numpy(np.stack([output_weights(clf, target) for target in targets])).to(logits.device)

    def prepare(dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        if isinstance(clf, ImageClassifier):
            return clf.forward
        # The prefix cannot see the text, so its keys and values are constants, and their share goes to `rest`.
        prefix = clf.prefix_state(dtype) if clf.shared_prefix_length(encoded) else None
        return lambda embeddings: clf.forward(encoded, embeddings, prefix)

    def redo(row: int) -> Placed:
        return _decompose(clf, [batch[row]], torch.float64, how, keep_half)

    if isinstance(clf, ImageClassifier):
        tensor = torch.stack([example.pixels for example in batch])
    else:
        encoded = [example.encoded for example in batch]
        tensor = clf.embed(encoded)
    return decompose_checked(prepare, tensor.to(dtype), select, how, keep_half=keep_half, redo=redo)


def _pooled(example: TextExample | ImageExample, result: Placed, row: int) -> Pooled:
    bias, unplaced, cuts = result.bias_map[row].cpu().numpy(), float(result.bias_unplaced[row]), int(result.cuts[row])
    if isinstance(example, ImageExample):
        return Pooled(result.weight[row].sum(0, dtype=torch.float64).cpu().numpy(), bias, unplaced, cuts)
    weight, bias = result.weight[row].sum(-1, dtype=torch.float64).cpu().numpy(), bias[:, 0]
    outside = np.ones(len(weight), bool)
    outside[example.computed_positions] = False
    rest = float((weight + bias)[outside].sum() + unplaced)
    return Pooled(example.pool(weight[~outside]), example.pool(bias[~outside]), rest, cuts)
