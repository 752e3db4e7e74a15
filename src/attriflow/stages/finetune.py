"""The stage that fine-tunes one model on one data set with one seed."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import AttriflowError, NotRepeatableWarning
from attriflow.files import sha256_json, write_json
from attriflow.models.loading.adapters import Card
from attriflow.models.training.loop import warn_of_divergence
from attriflow.seeding import derive_seed, seeded_globals
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import FinetuneSettings
from attriflow.tasks.protocol import trainer_for


@dataclass
class FinetuneInputs:
    weights: FinishedJob
    train: FinishedJob
    validation: FinishedJob


def run(settings: FinetuneSettings, inputs: FinetuneInputs, job: RunningJob) -> None:
    if (inputs.weights.folder / "adapter").exists():
        raise AttriflowError(
            "This model's 'id' is an adapter, which is used as it is. To fine-tune, name its base model."
        )
    with seeded_globals(derive_seed(settings.seed, "head")), job.passing_on_warnings():
        model = load_model(settings, ModelInputs(weights=inputs.weights), inputs.train, job, for_training=True)
    trainer = trainer_for(model.kind)
    train, validation = inputs.train.examples(), inputs.validation.examples()
    checkpoint = _checkpoint_path(settings, inputs, job.root)
    if checkpoint.exists():
        job.say("resuming from its checkpoint")
    with job.computing(), job.passing_on_warnings() as warning_classes:
        before = _accuracy(trainer.predicted_classes(model, validation), validation)
        started = time.perf_counter()
        losses = trainer.train(model, train, settings.finetune, settings.seed, checkpoint, job.progress)
        job.facts.training_seconds = time.perf_counter() - started
        warn_of_divergence(losses, len(inputs.train.read("split.json")["labels"]))
        after = _accuracy(trainer.predicted_classes(model, validation), validation)
    job.facts.deterministic = NotRepeatableWarning not in warning_classes
    trainer.save(model, settings.finetune, _card(settings, job), job.out, job.root / job.key)
    result = {"accuracy_before": before, "accuracy_after": after, "n_validation": len(validation), "losses": losses}
    write_json(job.out / "training.json", result)
    job.say(f"validation accuracy {before:.2f} before fine-tuning, {after:.2f} after")
    checkpoint.unlink(missing_ok=True)


def _checkpoint_path(settings: FinetuneSettings, inputs: FinetuneInputs, root: Path) -> Path:
    """The file in which a training saves its checkpoint.

    Its name is a hash of the training's settings and inputs, so that no other training resumes from it.
    """
    made_from = [result.provenance.outputs for result in (inputs.weights, inputs.train, inputs.validation)]
    return root / "checkpoints" / f"{sha256_json([settings.spec(), made_from])[:16]}.safetensors"


def _card(settings: FinetuneSettings, job: RunningJob) -> Card:
    """The content of the `attriflow.json` that is saved with trained weights.

    It lets attriflow load them later with the same base model and prompt.
    """
    spec = settings.classifier.spec()
    local_base = settings.machine.folder
    card: Card = {"base": local_base or job.facts.model_id, "revision": job.facts.model_revision}
    card |= {key: spec[key] for key in ("plain_text", "prompt", "chat_template", "system", "layers") if key in spec}
    if local_base:
        card["base_from_here"] = local_base
    return card


def _accuracy(predicted: list[int], records: list[Record]) -> float:
    valid = [record.extra.get("valid_classes") or [record.label] for record in records]
    return float(np.mean([guess in classes for guess, classes in zip(predicted, valid, strict=True)]))
