"""Turning a picture's stored map into one score for each pixel of the model's input."""

from typing import Literal

import numpy as np
import torch

from attriflow.errors import AttriflowError
from attriflow.methods.examples import ImageExample
from attriflow.methods.stored.records import Stored

Upsampling = Literal["bilinear", "nearest"]
_PICTURE_TOLERANCE = 2
"""How far a colour's byte may differ between two pictures that count as the same, as under another precision."""


def pixel_scores(stored: Stored, example: ImageExample, upsampling: Upsampling) -> np.ndarray:
    """The stored map with its channels added up, and enlarged to the (height, width) of the model's input."""
    if stored.picture is not None:
        picture = example.clf.picture(example.pixels).astype(int)
        if stored.picture.shape != picture.shape or np.abs(stored.picture - picture).max() > _PICTURE_TOLERANCE:
            raise AttriflowError("the map is for another picture. Give the explanations in the order of the inputs.")
    scores = _without_channels(stored.scores, {1, 3, len(example.pixels)})
    if scores.shape == example.shape:
        return scores
    (rows, columns), (height, width) = scores.shape, example.shape
    # A network's feature map rounds each side on its own, so the shapes may differ by less than one cell.
    has_same_aspect = abs(rows * width - columns * height) < max(height, width)
    if rows > height or columns > width or not has_same_aspect:
        raise AttriflowError(
            f"the map is {rows} x {columns}, and the model's input is {height} x {width}. Make the map for the picture "
            "as the model sees it, after cropping and scaling. It may be coarser, but not larger or of another shape."
        )
    mode = "nearest-exact" if upsampling == "nearest" else upsampling
    return torch.nn.functional.interpolate(torch.tensor(scores)[None, None], example.shape, mode=mode)[0, 0].numpy()


def _without_channels(scores: np.ndarray, channel_counts: set[int]) -> np.ndarray:
    """A map (height, width), from one that may have channels first or last, and a batch of one before them."""
    shape = scores.shape
    while scores.ndim > 2 and len(scores) == 1:
        scores = scores[0]
    if scores.ndim == 2:
        return scores
    channel_axes = [axis for axis in (0, 2) if scores.ndim == 3 and scores.shape[axis] in channel_counts]
    if len(channel_axes) != 1:
        raise AttriflowError(
            f"the map has the shape {shape}, in which we cannot tell the height and the width. "
            "Save it as (height, width), for one class."
        )
    return np.asarray(scores.sum(axis=channel_axes[0]))
