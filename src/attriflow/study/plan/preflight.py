"""Finding what a study lacks before any job starts: files, keys, access to the Hub, parts of a model, or a GPU."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from attriflow.cache.freshness import Freshness
from attriflow.cache.job import Job
from attriflow.data.references import gpt, replies
from attriflow.errors import first_line
from attriflow.models.config import Model
from attriflow.models.loading.adapters import is_adapter_alone, read_card
from attriflow.models.loading.hub import BUILT_LOCALLY
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.checkpoints import unfit_checkpoints
from attriflow.study.plan.slice_columns import missing_columns
from attriflow.study.plan.stage_settings import DownloadModelSettings, DownloadTokenizerSettings
from attriflow.study.plan.study_plan import Plan
from attriflow.study.plan.tuning import is_tuned, lacking_validation

_TRY_DEVICE = """
import sys
from attriflow.errors import AttriflowError
from attriflow.models.running.devices import pick_device
try:
    pick_device(sys.argv[1])
except AttriflowError as error:
    print(error)
"""


def missing_files(plan: Plan) -> list[str]:
    """A sentence for each path in the config that does not exist."""
    files = dict.fromkeys(item for job in plan.upstream("report") for item in job.files.items())
    return [
        f"'{key}' names {path}, which does not exist. Correct the path."
        for key, path in files
        if not Path(path).exists()
    ]


def missing_access(plan: Plan, state: Freshness, jobs: Sequence[Job]) -> list[str]:
    """A sentence for each API key, Hub repository, model file, column or validation split that these jobs lack.

    This asks the Hub.
    """
    problems: list[str | None] = [*incomplete_models(plan, jobs), *_unfit_seeds(plan, jobs)]
    if any(job.stage == "aggregate" for job in jobs):
        problems += missing_columns(plan, state)
    full_study = (plan.rehearses or plan).study
    repositories: list[tuple[str | None, str, str | None]] = []
    for job in jobs:
        match settings := job.settings:
            case stages.DownloadDataSettings():
                repositories.append((settings.dataset.id or settings.dataset.origin.hub_id, "dataset", None))
            case stages.DownloadModelSettings():
                model = settings.model
                repositories += [(model.id, "model", model.revision), (model.adapter, "model", None)]
            case stages.DownloadTokenizerSettings():
                repositories.append((settings.model, "model", None))
            case stages.PrepareSettings() if job.at.split == "validation" and is_tuned(full_study, job.at.dataset):
                dataset = full_study.datasets[job.at.dataset]
                problems.append(lacking_validation(job.at.dataset, dataset, settings.splits_used))
            case stages.LabelSettings() if settings.is_paid and requests_left(plan, state, job) != 0:
                problems.append(replies.open_study_replies(plan.root, settings.reference).missing_key())
    for name, kind, revision in dict.fromkeys(repositories):
        if name and not Path(name).is_absolute() and not name.startswith(BUILT_LOCALLY):
            problems.append(_hub_access(name, kind, revision))
    return list(dict.fromkeys(problem for problem in problems if problem))


def _unfit_seeds(plan: Plan, jobs: Sequence[Job]) -> Iterator[str]:
    """A sentence for each model of these jobs whose checkpoints, one for each seed, are copies or differ in labels."""
    downloaded = {job.at.model for job in jobs if job.stage == "download_model"}
    for name in dict.fromkeys(job.at.model for job in jobs if job.at.model):
        yield from unfit_checkpoints((plan.rehearses or plan).study, name, plan.hashes, asks_hub=name in downloaded)


def requests_left(plan: Plan, state: Freshness, job: Job) -> int | None:
    """How many API requests this job, which has GPT rank words, must still send. None until the test split is drawn."""
    if (test := state.result_of(str(job.needs["test"]))) is None:
        return None
    stored = replies.open_study_replies(plan.root, plan.settings(job.key, stages.LabelSettings).reference)
    return len(gpt.unanswered(test.examples(), test.read("split.json")["labels"], stored))


def missing_device(device: str) -> str | None:
    """Say why a CUDA device cannot be used. None if it can, or if `device` does not start with `cuda`.

    The check runs in a subprocess, so that this process need not import torch.
    """
    if not device.startswith("cuda"):
        return None
    problem = subprocess.run([sys.executable, "-P", "-c", _TRY_DEVICE, device], capture_output=True, text=True).stdout
    return f"{problem.strip()} On a cluster, `attriflow launch` sends the jobs to SLURM." if problem.strip() else None


def _hub_access(name: str, kind: str, revision: str | None) -> str | None:
    from huggingface_hub import auth_check, errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        if kind == "dataset":
            auth_check(name, repo_type=kind)
            return None
        cached = (try_to_load_from_cache(name, f, revision=revision) for f in ("config.json", "adapter_config.json"))
        if not any(isinstance(path, str) for path in cached):
            get_hf_file_metadata(hf_hub_url(name, "config.json", revision=revision), timeout=10)
    except errors.GatedRepoError:
        return f"The {kind} '{name}' is gated. Accept its licence on the Hub, then run `hf auth login` or set HF_TOKEN."
    except errors.RemoteEntryNotFoundError:
        return None  # The repository is there; an adapter has no config.json.
    except Exception as error:
        return (
            f"The {kind} '{name}' cannot be reached ({first_line(error)}). Check its id and the network; "
            "a gated or private one also needs `hf auth login` or HF_TOKEN."
        )
    return None


_VOCABULARIES = ("tokenizer.json", "*vocab*.txt", "*vocab*.json", "*.model", "*.spm", "*.tiktoken", "tekken.json")
"""Patterns for the names of the files from which transformers can build a tokenizer."""


def incomplete_models(plan: Plan, jobs: Sequence[Job]) -> Iterator[str]:
    """A sentence for each model or tokenizer that these jobs need, and that lacks a file."""
    job_keys = {job.key for job in jobs}
    weights_keys = {key for job in jobs for key in job.needed_as("weights")}
    for job in plan.jobs.values():
        # The Hub is not asked about a model that has been downloaded, so that a run needs no network.
        if job.key not in job_keys and not (job.key in weights_keys and job.settings.reads):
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
    files = _file_names(base, revision) if base else None
    adapter_files = _file_names(adapter, None) if adapter else []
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
