"""Fine-tuning a text classifier with LoRA."""

from collections.abc import Sequence
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from attriflow.models.config import Finetune
from attriflow.models.fused_lora import fused
from attriflow.models.text import TextClassifier
from attriflow.models.training import Progress, train
from attriflow.seeding import derive_seed, seeded_globals


def add_lora(clf: TextClassifier, settings: Finetune, seed: int) -> None:
    """Adapt every linear layer. A classification head, and the pooler that feeds it, are trained whole."""
    model = clf.model
    heads = [name for name, child in model.named_children() if child is not model.base_model and [*child.parameters()]]
    heads += ["pooler"] if getattr(model.base_model, "pooler", None) is not None else []
    layers = {
        f"{model.base_model_prefix}.{name}": module
        for name, module in model.base_model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and not name.startswith("pooler")
    }
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.values()),
        task_type="CAUSAL_LM" if clf.label_ids else "SEQ_CLS",
        modules_to_save=None if clf.label_ids else heads,
    )
    with seeded_globals(derive_seed(seed, "lora")):
        clf.model = get_peft_model(model, config)


def finetune(
    clf: TextClassifier,
    texts: Sequence[str],
    labels: Sequence[int],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Add an adapter to `clf` and train it on the cross-entropy of the class logits. Returns the loss curve."""
    encoded = [clf.prompter.encode(text) for text in texts]
    shared = clf.share_prefix
    if settings.gradient_checkpointing:
        clf.share_prefix = False  # Recomputation cannot replay a cache.
        clf.model.activation_checkpointing_enable()
    clf.skipped(encoded)  # Settles whether the prefix can be shared, before dropout is switched on.
    add_lora(clf, settings, seed)

    def summed_loss(indices: list[int]) -> torch.Tensor:
        batch = [encoded[index] for index in indices]
        skipped = clf.skipped(batch)
        # The prefix depends on the adapter, so it is computed anew, with its gradient, once a batch.
        logits = clf.forward(batch, prefix=clf.compute_prefix(batch[0].ids[:skipped]) if skipped else None)
        targets = torch.tensor([labels[index] for index in indices], device=clf.device)
        return torch.nn.functional.cross_entropy(logits.double(), targets, reduction="sum")

    try:
        with fused(clf.model):
            lengths = [len(one.ids) for one in encoded]
            return train(clf.model, summed_loss, lengths, settings, seed, checkpoint, progress)
    finally:
        clf.share_prefix = shared
        if settings.gradient_checkpointing:
            clf.model.activation_checkpointing_disable()
