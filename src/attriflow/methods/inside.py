"""A text model's attention maps and hidden states, found by watching its operations and not by its architecture."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from attriflow.errors import UnsupportedError
from attriflow.methods.observers import AttentionObserver, watching_blocks
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.running.runtime import replaced
from attriflow.models.running.text_model import TextModel

_NEEDED_ATTENTION = "attention over all tokens, with as many heads in each layer"
_NEEDED_BLOCKS = "a list of blocks of one width"


@dataclass
class Inside:
    """The attention maps and hidden states of one forward pass over all T tokens of a text model's input.

    `example.inside()` returns this. The gradients are those of the explained output.
    """

    tokens: Tensor
    """The positions among all T tokens of those that get scores, in the order in which `example.pool` expects them."""
    _output: Tensor
    _attention: list[Tensor]
    _hidden: list[Tensor]

    @cached_property
    def attention(self) -> Tensor:
        """The attention weights: (layers, heads, T, T). Each row is one query's weights."""
        return _stacked(self._attention, _NEEDED_ATTENTION)

    @cached_property
    def attention_gradients(self) -> Tensor:
        """The explained output's gradient with respect to the attention weights: (layers, heads, T, T)."""
        return _stacked(self._gradients(self._attention), _NEEDED_ATTENTION)

    @cached_property
    def hidden(self) -> Tensor:
        """The hidden states (layers + 1, T, width): each block's input, then the last output before any final norm."""
        return _stacked(self._hidden, _NEEDED_BLOCKS)

    @cached_property
    def hidden_gradients(self) -> Tensor:
        """The explained output's gradient with respect to the hidden states: (layers + 1, T, width)."""
        return _stacked(self._gradients(self._hidden), _NEEDED_BLOCKS)

    @cached_property
    def readout(self) -> Tensor:
        """The positions from which the output is read: a class token, the last token, or those that predict a span."""
        (gradient,) = self._gradients(self._hidden[-1:] or self._attention[-1:])
        return gradient.abs().sum(-1).reshape(-1, gradient.shape[-2]).sum(0).nonzero().flatten()

    def _gradients(self, tensors: list[Tensor]) -> list[Tensor]:
        if not tensors:
            raise UnsupportedError("This model shows no attention maps or hidden states of one row a token.")
        return list(torch.autograd.grad(self._output, tensors, retain_graph=True, materialize_grads=True))


def look_inside(clf: TextModel, encoded: Encoded, tokens: np.ndarray, explained: Callable[[Tensor], Tensor]) -> Inside:
    """Run the model once on an input, and collect its attention maps and hidden states.

    `tokens` are the positions of the tokens that get scores, and `explained` turns the model's logits into the
    explained output.
    """
    if clf.model.config.is_encoder_decoder:
        raise UnsupportedError(
            "An encoder-decoder has two stacks and three kinds of attention. Use another method for it."
        )
    token_count = len(encoded.ids)
    with replaced(clf, "share_prefix", False), torch.enable_grad():
        embeddings = clf.embed([encoded]).requires_grad_()
        with watching_blocks(clf.model, token_count) as hidden, AttentionObserver() as observer:
            output = explained(clf.forward([encoded], embeddings.clone()))
    # The observer sees every softmax. That of a mixture of experts' router differs in having no axis of heads.
    square = [weights for weights in observer.weights if weights.shape[-2:] == (token_count, token_count)]
    attention = [weights for weights in square if weights.ndim == 4 or len(weights) > 1]
    return Inside(torch.from_numpy(tokens).to(clf.device), output, attention, hidden)


def _stacked(layers: list[Tensor], needs: str) -> Tensor:
    """Stack the layers' tensors in at least float32. If their shapes differ, the error says what the method `needs`."""
    if len({layer.shape for layer in layers}) != 1:
        raise UnsupportedError(f"This needs a model with {needs}.")
    stacked = torch.stack([layer.detach().squeeze(0) if layer.ndim > 2 else layer.detach() for layer in layers])
    return stacked.to(torch.promote_types(stacked.dtype, torch.float32))
