"""Checking that checkpoints which were trained elsewhere, one for each seed, can stand for the seeds of one model."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.finished import FinishedJobs
from attriflow.errors import AttriflowError
from attriflow.files import read_model_json
from attriflow.models.config import Model
from attriflow.models.loading.adapters import CARD
from attriflow.models.loading.hub import BUILT_LOCALLY
from attriflow.study.config.study import Study

_NOT_INDEPENDENT = "so they are not independent trainings. Correct the checkpoints, or remove one of the 'seeds'."
_UNNAMED_CLASSES = ["LABEL_0", "LABEL_1"]
"""The classes of a model whose config.json names none."""


def weights_key(name: str, model: Model, seed: int | None) -> str:
    """The key of the job that fetches the named model's weights for this seed."""
    return f"downloads/models/{name}@seed-{seed}" if model.has_checkpoint_per_seed else f"downloads/models/{name}"


def unfit_checkpoints(study: Study, name: str, hashes: FileHashes, asks_hub: bool) -> Iterator[str]:
    """A sentence if two seeds' checkpoints of the named model have the same weights, and one if their labels differ.

    A checkpoint that is missing, or is on the Hub without `asks_hub`, is passed over.
    """
    model = study.models[name]
    if not model.has_checkpoint_per_seed or model.finetune:  # Fine-tuning gives each seed its own weights and labels.
        return
    weights: dict[int, Hashable] = {}
    labels: dict[int, list[str]] = {}
    for seed in study.seeds:
        checkpoint = model.for_seed(seed)
        parts = {
            (checkpoint.id, checkpoint.revision): (model.id, model.revision),
            (checkpoint.adapter, None): (model.adapter, None),
            (checkpoint.checkpoint, None): (model.checkpoint, None),
        }
        # A part that is the same for all seeds, such as the adapters' base model, need not be hashed.
        sources = [
            (source, revision)
            for (source, revision), written in parts.items()
            if source and (source, revision) != written
        ]
        digests = tuple(_weight_hashes(source, revision, hashes, asks_hub) for source, revision in sources)
        if digests and all(digests) and not checkpoint.checkpoint_url:
            weights[seed] = digests
        trained = (checkpoint.adapter, None) if checkpoint.adapter else (checkpoint.id, checkpoint.revision)
        if class_names := _class_names(*trained, asks_hub):
            labels[seed] = class_names
    if twins := _equal_seeds(weights):
        yield f"The checkpoints of 'models.{name}' for the seeds {twins} have the same weights, {_NOT_INDEPENDENT}"
    seed_by_labels = {", ".join(class_names): seed for seed, class_names in reversed(labels.items())}
    if len(seed_by_labels) > 1:
        listed = "; ".join(f"seed {seed} has {names}" for names, seed in reversed(seed_by_labels.items()))
        yield (
            f"The checkpoints of 'models.{name}' disagree on their labels: {listed}. "
            "Give them the same 'id2label' in the same order, or list them as separate models."
        )


def refuse_equal_outputs(study: Study, finished: FinishedJobs) -> None:
    """Raise an error if two seeds' checkpoints of a model gave exactly the same outputs on a data set's test examples.

    That finds the copies that the files' hashes miss: weights that were saved again, or that were not yet downloaded.
    """
    for name, model in study.models.items():
        for dataset in study.datasets if model.has_checkpoint_per_seed and not model.finetune else ():
            jobs = finished.select("predict", dataset=dataset, model=name)
            if twins := _equal_seeds({job.provenance.seed or 0: job.digest for job in jobs}):
                raise AttriflowError(
                    f"The checkpoints of 'models.{name}' for the seeds {twins} give the same outputs on all of "
                    f"'{dataset}', {_NOT_INDEPENDENT}"
                )


def _equal_seeds(by_seed: Mapping[int, Hashable]) -> str:
    """The first two seeds with equal values, as in "0 and 2", or "" if all values differ."""
    first_seed: dict[Hashable, int] = {}
    for seed, value in by_seed.items():
        if first_seed.setdefault(value, seed) != seed:
            return f"{first_seed[value]} and {seed}"
    return ""


def _weight_hashes(source: str, revision: str | None, hashes: FileHashes, asks_hub: bool) -> frozenset[str]:
    """The SHA-256 of each file of weights at a local path or in a Hub repository. Empty if they cannot be found."""
    if (path := Path(source)).is_absolute():
        return frozenset(map(hashes.of_file, filter(Path.is_file, [path, *path.glob("*.safetensors")])))
    if asks_hub and not source.startswith(BUILT_LOCALLY):
        from huggingface_hub import model_info

        with suppress(Exception):  # Another check reports a repository that cannot be reached.
            files = model_info(source, revision=revision, files_metadata=True, timeout=10).siblings or ()
            return frozenset(file.lfs.sha256 for file in files if file.lfs and file.rfilename.endswith(".safetensors"))
    return frozenset()


def _class_names(source: str, revision: str | None, asks_hub: bool) -> list[str]:
    """The names of the classes that a checkpoint was trained on, in the order of its outputs. Empty if unknown."""
    card = _small_file(source, revision, CARD, asks_hub)
    if card and (labels := read_model_json(card).get("labels")):
        return list(map(str, labels))
    config_file = _small_file(source, revision, "config.json", asks_hub)
    if not config_file:
        return []
    config = read_model_json(config_file)
    by_index = config.get("id2label") or {}
    names = [by_index.get(str(index)) for index in range(len(by_index))] or config.get("label_names")  # The last: timm.
    return list(map(str, names or _UNNAMED_CLASSES))


def _small_file(source: str, revision: str | None, name: str, asks_hub: bool) -> Path | None:
    """The path of a checkpoint's file of this name, which is fetched if it is on the Hub. None if there is none."""
    if Path(source).is_absolute():
        return Path(source, name) if Path(source, name).is_file() else None
    if asks_hub and not source.startswith(BUILT_LOCALLY):
        from huggingface_hub import hf_hub_download

        with suppress(Exception):  # Another check reports a repository that cannot be reached.
            return Path(hf_hub_download(source, name, revision=revision))
    return None
