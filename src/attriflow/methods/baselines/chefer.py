"""Gradient-weighted attention relevance (Chefer, Gur and Wolf, ICCV 2021): the variant without LRP."""

from typing import Any

import numpy as np
import torch

from attriflow.methods.baselines.observing import attention_pass, readout_map
from attriflow.methods.examples import ImageExample


def explain(clf: Any, example: ImageExample, *, rng: Any, start_layer: int) -> np.ndarray:
    output, layers = attention_pass(example, "chefer", start_layer)
    relevance = torch.eye(layers[0].shape[-1], device=clf.device)
    for weights, gradient in zip(layers, torch.autograd.grad(output, layers), strict=True):
        relevance = relevance + (gradient * weights.detach()).clamp(min=0).flatten(0, -3).float().mean(0) @ relevance
    return readout_map(relevance, example)
