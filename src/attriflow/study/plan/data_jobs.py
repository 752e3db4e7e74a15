"""Planning the jobs that all models and seeds share: downloads, data splits, and reference rationales."""

from pathlib import Path

from attriflow import limits
from attriflow.cache.code_hashes import hash_code
from attriflow.cache.job import Job
from attriflow.cache.provenance import Coordinates
from attriflow.data.config import SPLITS, Dataset, Reference
from attriflow.data.readers.table_sizes import require_tables
from attriflow.data.registry import LEXICON, SOURCES, Source
from attriflow.data.sources.table import table_files
from attriflow.errors import AttriflowError
from attriflow.limits import require_file
from attriflow.methods.registry import METHODS
from attriflow.models.config import Model
from attriflow.models.loading.adapters import is_adapter_alone, read_card
from attriflow.study.config.study import Study
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.checkpoints import weights_key
from attriflow.study.plan.study_plan import Plan
from attriflow.study.plan.tuning import is_tuned


class DataJobs:
    """Adds the jobs for downloads, data splits and reference rationales to a plan, each with the jobs that it needs."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.study = plan.study
        self.content_hash = plan.hashes.of_content

    def add(self, job: Job, *reads: str | Path | None) -> str:
        """Add a job unless the plan has it, and return its key.

        `reads` are the user's files that the job opens. Hub ids and None among them are passed over.
        """
        paths = [str(path) for path in reads if path and Path(path).is_absolute()]
        job.settings.reads = {path: digest for path in paths if (digest := self.content_hash(path))}
        self.plan.jobs.setdefault(job.key, job)
        self.require_room(0)
        return job.key

    def require_room(self, more_jobs: int) -> None:
        """Raise if adding `more_jobs` jobs would take the study past the limit on its number of jobs."""
        if len(self.plan.jobs) + more_jobs > limits.JOBS:
            raise AttriflowError(
                f"The study needs more than {limits.JOBS:,} jobs, which is the limit. Jobs multiply with data sets, "
                "models, seeds, methods and a sweep's values. List fewer, or raise 'shard_size' for many examples."
            )

    def source(self, name: str) -> dict[str, str]:
        """Add the job that downloads a data set, and return `{"source": its key}`.

        Empty if the data set needs no download.
        """
        dataset = self.study.datasets[name]
        if dataset.path or not dataset.origin.download:
            return {}
        if dataset.origin.shares_download_of:
            return self._shared_download(SOURCES[dataset.origin.shares_download_of])
        download = Dataset(
            **dataset.model_dump(include={"source", "id", "subset", "revision", "labels", "columns", "task"})
        )
        used = splits_used(self.study, name)
        if "validation" not in used and is_tuned(self.study, name):
            used = ["validation", *used]
        splits = used if dataset.origin.download == "by_split" and "train" not in used else None
        settings = stages.DownloadDataSettings(dataset=download, splits=splits)
        return {"source": self.add(Job(f"downloads/data/{name}", settings))}

    def _shared_download(self, source: Source) -> dict[str, str]:
        settings = stages.DownloadDataSettings(dataset=Dataset(source=source.name))
        return {"source": self.add(Job(f"downloads/data/_{source.module}", settings))}

    def split(self, name: str, split: str) -> str:
        """Add the job that draws this split of the named data set, and return its key."""
        dataset, key = self.study.datasets[name], f"data/{name}/{split}"
        if key in self.plan.jobs:
            return key
        # Data that is too large is refused before it is hashed.
        if dataset.path and dataset.origin.reads_tables and Path(dataset.path).exists():
            require_tables(table_files(Path(dataset.path)))
        elif dataset.path and Path(dataset.path).is_file():
            require_file(Path(dataset.path))
        settings = stages.PrepareSettings(
            at=Coordinates(dataset=name, split=split),
            dataset=dataset,
            content=self.content_hash(dataset.path),
            splits_used=splits_used(self.study, name),
        )
        needs = self.source(name)
        if split not in settings.splits_used:
            needs["test"] = self.split(name, "test")
        buckets = dataset.length_buckets if split == "test" else None
        if tokenizer := dataset.origin.tokenizer or (buckets and buckets.tokenizer):
            needs["tokenizer"] = self._tokenizer(name, tokenizer)
        return self.add(Job(key, settings, needs, local_files({f"datasets.{name}.path": dataset.path})), dataset.path)

    def _tokenizer(self, name: str, model: str) -> str:
        tokenizer_id = self.content_hash(f"{model}/tokenizer.json") if Path(model).is_absolute() else model
        settings = stages.DownloadTokenizerSettings(at=Coordinates(dataset=name), model=model, id=tokenizer_id)
        files = local_files({f"datasets.{name}.length_buckets.tokenizer": model})
        return self.add(Job(f"downloads/tokenizers/{name}", settings, files=files), f"{model}/tokenizer.json")

    def reference(self, dataset_name: str, name: str) -> str:
        """Add the job that reads the data set's reference `name`, such as people's highlights, and return its key."""
        dataset, at = self.study.datasets[dataset_name], Coordinates(dataset=dataset_name, reference=name)
        reference, needs = dataset.references[name], {"test": self.split(dataset_name, "test")}
        path = reference.path
        if reference.kind == "naive_bayes":
            needs["train"] = self.split(dataset_name, "train")
        elif reference.kind == "lexicon" and not path:
            path = dataset.path if dataset.origin == LEXICON else None
            if not path:
                needs |= self._shared_download(LEXICON)
        elif reference.kind == "spans" or (reference.reads_columns and not path):
            # Even the spans of another file count in the source's own texts, before they were tidied.
            needs |= self.source(dataset_name)
        elif reference.kind == "gpt":
            needs["label"] = self._label(at, reference)
        elif reference.kind == "open_model":
            needs["label"] = self._rank(at, reference)
        if path and Path(path).is_file():
            require_tables([Path(path)])
        code = hash_code("stages.rationales")
        settings = stages.RationalesSettings(
            at=at,
            reference=reference,
            dataset=dataset,
            path=path,
            content=self.content_hash(path),
            data_content=self.content_hash(dataset.path) if reference.reads_columns else None,
            planned_code=code,
            code=code.digest,
        )
        files = local_files({f"datasets.{dataset_name}.references.{name}.path": reference.path})
        return self.add(
            Job(f"references/{dataset_name}/{name}", settings, needs, files),
            path,
            dataset.path if reference.reads_columns else None,
        )

    def _label(self, at: Coordinates, reference: Reference) -> str:
        # Rankings that the user has brought are not asked for again.
        asked = reference.model_copy(update={"endpoint": None}) if reference.path else reference
        needs = {"test": self.split(at.dataset, "test")}
        version = 2 if asked.endpoint or asked.submit_batch else 1
        settings = stages.LabelSettings(at=at, reference=asked, version=version)
        return self.add(Job(f"labelling/{at.dataset}/{at.reference}", settings, needs))

    def _rank(self, at: Coordinates, reference: Reference) -> str:
        ranker = Model(id=reference.model, revision=reference.revision)
        files = local_files({f"datasets.{at.dataset}.references.{at.reference}.model": ranker.id})
        needs = {"test": self.split(at.dataset, "test")}
        needs["weights"] = self._download_model(f"downloads/models/_{at.dataset}--{at.reference}", ranker, at, files)
        settings = stages.RankSettings(
            at=at, machine=self.machine(ranker), max_words=reference.max_words, dtype=reference.dtype
        )
        return self.add(Job(f"ranking/{at.dataset}/{at.reference}", settings, needs), settings.machine.folder)

    def weights(self, name: str, seed: int) -> str:
        """Add the job that downloads the named model for a seed, or hashes it if it is local, and return its key."""
        model = self.study.models[name].for_seed(seed)
        files = local_files({f"models.{name}.{key}": path for key, path in _parts(model).items()})
        key = weights_key(name, self.study.models[name], seed)
        return self._download_model(key, model, Coordinates(model=name), files)

    def _download_model(self, key: str, model: Model, at: Coordinates, files: dict[str, str]) -> str:
        parts = local_files(_parts(model) | {"base": _base_of_adapter(model)})
        contents = {part: self.content_hash(path) for part, path in parts.items()}
        settings = stages.DownloadModelSettings(
            at=at, model=model, contents=contents, version=3 if model.adapter or _base_of_adapter(model) else 1
        )
        return self.add(Job(key, settings, files=files), *parts.values())

    def machine(self, model: Model) -> stages.Machine:
        """The device and the local paths with which this model runs here."""
        base = _base_of_adapter(model) or model.id
        folder = base if Path(base).is_absolute() else None
        return stages.Machine(device=self.study.device, folder=folder, checkpoint=model.checkpoint)


def splits_used(study: Study, name: str) -> list[str]:
    """The splits of the named data set for which the study holds rows back.

    Fine-tuning needs all three, and so do reference rationales from naive Bayes. A method that calibrates itself needs
    `validation` besides `test`. A method's `tune` holds none back, so that adding it changes no test example.
    """
    dataset = study.datasets[name]
    counts_words = any(reference.kind == "naive_bayes" for reference in dataset.references.values())
    models = [model for model in study.models.values() if not model.datasets or name in model.datasets]
    if counts_words or any(model.finetune for model in models):
        return list(SPLITS)
    methods = [METHODS.get(choice.method) for choice in study.methods if choice.runs_on(name)]
    calibrates = any(method.calibrated and not method.why_not(dataset.kind) for method in methods)
    return ["validation", "test"] if calibrates else ["test"]


def local_files(names: dict[str, str | None]) -> dict[str, str]:
    """Keep the values that are local paths, and drop the Hub ids. Reading the config has made every path absolute."""
    return {key: name for key, name in names.items() if name and Path(name).is_absolute()}


def _parts(model: Model) -> dict[str, str | None]:
    return {"id": model.id, "adapter": model.adapter, "checkpoint": model.checkpoint}


def _base_of_adapter(model: Model) -> str | None:
    """If the model's `id` is a local LoRA adapter, the Hub id or the folder of its base model. None otherwise."""
    if model.adapter or not Path(model.id).is_absolute() or not is_adapter_alone(Path(model.id)):
        return None
    base = read_card(Path(model.id))["base"]
    return str(Path(base).resolve()) if base and Path(base).is_dir() else base
