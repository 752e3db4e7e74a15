"""The loss on which text classifiers are fine-tuned, with LoRA or whole."""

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
    """Yield the summed cross-entropy of the class logits for given indices, and each prompt's length."""
    encoded = [clf.prompter.encode(text) for text in texts]
    warn_of_cuts([prompt.words_cut for prompt in encoded], clf.prompter.max_tokens, "training input")
    shared = clf.share_prefix
    if settings.gradient_checkpointing:
        clf.share_prefix = False  # Recomputation cannot replay a cache.
        clf.model.activation_checkpointing_enable()
    clf.settle_shortcuts()

    def summed_loss(indices: list[int]) -> torch.Tensor:
        batch = [encoded[index] for index in indices]
        skipped = clf.shared_prefix_length(batch)
        with torch.autocast(clf.device.type, torch.bfloat16) if mixed_precision else nullcontext():
            # The prefix depends on the weights, so it is computed anew, with its gradient, once a batch.
            logits = clf.forward(batch, prefix=clf.compute_prefix(batch[0].ids[:skipped]) if skipped else None)
        targets = torch.tensor([labels[index] for index in indices], device=clf.device)
        return torch.nn.functional.cross_entropy(logits.double(), targets, reduction="sum")

    try:
        yield summed_loss, [len(one.ids) for one in encoded]
    finally:
        clf.forget()
        clf.share_prefix = shared
        if settings.gradient_checkpointing:
            clf.model.activation_checkpointing_disable()
