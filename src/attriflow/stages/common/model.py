"""Loading the model that a job works on, from the results of its download and its fine-tuning."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from attriflow.cache.finished import FinishedJob
from attriflow.files import sha256_json
from attriflow.methods.examples import Model
from attriflow.models.running.devices import pick_device
from attriflow.stages.common.base_weights import BaseWeights
from attriflow.stages.common.kept_model import KEEPER
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import ModelJobSettings
from attriflow.tasks.protocol import LoadOptions, StudyModel, task_for


@dataclass(kw_only=True)
class ModelInputs:
    """The inputs from which a job loads its model."""

    weights: FinishedJob
    """The job that downloaded the model."""
    trained: FinishedJob | None = None
    """The job that fine-tuned the model, if it is fine-tuned."""


def load_model(
    settings: ModelJobSettings, inputs: ModelInputs, split: FinishedJob, job: RunningJob, for_training: bool = False
) -> Model:
    """Load a job's model onto its device, with the class names of `split`, and note the model in the job's
    provenance."""
    classifier, machine = settings.classifier, settings.machine
    split_facts = split.read("split.json")
    pick_device(machine.device)  # A missing GPU shows before gigabytes of weights are read.
    base = BaseWeights.from_download(inputs.weights, settings.reads, machine)
    options = LoadOptions(
        prompt=classifier.prompt,
        system=classifier.system or "",  # None would leave it to the checkpoint's card.
        chat_template=classifier.chat_template,
        labels=split_facts["labels"],
        layers=classifier.layers,
        device=machine.device,
        dtype=classifier.dtype,
        trust_remote_code=base.trust_remote_code,
    )
    stored = StudyModel(
        name=base.name_on(machine),
        find_base=lambda: base.find(machine),
        download=inputs.weights.folder,
        trained=inputs.trained.folder if inputs.trained else None,
        checkpoint=Path(machine.checkpoint) if machine.checkpoint else None,
        options=options,
        labels_are_indices=bool(split_facts.get("labels_are_indices")),
        hook=classifier.hook,
        is_trained_next=for_training,
    )
    # A job's digest covers its files, and the download's covers the hashes of a local model's.
    files = [(str(source.folder), source.digest) for source in (inputs.weights, inputs.trained) if source]
    key = sha256_json([files, classifier.model_dump(), machine.model_dump(), options, stored.labels_are_indices])
    load = partial(task_for(classifier.kind).load_for_study, stored)
    model = load() if for_training else KEEPER.get(key, load)
    note_model(job, base, model.device)
    return model


def note_model(job: RunningJob, base: BaseWeights, device: torch.device) -> None:
    """Note in the job's provenance which weights it runs, and on which device."""
    job.facts.model_id, job.facts.model_revision = base.id, base.revision
    job.facts.device = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
