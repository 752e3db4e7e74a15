"""Gradient-weighted attention relevance (Chefer, Gur and Wolf, ICCV 2021): the variant without LRP.

Read against `hila-chefer/Transformer-MM-Explainability`: LXMERT's `ExplanationGenerator.py`. The rule for
self-attention is theirs. They zero the class token's own score; we subtract the identity, since a decoder may be read
at a word. Decoders are our extension.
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
        relevance = rolled_out(
            layers_from(start_layer, inside.attention), layers_from(start_layer, inside.attention_gradients)
        )
        # Relevance starts from the identity. Left in, that would rank first the word at which the output is read.
        return readout_scores((relevance - torch.eye(len(relevance), device=clf.device)).clamp(min=0), inside, example)
    output, layers = attention_pass(example, "chefer", start_layer)
    return readout_map(rolled_out(layers, torch.autograd.grad(output, layers)), example)


def rolled_out(layers: Iterable[Tensor], gradients: Iterable[Tensor]) -> Tensor:
    """From R = I, each layer adds A R, with A the mean over heads of relu(gradient x attention): (tokens, tokens)."""
    pairs = zip(layers, gradients, strict=True)
    means = [(gradient * weights.detach()).clamp(min=0).flatten(0, -3).float().mean(0) for weights, gradient in pairs]
    relevance = torch.eye(len(means[0]), device=means[0].device)
    for weighted in means:
        relevance = relevance + weighted @ relevance
    return relevance
