"""Recording the layers of a plain vision transformer (ViT) as it runs, whichever library defines it.

A plain ViT normalises before its attention and its two-layer perceptron, adds their outputs to the residual stream as
they are, and classifies from its class token. Each of those steps is checked against the recorded values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from attriflow.errors import UnsupportedError
from attriflow.methods.examples import ImageExample
from attriflow.methods.observers import AttentionObserver
from attriflow.models.running.function_modes import Arguments, Keywords, Operation
from attriflow.models.running.linear import linear, whole_weight
from attriflow.models.running.runtime import ComputeIn

_LINEAR_LAYERS_AFTER_ATTENTION = 3
_TOLERANCE = 1e-5
"""The relative error up to which a value counts as a plain ViT's. Some models take their softmax in float32."""


@dataclass
class Linear:
    """One call of a linear layer: its input (tokens, inputs), weight (outputs, inputs) and output (tokens, outputs)."""

    input: Tensor
    weight: Tensor
    output: Tensor


@dataclass
class Block:
    """One transformer block's values on one picture, in float64."""

    input: Tensor
    """The residual stream (tokens, width) before the block."""
    middle: Tensor
    """The residual stream after the attention's output has been added."""
    into_attention: Linear
    """The layers that make the queries, keys and values, as one."""
    attention: Tensor
    """The attention weights as the model computed them, with respect to which a gradient can be taken."""
    projection: Linear
    expansion: Linear
    contraction: Linear

    @cached_property
    def weights(self) -> Tensor:
        """The attention weights: (heads, tokens, tokens)."""
        return self.attention.detach().flatten(0, -3).double()

    @property
    def queries_keys_values(self) -> tuple[Tensor, ...]:
        """Three tensors (heads, tokens, head's width)."""
        return by_head(self.into_attention.output, 3 * len(self.weights)).chunk(3)


@dataclass
class PlainVit:
    """The recorded pass of a plain ViT over one picture."""

    blocks: list[Block]
    head: Linear
    logits: Tensor
    """The head's output as the model computed it, with respect to which a gradient can be taken."""
    output: Tensor
    """The explained output."""


def by_head(values: Tensor, heads: int) -> Tensor:
    """Reshape (tokens, width) to (heads, tokens, head's width)."""
    return values.unflatten(-1, (heads, -1)).transpose(0, 1)


def _rows(values: Tensor) -> Tensor:
    return values.detach().flatten(0, -2).double()


class _Recorder(AttentionObserver):
    """Collects each linear layer's call and each layer norm's input and output, besides the attention weights."""

    def __init__(self) -> None:
        super().__init__()
        self.linears: list[Linear] = []
        self.norms: list[tuple[Tensor, Tensor]] = []
        self.last_linear_output = torch.empty(0)

    def observe(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        result = super().observe(func, args, kwargs)
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        if func.__name__ == "linear":
            weight = cast(Operation, whole_weight)(tensors[1], **kwargs) if func is linear else tensors[1]
            self.linears.append(Linear(_rows(tensors[0]), weight.detach(), _rows(result)))
            self.last_linear_output = result
        elif func.__name__ == "layer_norm":
            self.norms.append((_rows(tensors[0]), _rows(result)))
        return result


def record_plain_vit(example: ImageExample, method: str, start_layer: int) -> PlainVit:
    """Run the model on a picture in float64, and return its blocks from `start_layer` on.

    Any but a plain ViT is refused. `method` is the name that an error message uses.
    """
    with ComputeIn(torch.float64, example.clf.dtype), _Recorder() as recorder:
        output = example.forward(example.pixels[None].clone().requires_grad_())
    blocks = _blocks(recorder)
    if not blocks or not all(_are_close(*pair) for pair in _equal_if_plain(blocks, recorder)):
        raise UnsupportedError(
            f"{method} needs a plain vision transformer: one class token, a linear head, and no layer scale, gate or "
            "position bias in its blocks. 'chefer' fits more models."
        )
    if start_layer >= len(blocks):
        raise UnsupportedError(f"'start_layer' is {start_layer}, but the model has {len(blocks)} layers.")
    return PlainVit(blocks[start_layer:], recorder.linears[-1], recorder.last_linear_output, output)


def _blocks(recorder: _Recorder) -> list[Block]:
    """The recorded calls, grouped into blocks. Empty unless their number and shapes are those of a plain ViT."""
    depth = len(recorder.weights)
    per_block, left_over = divmod(len(recorder.linears) - 1, depth or 1)
    before_attention = per_block - _LINEAR_LAYERS_AFTER_ATTENTION
    # One more norm may come before the first block, as in CLIP.
    if not depth or left_over or before_attention not in (1, 3) or len(recorder.norms) - 2 * depth not in (1, 2):
        return []
    stream = [values for values, _ in recorder.norms[-2 * depth - 1 :]]
    blocks = []
    for number, attention in enumerate(recorder.weights):
        layers = recorder.linears[number * per_block : (number + 1) * per_block]
        first, (projection, expansion, contraction) = layers[:before_attention], layers[before_attention:]
        tokens, width = stream[2 * number].shape
        shapes = [attention.shape[-2:], expansion.output.shape, projection.output.shape, contraction.output.shape]
        shapes += [layer.output.shape for layer in first]
        expected = [(tokens, tokens), contraction.input.shape, (tokens, width), (tokens, width)]
        if shapes != expected + [(tokens, 3 * projection.input.shape[-1] // len(first))] * len(first):
            return []
        weight, output = torch.cat([layer.weight for layer in first]), torch.cat([layer.output for layer in first], -1)
        into_attention = Linear(first[0].input, weight, output)
        blocks.append(
            Block(
                stream[2 * number],
                stream[2 * number + 1],
                into_attention,
                attention,
                projection,
                expansion,
                contraction,
            )
        )
    return blocks


def _equal_if_plain(blocks: list[Block], recorder: _Recorder) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield pairs of a value that the model computed, and that value as a plain ViT would compute it."""
    last_stream, normalised = recorder.norms[-1]
    yield recorder.linears[-1].input, normalised[:1]
    for block, stream_after in zip(blocks, [*(block.input for block in blocks[1:]), last_stream], strict=True):
        yield block.middle, block.input + block.projection.output
        yield stream_after, block.middle + block.contraction.output
        queries, keys, values = block.queries_keys_values
        yield block.weights, (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1)
        yield by_head(block.projection.input, len(values)), block.weights @ values


def _are_close(computed: Tensor, expected: Tensor) -> bool:
    return computed.shape == expected.shape and bool((computed - expected).norm() <= _TOLERANCE * expected.norm())
