"""Fine-tuning all the weights of a text classifier."""

from collections.abc import Sequence
from pathlib import Path

import torch

from attriflow.data.text.parts import Input
from attriflow.files import write_json
from attriflow.models.config import Finetune
from attriflow.models.loading import adapters
from attriflow.models.running.fast_layers import fast_layers
from attriflow.models.running.precision import in_float32
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.training.loop import Progress, train
from attriflow.models.training.text_loss import label_loss


def finetune(
    clf: TextClassifier,
    texts: Sequence[Input],
    labels: Sequence[int],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Train all the weights of `clf` in place, and return the loss of each update.

    The weights are held in float32 meanwhile. A bfloat16 model computes in mixed precision.
    """
    mixed = clf.dtype == torch.bfloat16
    with label_loss(clf, texts, labels, settings, mixed) as (loss, lengths), in_float32(clf.model.parameters()):
        clf.model.requires_grad_(True)
        with fast_layers(clf.model):
            return train(clf.model, loss, lengths, settings, seed, checkpoint, progress)


def save(clf: TextClassifier, folder: Path, card: dict[str, object]) -> None:
    """Save `clf` as an ordinary transformers folder, with an `attriflow.json` that holds `card`: the prompt and labels
    of its training."""
    if clf.label_ids is None:
        clf.model.config.id2label = dict(enumerate(clf.labels_in_head_order))
        clf.model.config.label2id = {label: index for index, label in enumerate(clf.labels_in_head_order)}
    clf.model.save_pretrained(folder)
    clf.prompter.tokenizer.save_pretrained(folder)
    write_json(folder / adapters.CARD, card)
