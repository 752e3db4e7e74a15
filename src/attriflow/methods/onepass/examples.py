"""Decomposing a model's outputs in one forward and backward pass, and summing the contributions by word or pixel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from attriflow.methods.examples import Example, ImageExample, Model, TextExample
from attriflow.methods.onepass.engine import PassSettings, PlacedDecomposition, decompose_checked
from attriflow.methods.onepass.rule_sets import RuleSet
from attriflow.methods.parts import part_weights, without_parts
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.runtime import checked_logits, replaced


@dataclass
class PooledParts:
    """One example's explained output, split into contributions for each pixel or unit of text (such as a word)."""

    weight: np.ndarray
    """The input times its gradient."""
    bias: np.ndarray
    """What the model's biases and other constants contribute at each position.

    In a mean over blocks, it also holds the share of activation x gradient at the blocks' inputs.
    """
    rest: float
    """What belongs to tokens that get no score, such as the prompt's, or to no position at all."""
    cuts: int
    """How many decompositions were averaged: one at the model's input, and any at blocks' inputs."""


def one_pass(
    clf: Model,
    examples: Sequence[Example],
    batch_size: int | None,
    rules: RuleSet,
    *,
    precision: str,
    recompute: bool,
    over_blocks: bool = False,
    baseline: Tensor | None = None,
) -> list[PooledParts]:
    """Decompose each example's explained output under `rules`, and sum the contributions by pixel or unit (as a word).

    `over_blocks` averages the decompositions at the model's input and at each block input that no path bypasses. A
    `baseline` is subtracted from the input before that multiplies its gradient. The parts of a split response, such as
    its sentences, share one forward pass. Every rule is linear in the gradient, so the whole response gets their sum.
    """
    # Pictures come as (rows, channels, height, width), and texts as (rows, tokens, embedding).
    is_image = isinstance(clf, ImageClassifier)
    settings = PassSettings(
        rules,
        axes=[2, 3] if is_image else [1],
        blocks_of=clf.model if over_blocks else None,
        recomputed=clf.model if recompute else None,
        baseline=baseline,
        summed_axis=1 if is_image else 2,
    )
    whole_examples = without_parts(examples)

    def run(batch: list[Example]) -> list[dict[Example, PooledParts]]:
        results = _decompose(clf, batch, clf.dtype, settings, keep_half=precision == "model")
        by_row = []
        for row, (example, logits) in enumerate(zip(batch, checked_logits(results[0].logits), strict=True)):
            example.logits = logits  # So that the output is the one that was decomposed.
            by_part = [_pooled(example, result, row) for result in results[: len(example.parts) or 1]]
            by_row.append({**dict(zip(example.parts, by_part, strict=False)), example: _total(by_part)})
        return by_row

    if isinstance(clf, ImageClassifier):
        rows = clf.map(run, whole_examples, batch_size)
    else:
        # A block that ran twice would add to the prefix's cache twice.
        with replaced(clf, "share_prefix", clf.share_prefix and not recompute):
            encoded = [cast(TextExample, example).encoded for example in whole_examples]
            rows = clf.map(run, whole_examples, encoded, batch_size, is_watched=not recompute)
    pooled = {example: parts for row in rows for example, parts in row.items()}
    return [pooled[example] for example in examples]


def _total(parts: list[PooledParts]) -> PooledParts:
    """The decomposition of a whole generated response: the sum of those of its parts, such as its sentences."""
    weight, bias = np.sum([part.weight for part in parts], 0), np.sum([part.bias for part in parts], 0)
    return PooledParts(weight, bias, sum(part.rest for part in parts), parts[0].cuts)


def _decompose(
    clf: Model, batch: list[Example], dtype: torch.dtype, settings: PassSettings, keep_half: bool
) -> list[PlacedDecomposition]:
    """Decompose a batch's outputs. The list has one result, or one for each part (as a sentence) of split responses."""

    def select(logits: Tensor) -> list[Tensor]:
        rows = zip(batch, logits.argmax(1).tolist(), strict=True)
        targets = [predicted if example.requested is None else example.requested for example, predicted in rows]
        return list(torch.from_numpy(part_weights(batch, targets, logits.shape[1])).to(logits.device))

    def prepare(dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        if isinstance(clf, ImageClassifier):
            return clf.forward
        # The prefix cannot see the text, so its keys and values are constants, and their share goes to `rest`.
        prefix = clf.prefix_state(dtype) if clf.shared_prefix_length(encoded) else None
        return lambda embeddings: clf.forward(encoded, embeddings, prefix)

    def redo(row: int) -> list[PlacedDecomposition]:
        return _decompose(clf, [batch[row]], torch.float64, settings, keep_half)

    if isinstance(clf, ImageClassifier):
        tensor = torch.stack([cast(ImageExample, example).pixels for example in batch])
    else:
        encoded = [cast(TextExample, example).encoded for example in batch]
        tensor = clf.embed(encoded)
    return decompose_checked(prepare, tensor.to(dtype), select, settings, keep_half=keep_half, redo=redo)


def _pooled(example: Example, result: PlacedDecomposition, row: int) -> PooledParts:
    """Take an example's row out of a batch's result.

    A text's tokens are summed by unit, such as the word. Those that get no score, such as the prompt's, go to `rest`.
    """
    weight, bias = result.weight[row].cpu().numpy(), result.bias_map[row].cpu().numpy()
    unplaced = float(result.bias_unplaced[row])
    cuts = int(result.cuts[row])
    if not isinstance(example, TextExample):
        return PooledParts(weight, bias, unplaced, cuts)
    bias = bias[:, 0]
    in_template = np.ones(len(weight), bool)
    in_template[example.computed_positions] = False
    rest = float((weight + bias)[in_template].sum() + unplaced)
    return PooledParts(example.pool(weight[~in_template]), example.pool(bias[~in_template]), rest, cuts)
