"""Finding the files that a study's models lack, from the files' names alone."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from attriflow.models.config import Model
from attriflow.models.loading.adapters import is_adapter_alone, read_card
from attriflow.models.loading.hub import BUILT_LOCALLY
from attriflow.study.plan.jobs import Job, Plan
from attriflow.study.plan.stage_settings import DownloadModelSettings, DownloadTokenizerSettings

_VOCABULARIES = ("tokenizer.json", "*vocab*.txt", "*vocab*.json", "*.model", "*.spm", "*.tiktoken", "tekken.json")
"""transformers builds a tokenizer from any of these."""


def incomplete_models(plan: Plan, waiting: Sequence[Job]) -> Iterator[str]:
    """A sentence for each model or tokenizer that these jobs need, and that lacks a file."""
    waiting_keys = {job.key for job in waiting}
    needed = {key for job in waiting for key in job.needed_as("weights")}
    for job in plan.jobs.values():
        # The Hub is not asked about a model that has been downloaded, so that a run needs no network.
        if job.key not in waiting_keys and not (job.key in needed and job.settings.reads):
            continue
        match settings := job.settings:
            case DownloadModelSettings() if not settings.model.id.startswith(BUILT_LOCALLY):
                used_on = [plan.study.datasets[name] for name in settings.model.datasets or plan.study.datasets]
                reads_text = bool(job.at.reference) or any(dataset.inputs == "text" for dataset in used_on)
                yield from _lacking(settings.model, reads_text)
            case DownloadTokenizerSettings() if Path(settings.model).is_absolute() and settings.id is None:
                yield f"{settings.model} has no tokenizer.json. Add it, or name another 'length_buckets.tokenizer'."


def _lacking(model: Model, reads_text: bool) -> Iterator[str]:
    base, revision, adapter = model.id, model.revision, model.adapter
    if not adapter and Path(base).is_absolute() and is_adapter_alone(Path(base)):
        card = read_card(Path(base))
        base, revision, adapter = card["base"], card["revision"], base
    files, adapter_files = _file_names(base, revision) if base else None, _file_names(adapter, None) if adapter else []
    # Only its download shows the base of an adapter on the Hub.
    if files is None or adapter_files is None or "adapter_config.json" in files:
        return
    if "config.json" not in files:
        yield f"The model '{base}' has no config.json. Give the folder that `save_pretrained` wrote."
    elif not any(name.endswith(".safetensors") for name in files):
        yield f"The model '{base}' has no safetensors weights, and pickled ones are not loaded. Convert it."
    elif reads_text and not model.trust_remote_code and not _has_vocabulary([*files, *adapter_files]):
        yield f"The model '{base}' has no tokenizer. Save one beside it, with `tokenizer.save_pretrained`."


def _has_vocabulary(files: list[str]) -> bool:
    return any(fnmatch(name, pattern) for name in files for pattern in _VOCABULARIES)


def _file_names(model: str, revision: str | None) -> list[str] | None:
    """The files of a folder or of a Hub repository. None if they cannot be listed, which other checks report."""
    if Path(model).is_dir():
        return [file.name for file in Path(model).iterdir()]
    if Path(model).is_absolute():
        return None
    from huggingface_hub import model_info

    try:
        return [file.rfilename for file in model_info(model, revision=revision, timeout=10).siblings or ()] or None
    except Exception:  # A cached model works without the Hub.
        return None
