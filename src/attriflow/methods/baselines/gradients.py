"""Code that the gradient methods share: their input, their baseline, and pooling their result into words or pixels."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from attriflow.methods.examples import Example, ImageExample, TextExample, as_array
from attriflow.methods.parts import part_weights
from attriflow.models.running.runtime import checked_logits


def differentiable_input(example: TextExample | ImageExample) -> Tensor:
    """Return a copy of the embeddings (1, tokens, width) or pixels (1, channels, height, width) that needs a gradient.

    The copy has at least float32, so that sums along a path stay accurate.
    """
    values = example.embeddings if isinstance(example, TextExample) else example.pixels[None]
    return values.to(torch.promote_types(values.dtype, torch.float32), copy=True).requires_grad_()


def baseline_for(example: TextExample | ImageExample, inputs: Tensor, baseline: str) -> Tensor:
    """Return the baseline in the shape of `inputs`: zeros for "zero", or else the mean embedding or mean colour."""
    if baseline == "zero":
        return torch.zeros_like(inputs)
    if isinstance(example, TextExample):
        return example.clf.model.get_input_embeddings().weight.detach().mean(0, dtype=inputs.dtype).expand_as(inputs)
    return inputs.detach().mean((2, 3), keepdim=True).expand_as(inputs)


def pooled(example: TextExample | ImageExample, attribution: Tensor) -> np.ndarray:
    """Sum an attribution of the embeddings or pixels (1, ...) to a score for each of `example.words` or each pixel."""
    values = as_array(attribution)[0]
    return example.pool(values.sum(-1)) if isinstance(example, TextExample) else values.sum(0)


def part_gradients(batch: Sequence[Example], forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Iterator[Tensor]:
    """Yield the explained output's gradient with respect to `inputs`, once for each part of the examples' responses.

    A part is a sentence, word or token of a response that is split. The first gradient is for each row's first part,
    the next for its second, and so on. An example that is not split has one part. One forward pass serves all the
    gradients, and fills in the examples' `logits`.
    """
    x = inputs.to(torch.promote_types(inputs.dtype, torch.float32), copy=True).requires_grad_()
    logits = forward(x.to(batch[0].clf.dtype))
    for example, values in zip(batch, checked_logits(logits), strict=True):
        example.logits = values
    weights = part_weights(batch, [example.target for example in batch], logits.shape[1])
    for number, weights_of_part in enumerate(torch.from_numpy(weights).to(logits.device), 1):
        yield torch.autograd.grad((logits.double() * weights_of_part).sum(), x, retain_graph=number < len(weights))[0]
