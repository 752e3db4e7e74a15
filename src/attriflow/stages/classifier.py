"""The classifier that a job works on, from its inputs."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch

from attriflow.errors import AttriflowError
from attriflow.models.adapters import CARD
from attriflow.models.devices import pick_device
from attriflow.models.image import ImageClassifier
from attriflow.models.language import LanguageModel
from attriflow.models.text import TextClassifier
from attriflow.stages.download_model import BaseWeights
from attriflow.stages.runner import Run
from attriflow.study.finished import Result
from attriflow.study.stage_settings import RunSettings

Classifier = TextClassifier | LanguageModel | ImageClassifier


@dataclass(kw_only=True)
class ModelInputs:
    """The inputs from which a job loads its classifier."""

    weights: Result
    trained: Result | None = None


def load_classifier(
    settings: RunSettings, inputs: ModelInputs, split: Result, job: Run, for_training: bool = False
) -> Classifier:
    pick_device(settings.machine.device)  # A missing GPU shows before gigabytes of weights are read.
    base = BaseWeights.of(inputs.weights, settings.reads, settings.machine)
    build = _text if settings.classifier.inputs == "text" else _image
    classifier = build(settings, inputs, base, split, for_training)
    note_model(job, base, classifier.device)
    return classifier


def note_model(job: Run, base: BaseWeights, device: torch.device) -> None:
    job.facts.model_id, job.facts.model_revision = base.id, base.revision
    job.facts.device = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def _text(
    settings: RunSettings, inputs: ModelInputs, base: BaseWeights, split: Result, for_training: bool
) -> Classifier:
    from attriflow.models.checkpoints import Checkpoint
    from attriflow.models.text_loading import Wording, build_classifier, build_language_model

    wanted, machine, trained = settings.classifier, settings.machine, inputs.trained
    stored_adapter = (trained or inputs.weights).folder / "adapter"
    adapter = stored_adapter if stored_adapter.exists() else None
    folder = trained.folder / "whole" if trained and not adapter else base.find(machine)
    # Weights that attriflow trained elsewhere keep their own prompt, unless they are trained again here.
    brings_prompt = not (trained or for_training or wanted.generates) and ((adapter or folder) / CARD).exists()
    checkpoint = Checkpoint(folder, base.name_on(machine), adapter, base.trust_remote_code)
    wording = Wording() if brings_prompt else Wording(wanted.prompt, wanted.system or "", wanted.chat_template)
    classifier: TextClassifier | LanguageModel
    if wanted.generates:
        classifier = build_language_model(
            checkpoint, wording, device=machine.device, dtype=wanted.dtype, layers=wanted.layers
        )
    else:
        classifier = build_classifier(
            checkpoint,
            wording,
            split.read("split.json")["labels"],
            device=machine.device,
            dtype=wanted.dtype,
            layers=wanted.layers,
            new_head=for_training,
            prompt_heads=False,
        )
    # Merging is faster, but half precision would round the adapter away.
    if adapter and classifier.dtype.itemsize >= 4:
        classifier.model = classifier.model.merge_and_unload()
    return classifier


def _image(
    settings: RunSettings, inputs: ModelInputs, base: BaseWeights, split: Result, for_training: bool
) -> Classifier:
    from attriflow.models.image_loading import build_image_classifier, load_checkpoint, place

    machine, data = settings.machine, split.read("split.json")
    checkpoint = machine.checkpoint or next(inputs.weights.folder.glob("checkpoint*"), None)
    weights = inputs.trained.folder / "weights.safetensors" if inputs.trained else checkpoint
    classifier = build_image_classifier(
        None if base.is_architecture else base.find(machine),
        base.name_on(machine),
        labels=data["labels"] if weights or for_training else None,
        trust_remote_code=base.trust_remote_code,
    )
    if weights:
        load_checkpoint(classifier, Path(weights))
    classes, wanted = len(classifier.labels), len(data["labels"])
    if classes != wanted and not (data.get("labels_are_indices") and wanted <= classes):
        raise AttriflowError(
            f"'{base.id}' has {classes} classes and the data has {wanted}. "
            "Add 'finetune' to the model, or give the model's own class numbers as class_index in a labels.csv."
        )
    if settings.classifier.hook:
        import_module(f"attriflow.{settings.classifier.hook}").adapt(classifier)
    return place(classifier, machine.device, settings.classifier.dtype)
