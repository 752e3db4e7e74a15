"""Shortcuts that make a text model faster and leave its results as they are.

`Shortcuts` records which of them a model allows. `prefix_cache` hands a decoder the prompts' shared beginning, and
`only_where_read` skips most of its last MLP. The packing of prompts that begin alike is in `packing.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from transformers import DynamicCache, DynamicLayer

from attriflow.models.running.packing import FAMILIES
from attriflow.models.running.runtime import has_foreign_hooks, replaced

if TYPE_CHECKING:
    from transformers import PreTrainedModel

PrefixState = list[tuple[Tensor, Tensor]]
"""Each layer's attention keys and values for the prefix, the tokens with which every prompt begins."""


@dataclass
class Shortcuts:
    """Which speed-ups leave one model's results unchanged. Each attribute is None until its speed-up has been
    tested."""

    prefix: list[int] | None = None
    """The token ids with which every prompt begins, if their keys and values may be computed once and cached. An empty
    list if they may not, and None until that is tested."""
    padding: bool | None = None
    """Whether inputs of different lengths may be padded to share a batch."""
    trees: bool | None = None
    """Whether prompts that begin alike may be packed into one row, which computes their shared beginning once."""

    @classmethod
    def none(cls) -> "Shortcuts":
        """A `Shortcuts` with every speed-up switched off, so that none is tested or used."""
        return cls(prefix=[], padding=False, trees=False)


class _FixedLayer(DynamicLayer):
    """One layer's cached keys and values, to which a pass adds nothing.

    So a block can run twice, as under gradient checkpointing, and no pass holds the keys and values of all its layers.
    """

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self.keys, self.values = keys, values

    def update(self, keys: Tensor, values: Tensor, *args: object, **kwargs: object) -> tuple[Tensor, Tensor]:
        return torch.cat([self.keys, keys], -2), torch.cat([self.values, values], -2)


def prefix_cache(prefix: PrefixState, rows: int) -> DynamicCache:
    """A key-value cache for one pass, in which each of `rows` rows follows the `prefix`."""
    cache = DynamicCache()
    cache.layers = [_FixedLayer(*(part.expand(rows, *part.shape[1:]) for part in pair)) for pair in prefix]
    return cache


@contextmanager
def only_where_read(model: "PreTrainedModel", rows: Tensor, positions: Tensor) -> Iterator[None]:
    """Within the block, run a decoder's last MLP only at the `rows` and `positions` whose logits are read.

    That MLP feeds only its own position, so the logits that are read do not change. Elsewhere it gives zeros.
    """
    if (mlp := _last_mlp(model)) is None:
        yield
        return
    full_forward = mlp.forward

    def forward(hidden: Tensor) -> Tensor:
        # Each row's first position is computed too: with one position per row, OMENN would see no axis of positions.
        starts = rows * hidden.shape[1]
        indices = torch.cat([starts, starts + positions], 1).unique()
        outputs = full_forward(hidden.flatten(0, 1)[indices])
        return (
            outputs.new_zeros(hidden.shape[:2].numel(), outputs.shape[-1])
            .index_copy(0, indices, outputs)
            .view_as(hidden)
        )

    with replaced(mlp, "forward", forward):
        yield


def _last_mlp(model: "PreTrainedModel") -> nn.Module | None:
    """The MLP of a decoder's last layer, or None if that MLP cannot be skipped at any position.

    It cannot in an unknown model family, if its dropout would draw other numbers, if a hook may read its outputs, if
    its layer may run again, or if an earlier layer shares it.
    """
    if model.config.model_type not in FAMILIES:
        return None
    parts = [part for part in model.base_model.children() if not isinstance(part, nn.Embedding)]
    *earlier, last = next(part for part in parts if isinstance(part, nn.ModuleList))
    mlp = getattr(last, "mlp", None)
    is_watched = "forward" in vars(last) or any(map(has_foreign_hooks, (model.base_model, *parts, *last.modules())))
    is_reused = any(getattr(layer, "mlp", None) is mlp for layer in earlier)
    return None if mlp is None or is_watched or is_reused or has_active_dropout(mlp) else mlp


def has_active_dropout(module: nn.Module) -> bool:
    """Whether a dropout layer in this module draws random numbers at the moment."""
    return any(isinstance(part, nn.Dropout) and part.training and part.p > 0 for part in module.modules())
