"""The stage that fetches a model and records its revision, so that later jobs need no network."""

import shutil
from pathlib import Path

from attriflow.data.readers.download import download_file
from attriflow.errors import AttriflowError
from attriflow.files import portable, write_json
from attriflow.models.loading.adapters import is_adapter_alone, read_card
from attriflow.models.loading.hub import BUILT_LOCALLY, locate, revision_of
from attriflow.stages.common.base_weights import BaseWeights
from attriflow.stages.common.running_job import NoInputs, RunningJob
from attriflow.study.plan.stage_settings import DownloadModelSettings

_ADAPTER_FILE_PREFIXES = (
    "adapter_",
    "attriflow",
    "tokenizer",
    "special_tokens",
    "added_tokens",
    "chat_template",
    "vocab",
    "merges",
    "config",
    "preprocessor_config",
    "modules",
    "sentence_bert_config",
)
_ADAPTER_FILE_SUFFIXES = (".json", ".safetensors", ".jinja", ".txt", ".model")
_POOLING_FOLDERS = "[0-9]*_*/"
"""A glob for the folders of a sentence encoder's modules, such as `1_Pooling`."""


def run(settings: DownloadModelSettings, inputs: NoInputs, job: RunningJob) -> None:
    model = settings.model
    name = model.id
    adapter = locate(model.adapter) if model.adapter else None
    folder = None if name.startswith(BUILT_LOCALLY) else locate(name, model.revision, with_code=model.trust_remote_code)
    if folder and not adapter and is_adapter_alone(folder):
        adapter = folder
        card = read_card(adapter)
        if not card["base"]:
            raise AttriflowError(
                f"The adapter {name} names no base model. Give the base as 'id', and this as 'adapter'."
            )
        name = card["base"]
        folder = locate(name, card["revision"], with_code=model.trust_remote_code)
    if folder and not any(folder.glob("*.safetensors")):
        raise AttriflowError(f"'{name}' has no safetensors weights, and pickled ones are not loaded. Convert it.")
    if adapter:
        _copy_adapter(adapter, job.out / "adapter")
    if model.checkpoint_url:
        download_file(model.checkpoint_url, job.out / f"checkpoint{Path(model.checkpoint_url).suffix}")
    job.facts.model_revision = revision_of(folder) if folder else None
    weights = BaseWeights(
        id=portable(name),
        revision=job.facts.model_revision,
        trust_remote_code=model.trust_remote_code,
        contents=settings.contents,
    )
    write_json(job.out / "model.json", weights.model_dump())


def _copy_adapter(source: Path, destination: Path) -> None:
    """Copy the files that loading an adapter needs, and leave others behind, such as a trainer's pickled state."""
    destination.mkdir()
    for file in source.iterdir():
        if file.name.startswith(_ADAPTER_FILE_PREFIXES) and file.suffix in _ADAPTER_FILE_SUFFIXES:
            shutil.copyfile(file, destination / file.name)
    if (source / "modules.json").exists():
        for folder in source.glob(_POOLING_FOLDERS):
            shutil.copytree(folder, destination / folder.name)
