"""Fine-tuning all the weights of an image classifier."""

from collections.abc import Sequence
from pathlib import Path

import torch

from attriflow.data.records import Record
from attriflow.models.config import Finetune
from attriflow.models.running.fast_layers import fast_layers
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.models.running.precision import in_float32
from attriflow.models.training.loop import Progress, train


def multi_target_loss(logits: torch.Tensor, valid_classes: Sequence[Sequence[int]]) -> torch.Tensor:
    """The cross-entropy, summed over the rows, for images that may each have several correct classes.

    A row's target is the uniform distribution over its `valid_classes`.
    """
    targets = torch.zeros_like(logits)
    for row, classes in enumerate(valid_classes):
        targets[row, list(classes)] = 1 / len(classes)
    return torch.nn.functional.cross_entropy(logits, targets, reduction="sum")


def finetune(
    clf: ImageClassifier,
    records: Sequence[Record],
    settings: Finetune,
    seed: int,
    checkpoint: Path | None = None,
    progress: Progress = lambda done, total: None,
) -> list[float]:
    """Train all the weights of `clf` in place, in float32, and return the loss of each update."""

    def summed_loss(indices: list[int]) -> torch.Tensor:
        batch = [records[index] for index in indices]
        pixels = torch.stack([clf.pixels(record.image, record.id) for record in batch])
        valid_classes = [record.extra.get("valid_classes") or [record.label] for record in batch]
        return multi_target_loss(
            clf.forward(pixels.contiguous(memory_format=torch.channels_last)).float(), valid_classes
        )

    clf.model.requires_grad_(True)
    with in_float32([*clf.model.parameters(), *clf.model.buffers()]), fast_layers(clf.model):
        return train(clf.model, summed_loss, [1] * len(records), settings, seed, checkpoint, progress)
