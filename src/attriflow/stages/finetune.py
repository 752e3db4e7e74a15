"""Fine-tune one model on one data set with one seed."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from attriflow.data.records import Record
from attriflow.errors import AttriflowError, NotRepeatableWarning
from attriflow.files import sha256_json, write_json
from attriflow.models import adapters, image_training, lora, whole
from attriflow.models.image import ImageClassifier
from attriflow.models.language import LanguageModel
from attriflow.models.text import TextClassifier
from attriflow.seeding import derive_seed, seeded_globals
from attriflow.stages.classifier import ModelInputs, load_classifier
from attriflow.stages.runner import Run
from attriflow.study.finished import Result
from attriflow.study.stage_settings import FinetuneSettings


@dataclass
class FinetuneInputs:
    weights: Result
    train: Result
    validation: Result


def run(settings: FinetuneSettings, inputs: FinetuneInputs, job: Run) -> None:
    if (inputs.weights.folder / "adapter").exists():
        raise AttriflowError(
            "This model's 'id' is an adapter, which is used as it is. To fine-tune, name its base model."
        )
    with seeded_globals(derive_seed(settings.seed, "head")), job.passing_on_warnings():
        classifier = load_classifier(
            settings, ModelInputs(weights=inputs.weights), inputs.train, job, for_training=True
        )
    assert not isinstance(classifier, LanguageModel), "the config allows no training for generation"
    train, validation = inputs.train.examples(), inputs.validation.examples()
    checkpoint = _checkpoint(settings, inputs, job.root)
    if checkpoint.exists():
        job.say("resuming from its checkpoint")
    with job.computing(), job.passing_on_warnings() as warned:
        before, started = _accuracy(classifier, validation), time.perf_counter()
        losses = _train(classifier, train, settings, checkpoint, job)
        job.facts.training_seconds = time.perf_counter() - started
        after = _accuracy(classifier, validation)
    job.facts.deterministic = NotRepeatableWarning not in warned
    if isinstance(classifier, TextClassifier):
        _save_text_model(classifier, settings, job)
    else:
        weights = {name: tensor.contiguous().clone() for name, tensor in classifier.model.state_dict().items()}
        save_file(weights, job.out / "weights.safetensors")
    result = {"accuracy_before": before, "accuracy_after": after, "n_validation": len(validation), "losses": losses}
    write_json(job.out / "training.json", result)
    job.say(f"validation accuracy {before:.2f} before fine-tuning, {after:.2f} after")
    checkpoint.unlink(missing_ok=True)


def _checkpoint(settings: FinetuneSettings, inputs: FinetuneInputs, root: Path) -> Path:
    """It is named after all that decides the result, so that no other training can resume from it."""
    made_from = [result.record.outputs for result in (inputs.weights, inputs.train, inputs.validation)]
    return root / "checkpoints" / f"{sha256_json([settings.spec(), made_from])[:16]}.safetensors"


def _train(
    classifier: TextClassifier | ImageClassifier,
    train: list[Record],
    settings: FinetuneSettings,
    checkpoint: Path,
    job: Run,
) -> list[float]:
    training, seed = settings.finetune, settings.seed
    if not isinstance(classifier, TextClassifier):
        return image_training.finetune(classifier, train, training, seed, checkpoint, job.progress)
    texts, labels = classifier.checked([record.content for record in train]), [record.label for record in train]
    trainer = whole.finetune if training.method == "whole" else lora.finetune
    return trainer(classifier, texts, labels, training, seed, checkpoint, job.progress)


def _save_text_model(classifier: TextClassifier, settings: FinetuneSettings, job: Run) -> None:
    """With a card from which the library loads it as it was trained."""
    given, local_base = settings.classifier.spec(), settings.machine.folder
    card = {"base": local_base or job.facts.model_id, "revision": job.facts.model_revision, "labels": classifier.labels}
    kept = ["plain_text", *(("prompt", "chat_template", "system") if classifier.label_ids else ())]
    card |= {key: given[key] for key in kept if key in given}
    if settings.finetune.method == "whole":
        whole.save(classifier, job.out / "whole", dict(card))
        return
    if "layers" in given:
        card["layers"] = given["layers"]
    if local_base:
        card["base_from_here"] = os.path.relpath(local_base, (job.root / job.key / "adapter").resolve())
    adapters.save(classifier.model, job.out / "adapter", card)


def _accuracy(classifier: TextClassifier | ImageClassifier, records: list[Record]) -> float:
    predicted = classifier.logits([record.content for record in records]).argmax(axis=1)
    valid = [record.extra.get("valid_classes") or [record.label] for record in records]
    return float(np.mean([guess in classes for guess, classes in zip(predicted, valid, strict=True)]))
