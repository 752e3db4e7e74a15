"""Attention rollout (Abnar and Zuidema 2020). It is the same for every class."""

from typing import Any

import numpy as np
import torch

from attriflow.methods.baselines.observing import attention_pass, readout_map
from attriflow.methods.examples import ImageExample


def explain(clf: Any, example: ImageExample, *, rng: Any, start_layer: int) -> np.ndarray:
    with torch.no_grad():
        _, layers = attention_pass(example, "rollout", start_layer)
    relevance = torch.eye(layers[0].shape[-1], device=clf.device)
    for weights in layers:
        relevance = (relevance + weights.flatten(0, -3).float().mean(0) @ relevance) / 2
    return readout_map(relevance, example)
