"""The loss for fine-tuning a text classifier, whether with LoRA or with all its weights."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch

from attriflow.data.text.parts import Input
from attriflow.models.config import Finetune
from attriflow.models.inputs.prompting import warn_of_cuts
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
    shared_prefix_before = clf.share_prefix
    if settings.gradient_checkpointing:
        clf.share_prefix = False  # Recomputation cannot replay a cache.
        clf.model.activation_checkpointing_enable()
    clf.settle_shortcuts()

    def summed_loss(indices: list[int]) -> torch.Tensor:
        batch = [encoded[index] for index in indices]
        prefix_length = clf.shared_prefix_length(batch)
        with torch.autocast(clf.device.type, torch.bfloat16) if mixed_precision else nullcontext():
            # The prefix depends on the weights, so it is computed anew, with its gradient, once a batch.
            prefix = clf.compute_prefix(batch[0].ids[:prefix_length]) if prefix_length else None
            logits = clf.forward(batch, prefix=prefix)
        targets = torch.tensor([labels[index] for index in indices], device=clf.device)
        return torch.nn.functional.cross_entropy(logits.double(), targets, reduction="sum")

    try:
        yield summed_loss, [len(prompt.ids) for prompt in encoded]
    finally:
        clf.forget()
        clf.share_prefix = shared_prefix_before
        if settings.gradient_checkpointing:
            clf.model.activation_checkpointing_disable()
