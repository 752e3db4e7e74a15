"""Code that the attention methods share: turning a (tokens, tokens) matrix into scores for words or pixels.

Read against `hila-chefer/Transformer-Explainability`: `generate_visualizations.py`. That evaluation starts at layer 1,
which is our `start_layer: 1`, and upsamples bilinearly. We start at 0, and each patch keeps its own score.
"""

import math

import numpy as np
from torch import Tensor
from torch.nn import functional

from attriflow.errors import UnsupportedError
from attriflow.methods.examples import ImageExample, TextExample, as_array
from attriflow.methods.inside import Inside
from attriflow.methods.observers import AttentionObserver


def layers_from(start_layer: int, layers: Tensor) -> Tensor:
    """Return the layers from `start_layer` on, or raise an error if the model has too few."""
    if start_layer >= len(layers):
        raise UnsupportedError(f"The layer {start_layer} is asked for, but the model has {len(layers)} layers.")
    return layers[start_layer:]


def readout_scores(relevance: Tensor, inside: Inside, example: TextExample) -> np.ndarray:
    """Turn a (tokens, tokens) matrix, such as attention rollout's, into one score for each of `example.words`.

    A token's score is the mean of its column over the rows from which the output is read, such as the class token's. A
    word's score is the sum over its tokens.
    """
    return example.pool(relevance[inside.readout].mean(0)[inside.tokens])


def attention_pass(example: ImageExample, method: str, start_layer: int) -> tuple[Tensor, list[Tensor]]:
    """Run an image model, and return the explained output and the attention weights from `start_layer` on.

    The model must attend over the same tokens in every layer. `method` is the name that an error message uses.
    """
    with AttentionObserver() as observer:
        output = example.forward(example.pixels[None].clone().requires_grad_())
    shapes = {weights.shape[-2:] for weights in observer.weights}
    windowed = any(weights.ndim == 4 and len(weights) > 1 for weights in observer.weights)
    if len(shapes) != 1 or len(set(*shapes)) != 1 or windowed:
        raise UnsupportedError(f"{method} needs a transformer with full self-attention over one set of tokens.")
    if start_layer >= len(observer.weights):
        raise UnsupportedError(f"'start_layer' is {start_layer}, but the model has {len(observer.weights)} layers.")
    return output, observer.weights[start_layer:]


def patch_grid(tokens: Tensor) -> Tensor | None:
    """Reshape (..., tokens) to the grid of patches (..., side, side), or return `None` if the tokens form no square.

    Up to eight tokens may come before the patches, such as class and register tokens. They are dropped.
    """
    side = math.isqrt(tokens.shape[-1])
    return tokens[..., -side * side :].unflatten(-1, (side, side)) if 0 <= tokens.shape[-1] - side**2 <= 8 else None


def readout_map(relevance: Tensor, example: ImageExample) -> np.ndarray:
    """Turn a (tokens, tokens) matrix into a picture's map: from the class token's row, or without one the mean row."""
    has_class_token = math.isqrt(len(relevance)) ** 2 < len(relevance)
    grid = patch_grid(relevance[0] if has_class_token else relevance.mean(0))
    if grid is None:
        raise UnsupportedError("The model's tokens do not form a square grid of patches.")
    return upsampled(grid, example)


def upsampled(grid: Tensor, example: ImageExample, mode: str = "nearest") -> np.ndarray:
    """Enlarge a grid of scores to the height and width of the model's input."""
    return as_array(functional.interpolate(grid[None, None].float(), example.shape, mode=mode))[0, 0]
