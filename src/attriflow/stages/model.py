"""The model that a job works on, from its inputs."""

from dataclasses import dataclass
from pathlib import Path

import torch

from attriflow.cache.finished import FinishedJob
from attriflow.methods.examples import Model
from attriflow.models.running.devices import pick_device
from attriflow.stages.base_weights import BaseWeights
from attriflow.stages.running_job import RunningJob
from attriflow.study.plan.stage_settings import ModelJobSettings
from attriflow.tasks.protocol import Loading, StudyModel, task_for


@dataclass(kw_only=True)
class ModelInputs:
    """The inputs from which a job loads its model."""

    weights: FinishedJob
    trained: FinishedJob | None = None


def load_model(
    settings: ModelJobSettings, inputs: ModelInputs, split: FinishedJob, job: RunningJob, for_training: bool = False
) -> Model:
    wanted, machine, data = settings.classifier, settings.machine, split.read("split.json")
    pick_device(machine.device)  # A missing GPU shows before gigabytes of weights are read.
    base = BaseWeights.of(inputs.weights, settings.reads, machine)
    options = Loading(
        prompt=wanted.prompt,
        system=wanted.system or "",  # None would leave it to the checkpoint's card.
        chat_template=wanted.chat_template,
        labels=data["labels"],
        layers=wanted.layers,
        device=machine.device,
        dtype=wanted.dtype,
        trust_remote_code=base.trust_remote_code,
    )
    stored = StudyModel(
        name=base.name_on(machine),
        find_base=lambda: base.find(machine),
        download=inputs.weights.folder,
        trained=inputs.trained.folder if inputs.trained else None,
        checkpoint=Path(machine.checkpoint) if machine.checkpoint else None,
        options=options,
        labels_are_indices=bool(data.get("labels_are_indices")),
        hook=wanted.hook,
        is_trained_next=for_training,
    )
    model = task_for(wanted.kind).load_for_study(stored)
    note_model(job, base, model.device)
    return model


def note_model(job: RunningJob, base: BaseWeights, device: torch.device) -> None:
    job.facts.model_id, job.facts.model_revision = base.id, base.revision
    job.facts.device = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
