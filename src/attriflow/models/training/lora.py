"""Fine-tuning a text classifier with LoRA."""

from collections.abc import Sequence
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from attriflow.data.text.parts import Input
from attriflow.errors import AttriflowError, suggest
from attriflow.models.config import Finetune
from attriflow.models.running.fast_layers import fast_layers
from attriflow.models.running.precision import HALF_PRECISIONS, without_autocast
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.training.loop import Progress, train
from attriflow.models.training.text_loss import label_loss
from attriflow.seeding import derive_seed, seeded_globals


def add_lora(clf: TextClassifier, settings: Finetune, seed: int) -> None:
    """Add a new LoRA adapter to the linear layers of `clf`.

    A classification head, and the pooler that feeds it, get no adapter: all their weights are made trainable.
    """
    model = clf.model
    heads = [name for name, child in model.named_children() if child is not model.base_model and [*child.parameters()]]
    if getattr(model.base_model, "pooler", None) is not None:
        heads.append("pooler")
    layers = {
        f"{model.base_model_prefix}.{name}": module
        for name, module in model.base_model.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and not name.startswith("pooler")
    }
    if settings.target_modules:
        layers = {name: layers[name] for name in _layers_ending_in(list(layers), settings.target_modules)}
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        lora_dropout=settings.dropout,
        target_modules=list(layers),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.values()),
        task_type="CAUSAL_LM" if clf.label_ids else "SEQ_CLS",
        modules_to_save=None if clf.label_ids else heads,
    )
    with seeded_globals(derive_seed(seed, "lora")):
        clf.model = get_peft_model(model, config)
    # PEFT widens the adapters of a half-precision model, but not the layers that it trains whole.
    for parameter in clf.model.parameters():
        if parameter.requires_grad and parameter.dtype in HALF_PRECISIONS:
            parameter.data = parameter.data.float()


def _layers_ending_in(layers: list[str], endings: list[str]) -> list[str]:
    """The layer names that have one of these endings. An ending that matches no layer is an error.

    PEFT passes over such an ending, which would hide a misspelling.
    """
    for ending in endings:
        if not any(f".{name}".endswith(f".{ending}") for name in layers):
            known = {name.rpartition(".")[2] for name in layers}
            raise AttriflowError(
                f"'target_modules' names '{ending}', which is no linear layer. {suggest(ending, known)}"
            )
    return [name for name in layers if f".{name}".endswith(tuple(f".{ending}" for ending in endings))]


def finetune(
    clf: TextClassifier,
    texts: Sequence[Input],
    labels: Sequence[int],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Add a LoRA adapter to `clf`, train it, and return the loss of each update."""
    with label_loss(clf, texts, labels, settings) as (loss, lengths):
        add_lora(clf, settings, seed)
        with fast_layers(clf.model), without_autocast(clf.model, clf.dtype):
            return train(clf.model, loss, lengths, settings, seed, checkpoint, progress)
