"""Running a text model on given embeddings, in place of those that it looks up for its tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from attriflow.errors import UnsupportedError
from attriflow.models.running.runtime import hooked

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_UNTRACEABLE = "This model pads or reorders its tokens itself, so no gradient reaches them. Use occlusion or LIME."


@contextmanager
def swapped_embeddings(model: "PreTrainedModel", embeddings: Tensor) -> Iterator[None]:
    """Within the block, make the model's token lookup return `embeddings` (rows, tokens, width).

    An encoder-decoder with a head looks up each token twice: its decoder gets the tokens again, one position later.
    Both lookups are swapped.
    """
    lookup = model.get_input_embeddings()
    reads_twice = model.config.is_encoder_decoder
    tied = []
    if reads_twice:
        tables = (module for module in model.modules() if isinstance(module, torch.nn.Embedding))
        tied = [table for table in tables if table.weight is lookup.weight]
    looked_up_ids: list[Tensor] = []

    def swap(module: torch.nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        looked_up_ids.append(inputs[0])
        is_decoder = reads_twice and len(looked_up_ids) > 1
        if output.shape != embeddings.shape or (
            is_decoder and not torch.equal(looked_up_ids[-1][:, 1:], looked_up_ids[0][:, :-1])
        ):
            raise UnsupportedError(_UNTRACEABLE)
        return torch.cat([output[:, :1], embeddings[:, :-1]], 1) if is_decoder else embeddings

    with hooked([table.register_forward_hook(swap) for table in tied or [lookup]]):
        yield
    if len(looked_up_ids) < (2 if reads_twice else 1):
        raise UnsupportedError(_UNTRACEABLE)


@contextmanager
def swapped_first_lookup(lookup: torch.nn.Module, embeddings: Tensor) -> Iterator[None]:
    """Within the block, make the first call of the embedding layer `lookup` return `embeddings`.

    Later calls are left alone, since a decoder may look up its own tokens in the encoder's table.
    """
    calls = 0

    def swap(module: torch.nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        if calls == 1 and output.shape != embeddings.shape:
            raise UnsupportedError(_UNTRACEABLE)
        return embeddings if calls == 1 else output

    with hooked([lookup.register_forward_hook(swap)]):
        yield
    if not calls:
        raise UnsupportedError(_UNTRACEABLE)
