"""Compares our LoRA fine-tuning with transformers' Trainer, on the same batches and learning rates."""

import tempfile
from collections.abc import Iterator

import numpy as np
import torch
import transformers
from torch import Tensor

import attriflow
from attriflow.data.records import Record
from attriflow.models.config import Finetune
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.models.training import loop, lora
from benchmarks.inputs import LARGE_SMOLLM2, plain_batch, sentences, smollm2
from benchmarks.timing import Pair

_TRAINERS_BATCH = 8
"""On a CPU the Trainer is fastest if it accumulates an update over small batches, which need less padding."""


def pairs() -> Iterator[Pair]:
    """Train the small model with our defaults, and the large one with the prompt and settings of DMDIntel's study."""
    yield _pair("SmolLM2-135M", smollm2(), sentences(160, "train"), Finetune())
    large = attriflow.load_text_classifier(
        LARGE_SMOLLM2,
        system="You classify the sentiment of product reviews. Reply with one word, negative or positive, and nothing "
        "else.",
        prompt="Review: {text}\nIs this review negative or positive?",
        labels=["negative", "positive"],
        device="cpu",
        dtype="bfloat16",
    )
    settings = Finetune(rank=16, alpha=32, learning_rate=2e-4, batch_size=32)
    yield _pair("SmolLM2-1.7B in bfloat16", large, sentences(64, "train", words=(15, 40)), settings, is_long=True)


def _pair(title: str, clf: TextClassifier, records: list[Record], settings: Finetune, is_long: bool = False) -> Pair:
    texts, labels = [record.text or "" for record in records], [record.label for record in records]
    clf.logits(texts[:1])  # This reads the weights from the disk, which neither side should pay for.

    def ours() -> list[float]:
        losses = lora.finetune(clf, texts, labels, settings, seed=0)
        clf.model = clf.model.unload()
        return losses

    def theirs() -> list[float]:
        lora.add_lora(clf, settings, seed=0)
        losses = _train_with_trainer(clf, texts, labels, settings)
        clf.model = clf.model.unload().eval()
        return losses

    def agree(our_losses: list[float], their_losses: list[float]) -> str:
        gap = np.abs(np.subtract(our_losses, their_losses)).max()
        assert gap < (0.05 if clf.dtype == torch.bfloat16 else 0.005), f"{our_losses} against {their_losses}"
        return f"each update's loss equal to {gap:.0e}"

    return Pair(f"LoRA, {len(texts)} texts, {title}", "Trainer with PEFT", ours, theirs, agree, 0.5, is_long)


def _train_with_trainer(clf: TextClassifier, texts: list[str], labels: list[int], settings: Finetune) -> list[float]:
    """Train the adapter of `clf` with the fastest Trainer that we know how to set up, and return each update's loss.

    It gets our batches of similar lengths, computes logits only at the last position, recomputes nothing, and uses
    fused AdamW. A bfloat16 model runs under autocast, without which PEFT would compute its adapters in float32.
    """
    updates = loop.plan_updates([len(clf.encode(text).ids) for text in texts], settings, seed=0)
    losses = []

    def collate(indices: list[int]) -> dict[str, Tensor]:
        targets = torch.tensor([labels[index] for index in indices])
        return {**plain_batch(clf, [texts[index] for index in indices]), "targets": targets}

    class LastPositionTrainer(transformers.Trainer):
        def compute_loss(self, model: torch.nn.Module, inputs: dict[str, Tensor], **_: object) -> Tensor:
            targets = inputs.pop("targets")
            logits = model(**inputs, logits_to_keep=1, use_cache=False).logits[:, -1, clf.label_ids]
            loss = torch.nn.functional.cross_entropy(logits.float(), targets)
            losses.append(loss.item())
            return loss

    trained = [parameter for parameter in clf.model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: loop.share_of_peak_rate(step, len(updates)))
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=_TRAINERS_BATCH,
            gradient_accumulation_steps=settings.batch_size // _TRAINERS_BATCH,
            num_train_epochs=1,
            train_sampling_strategy="sequential",
            bf16=clf.dtype == torch.bfloat16,
            use_cpu=True,
            remove_unused_columns=False,
            save_strategy="no",
            disable_tqdm=True,
        )
        in_order = [index for update in updates for index in update]
        trainer = LastPositionTrainer(clf.model, arguments, collate, in_order, optimizers=(optimizer, schedule))
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return np.reshape(losses, (len(updates), -1)).mean(1).tolist()
