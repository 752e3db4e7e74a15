"""The loss for fine-tuning a text classifier, whether with LoRA or with all its weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import numpy as np
import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from attriflow.data.text.parts import Input
from attriflow.models.config import Finetune
from attriflow.models.inputs.encoded import Encoded
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.running.batching import plan_batches
from attriflow.models.running.runtime import replaced
from attriflow.models.running.shortcuts import has_active_dropout
from attriflow.models.running.text_classifier import TextClassifier


@contextmanager
def label_loss(
    clf: TextClassifier,
    texts: Sequence[Input],
    labels: Sequence[int],
    settings: Finetune,
    mixed_precision: bool = False,
) -> Iterator[tuple[Callable[[list[int]], torch.Tensor], list[int]]]:
    """Set `clf` up for training, and yield its loss function and each prompt's length in tokens.

    The loss function takes indices of `texts`, and returns the summed cross-entropy of their class logits.
    """
    encoded = [clf.prompter.encode(text) for text in texts]
    warn_of_cuts([prompt.words_cut for prompt in encoded], clf.prompter.max_tokens, "training input")
    recomputed_blocks = _blocks_to_recompute(clf.model) if settings.gradient_checkpointing else []
    clf.settle_shortcuts()

    def summed_loss(indices: list[int]) -> torch.Tensor:
        with torch.autocast(clf.device.type, torch.bfloat16) if mixed_precision else nullcontext():
            logits = _logits(clf, [encoded[index] for index in indices], recomputed_blocks)
        targets = torch.tensor([labels[index] for index in indices], device=clf.device)
        return torch.nn.functional.cross_entropy(logits.double(), targets, reduction="sum")

    try:
        yield summed_loss, [len(prompt.ids) for prompt in encoded]
    finally:
        clf.forget()


def _logits(clf: TextClassifier, batch: list[Encoded], recomputed_blocks: list[torch.nn.Module]) -> torch.Tensor:
    """The batch's class logits with their gradient, from as few tokens as it can be done with.

    The batch runs in groups of similar length, and its shared prefix once, if that saves more than its pass costs. With
    dropout it always runs whole after that prefix, since the batch's shape decides which numbers a seed draws.
    """
    prefix_length = clf.shared_prefix_length(batch)
    groups = [list(range(len(batch)))]
    if not has_active_dropout(clf.model):
        if (len(batch) - 1) * prefix_length < clf.tokens_a_batch / 16:  # About what a pass of its own costs.
            prefix_length = 0
        groups = plan_batches([len(row.ids) - prefix_length for row in batch], 2 * clf.tokens_a_batch)
    # The prefix depends on the weights, so it is computed anew, with its gradient, once a batch.
    prefix = clf.compute_prefix(batch[0].ids[:prefix_length]) if prefix_length else None
    with replaced(clf, "share_prefix", bool(prefix)), _recomputing(recomputed_blocks):
        logits = torch.cat([clf.forward([batch[row] for row in group], prefix=prefix) for group in groups])
    return logits[np.argsort(np.concatenate(groups)).tolist()]


def _blocks_to_recompute(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The outermost blocks that transformers marks as fit for gradient checkpointing. If it marks none, as in a model
    that ships its own code, the members of the model's longest list of modules."""
    blocks = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    inner = {part for block in blocks for part in block.modules() if part is not block}
    lists = [module for module in model.modules() if isinstance(module, torch.nn.ModuleList)]
    return [block for block in blocks if block not in inner] or list(max(lists, key=len, default=[]))


@contextmanager
def _recomputing(blocks: list[torch.nn.Module]) -> Iterator[None]:
    """Within this context, these blocks keep only their inputs, and run again in the backward pass.

    transformers' own gradient checkpointing would drop the cache that holds the prompts' shared beginning.
    """
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(replaced(block, "forward", partial(_checkpointed, block.forward)))
        yield


def _checkpointed(forward: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return checkpoint(partial(forward, **kwargs), *args, use_reentrant=False)
