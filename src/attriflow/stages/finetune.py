"""The stage that fine-tunes one model on one data set with one seed."""

from dataclasses import dataclass

import numpy as np

from attriflow.cache.finished import FinishedJob
from attriflow.cache.training_checkpoint import checkpoint_path
from attriflow.data.records import Record
from attriflow.errors import AttriflowError, NotRepeatableWarning
from attriflow.files import write_json
from attriflow.models.loading.adapters import Card
from attriflow.models.training.loop import warn_of_divergence
from attriflow.seeding import derive_seed, seeded_globals
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.stages.common.step_timer import StepTimer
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
    checkpoint = checkpoint_path(job.root, settings, inputs.weights, inputs.train, inputs.validation)
    if checkpoint.exists():
        job.say("resuming from its checkpoint")
    timer = StepTimer()

    def progress(done: int, total: int) -> None:
        timer.note(done)
        job.progress(done, total)

    with job.passing_on_warnings() as warning_classes:
        before = _accuracy(trainer.predicted_classes(model, validation), validation)
        losses = trainer.train(model, train, settings.finetune, settings.seed, checkpoint, progress)
        warn_of_divergence(losses, len(inputs.train.read("split.json")["labels"]))
        with job.computing():
            after = _accuracy(trainer.predicted_classes(model, validation), validation)
    # The first validation also warms the model up, so the time of the second stands for both.
    job.facts.compute_seconds = 2 * job.facts.compute_seconds + timer.seconds
    job.facts.training_seconds = timer.seconds
    job.facts.deterministic = NotRepeatableWarning not in warning_classes
    trainer.save(model, settings.finetune, _card(settings, job), job.out, job.root / job.key)
    result = {"accuracy_before": before, "accuracy_after": after, "n_validation": len(validation), "losses": losses}
    write_json(job.out / "training.json", result)
    job.say(f"validation accuracy {before:.2f} before fine-tuning, {after:.2f} after")
    checkpoint.unlink(missing_ok=True)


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
