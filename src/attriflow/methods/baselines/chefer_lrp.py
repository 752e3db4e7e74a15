"""Transformer attribution (Chefer, Gur and Wolf, CVPR 2021): attention's LRP relevance, weighted by its gradient.

Layer-wise relevance propagation (LRP) carries a relevance of 1 from the explained logit down to each block's attention
weights. The rules are those of `hila-chefer/Transformer-Explainability`, in `ViT_LRP.py` and `layers_ours.py`. Norms,
activations and the softmax pass relevance on unchanged. The authors' evaluation starts at layer 1, which is our
`start_layer: 1`, and upsamples bilinearly. We start at 0, and each patch keeps its own score.

The model and the rules run in float64. A residual sum divides by values that are nearly zero, so float32's rounding
changes a map of ViT-B/16 by up to a third of its largest score, in the authors' code too.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from attriflow.methods.baselines.attention_maps import readout_map
from attriflow.methods.baselines.chefer import rolled_out
from attriflow.methods.baselines.plain_vit import Block, Linear, PlainVit, by_head, record_plain_vit
from attriflow.methods.examples import ImageExample, Model

_STABILISER = 1e-9
"""What the authors add to each denominator."""


def explain(clf: Model, example: ImageExample, *, rng: object, start_layer: int) -> np.ndarray:
    vit = record_plain_vit(example, "chefer_lrp", start_layer)
    start, *gradients = torch.autograd.grad(vit.output, [vit.logits, *(block.attention for block in vit.blocks)])
    with torch.no_grad():
        relevances = list(_attention_relevances(vit, start))[::-1]
    return readout_map(rolled_out(relevances, gradients), example)


def _attention_relevances(vit: PlainVit, start: Tensor) -> Iterator[Tensor]:
    """Yield the relevance (heads, tokens, tokens) of each block's attention weights, from the last block down.

    `start` (1, classes) is the relevance of the logits.
    """
    relevance = torch.zeros_like(vit.blocks[-1].input)
    relevance[:1] = _through_linear(start.to(relevance.dtype), vit.head)
    for block in reversed(vit.blocks):
        skipped, branch = _through_sum(relevance, block.middle, block.contraction.output)
        relevance = skipped + _through_linear(_through_linear(branch, block.contraction), block.expansion)
        skipped, branch = _through_sum(relevance, block.input, block.projection.output)
        of_attention, branch = _through_attention(_through_linear(branch, block.projection), block)
        relevance = skipped + branch
        yield of_attention


def _divided(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator == 0, 0, numerator / (denominator + _STABILISER))


def _through_linear(relevance: Tensor, layer: Linear) -> Tensor:
    """Share each output's relevance among the inputs x_j in proportion to the positive part of x_j w_j."""
    inputs = torch.cat([layer.input.clamp(min=0), layer.input.clamp(max=0)], -1)
    weights = torch.cat([layer.weight.clamp(min=0), layer.weight.clamp(max=0)], -1).to(inputs.dtype)
    positive, negative = (inputs * (_divided(relevance, inputs @ weights.T) @ weights)).chunk(2, -1)
    return positive + negative


def _through_sum(relevance: Tensor, skipped: Tensor, branch: Tensor) -> tuple[Tensor, Tensor]:
    """Share the relevance of a residual sum between its two terms, in proportion to their values.

    The shares can be huge and opposed. Each is therefore scaled so that their totals have one sign, and keep the sum.
    """
    ratio = _divided(relevance, skipped + branch)
    shares = skipped * ratio, branch * ratio
    whole = shares[0].sum().abs() + shares[1].sum().abs()
    first, second = (
        share * _divided(_divided(share.sum().abs(), whole) * relevance.sum(), share.sum()) for share in shares
    )
    return first, second


def _through_product(relevance: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Share the relevance of `left @ right` among each factor's entries by their contributions, half to each factor."""
    ratio = _divided(relevance, left @ right) / 2
    return left * (ratio @ right.mT), right * (left.mT @ ratio)


def _through_attention(relevance: Tensor, block: Block) -> tuple[Tensor, Tensor]:
    """From the relevance (tokens, width) of the heads' outputs, that of the attention weights and of their input."""
    queries, keys, values = block.queries_keys_values
    of_attention, of_values = _through_product(by_head(relevance, len(values)), block.weights, values)
    of_queries, of_keys = _through_product(of_attention, queries, keys.mT)
    joined = torch.cat([of_queries, of_keys.mT, of_values]).transpose(0, 1).flatten(1)
    return of_attention, _through_linear(joined, block.into_attention)
