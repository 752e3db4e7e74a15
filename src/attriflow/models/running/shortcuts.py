"""Shortcuts that make a text model faster and leave its results as they are.

`Shortcuts` records which of them a model allows, and `only_where_read` skips most of a decoder's last MLP. The packing
of prompts that begin alike is in `packing.py`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from attriflow.models.running.packing import FAMILIES
from attriflow.models.running.runtime import has_foreign_hooks, replaced

if TYPE_CHECKING:
    from transformers import PreTrainedModel


@dataclass
class Shortcuts:
    """Which shortcuts leave one model's results unchanged. A field is None until its shortcut has been tried out."""

    prefix: list[int] | None = None
    """The ids with which every prompt begins, if they may be computed once and cached. Otherwise an empty list."""
    padding: bool | None = None
    """Whether inputs of different lengths may be padded to share a batch."""
    trees: bool | None = None
    """Whether prompts that begin alike may be packed into one row."""

    @classmethod
    def none(cls) -> "Shortcuts":
        """Every shortcut switched off, with no trial."""
        return cls(prefix=[], padding=False, trees=False)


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
        # Each row's first position is computed too: OMENN takes a tensor with one position per row to have none.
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
    """The MLP of a decoder's last layer, or None if it must run at every position.

    It must in an unknown model family, in training, where dropout would draw other numbers, and wherever a hook or an
    earlier layer may need its other outputs.
    """
    if model.config.model_type not in FAMILIES or model.training:
        return None
    parts = [part for part in model.base_model.children() if not isinstance(part, nn.Embedding)]
    *earlier, last = next(part for part in parts if isinstance(part, nn.ModuleList))
    mlp = getattr(last, "mlp", None)
    is_watched = "forward" in vars(last) or any(map(has_foreign_hooks, (model.base_model, *parts, *last.modules())))
    is_reused = any(getattr(layer, "mlp", None) is mlp for layer in earlier)
    return None if is_watched or is_reused else mlp
