"""Attention rollout (Abnar and Zuidema 2020). It is the same for every class.

Read against `samiraabnar/attention_flow`: `compute_joint_attention`. The formula is theirs. Images and decoders are
extensions.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from attriflow.methods.baselines.attention_maps import attention_pass, layers_from, readout_map, readout_scores
from attriflow.methods.examples import ImageExample, Model, TextExample


def explain(clf: Model, example: ImageExample | TextExample, *, rng: object, start_layer: int) -> np.ndarray:
    if isinstance(example, TextExample):
        inside = example.inside()
        return readout_scores(_rolled_out(layers_from(start_layer, inside.attention)), inside, example)
    with torch.no_grad():
        _, layers = attention_pass(example, "rollout", start_layer)
    return readout_map(_rolled_out(layers), example)


def _rolled_out(layers: Iterable[Tensor]) -> Tensor:
    """Multiply (I + A) / 2 over the layers, where A is a layer's attention averaged over heads: (tokens, tokens)."""
    means = [weights.flatten(0, -3).float().mean(0) for weights in layers]
    relevance = torch.eye(len(means[0]), device=means[0].device)
    for weights in means:
        relevance = (relevance + weights @ relevance) / 2
    return relevance
