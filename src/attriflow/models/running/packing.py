"""Several prompts in one row, as a tree of their tokens, so that a decoder computes a shared beginning once.

Perturbations of one text agree up to the first changed word. Each token attends to its ancestors only, and keeps the
position that it has in its own prompt.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

FAMILIES = ("gpt2", "gpt_neo", "gpt_neox", "llama", "mistral", "qwen3")
"""The `model_type`s of the decoders that are known to take the order of their tokens only from `position_ids` and the
attention mask, so that several prompts can share a row."""
_MOST_ROWS_TO_BALANCE = 8


@dataclass
class Tree:
    """Several prompts packed into one row, in which the tokens of a shared beginning appear only once."""

    ids: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)
    """For the index of each prompt, the positions of its tokens in `ids`."""


def row_limit(config: "PreTrainedConfig", prefix: int) -> int:
    """The most tokens that a row of packed prompts may hold, after `prefix` tokens in the key-value cache.

    It is 0 if prompts cannot be packed for this model. In a longer row, attention would cost more than the sharing
    saves.
    """
    if config.model_type not in FAMILIES or config._attn_implementation not in ("sdpa", "eager"):
        return 0
    # Our mask replaces the model's own, so a prompt must fit into any window that it has.
    window_key = "window_size" if config.model_type == "gpt_neo" else "sliding_window"
    window = getattr(config, window_key, None) or config.max_position_embeddings
    return min(max(config.hidden_size // 3, 64), window - prefix)


def pack(prompts: Sequence[Sequence[int]], limit: int) -> list[Tree]:
    """Pack the prompts into rows that are cheap to run, each with at most `limit` tokens. No prompt may be longer.

    Attention's cost rises with a row's length, so short prompts get rows of half that size. A few rows are also made
    about equally long, so that they run in one batch with little padding.
    """
    longest = max(map(len, prompts))
    limit = min(limit, max(limit // 2, 4 * longest))
    trees = grow_trees(prompts, limit)
    if not 1 < len(trees) <= _MOST_ROWS_TO_BALANCE:
        return trees
    sizes = range(longest, limit + 1)
    least = bisect_left(sizes[:-1], True, key=lambda size: len(grow_trees(prompts, size)) <= len(trees))
    return grow_trees(prompts, sizes[least])


def grow_trees(prompts: Sequence[Sequence[int]], limit: int) -> list[Tree]:
    """Pack the prompts' token ids into rows of at most `limit` tokens, in which a shared beginning appears only once.

    The prompts are taken in sorted order, in which each shares the most with the one before it.
    """
    trees: list[Tree] = []
    path: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: list(prompts[index])):
        ids, shared = prompts[index], 0
        while shared < min(len(ids), len(path)) and trees[-1].ids[path[shared]] == ids[shared]:
            shared += 1
        if not trees or len(trees[-1].ids) + len(ids) - shared > limit:
            trees.append(Tree())
            shared = 0
        tree = trees[-1]
        path = [*path[:shared], *range(len(tree.ids), len(tree.ids) + len(ids) - shared)]
        tree.ids += ids[shared:]
        tree.paths[index] = path
    return trees


def model_inputs(trees: Sequence[Tree], prefix: int, dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    """The network's `input_ids`, `position_ids` and `attention_mask` for a batch of rows of packed prompts.

    The rows follow `prefix` tokens in the key-value cache. A padding token attends to itself, and to no other token of
    its row.
    """
    size = max(len(tree.ids) for tree in trees)
    ids, depths = np.zeros((2, len(trees), size), np.int64)
    # A token's descendants follow it without a gap, so the last of them says which tokens attend to it.
    last_descendants = np.tile(np.arange(size), (len(trees), 1))
    for row, tree in enumerate(trees):
        ids[row, : len(tree.ids)] = tree.ids
        for path in map(np.array, tree.paths.values()):
            depths[row, path], last_descendants[row, path] = np.arange(len(path)), path[-1]
    ids_there, depths_there, last_there = torch.from_numpy(np.stack([ids, depths, last_descendants])).to(device)
    positions = torch.arange(size, device=device)
    queries = positions[:, None]
    is_hidden = (queries < positions) | (queries > last_there[:, None])  # (rows, queries, keys)
    mask = torch.zeros(len(trees), 1, size, prefix + size, dtype=dtype, device=device)
    mask[:, 0, :, prefix:].masked_fill_(is_hidden, -torch.inf)
    return {"input_ids": ids_there, "position_ids": prefix + depths_there, "attention_mask": mask}
