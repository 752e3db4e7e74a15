"""The settings of each kind of job. Those that decide its result are its `spec`, and a changed spec makes it run again.

Downloading, splitting, training and labelling cost time or money. Their specs hold a `version` in place of a hash of
their code, and leave out what is at its default, so that an upgrade never discards their results by accident. Raise the
version when you change what such a stage computes. `cache/drift.py` tells the user of other edits to its code.

The settings of the jobs that explain and evaluate are in `explaining_settings.py`.
"""

from pathlib import Path

from attriflow.cache.code_hashes import hash_code
from attriflow.cache.job import StageSettings
from attriflow.cache.provenance import Spec
from attriflow.data.config import SPLITS, Dataset, Reference
from attriflow.data.text.units import Unit
from attriflow.declarations.metric import Metric
from attriflow.declarations.task import TASKS, TaskKind
from attriflow.models.config import Finetune, Model
from attriflow.registry import Options
from attriflow.settings import Settings
from attriflow.study.config.study import Study


class DownloadDataSettings(StageSettings):
    """The settings of a job that downloads a data set."""

    stage: str = "download_data"
    dataset: Dataset
    splits: list[str] | None = None
    """The splits to download, or None for all."""
    version: int = 1

    def spec(self) -> Spec:
        is_shared = self.dataset.origin.shares_download_of
        dataset = self.dataset.model_dump(include={"source"} if is_shared else {"source", "id", "subset", "revision"})
        spec: Spec = {"dataset": dataset, "version": self.version}
        if self.splits:
            spec["splits"] = self.splits
        return spec


class DownloadModelSettings(StageSettings):
    """The settings of a job that downloads a model, or notes the hashes of a local model."""

    stage: str = "download_model"
    model: Model
    contents: dict[str, str | None]
    """The hash of each local part of the model: `id`, `adapter`, `checkpoint`, or an adapter's `base`."""
    version: int = 1
    """Raising this makes the job run again. It is 3 for an adapter, whose tokenizer, config.json and pooling are now
    stored with it."""

    def spec(self) -> Spec:
        unused = {"finetune", "datasets", "chat_template", "dtype", "layers", "swept"}
        return self.model.model_dump(exclude=unused, exclude_defaults=True) | self.contents | {"version": self.version}


class DownloadTokenizerSettings(StageSettings):
    """The settings of a job that fetches the tokenizer with which the lengths of a data set's texts are measured."""

    stage: str = "download_tokenizer"
    model: str
    id: str | None
    """The tokenizer's Hub id, or the hash of its local tokenizer.json. None if that file is missing."""
    version: int = 1
    NOT_IN_SPEC = {"model"}


class PrepareSettings(StageSettings):
    """The settings of a job that draws one split of a data set."""

    stage: str = "prepare"
    dataset: Dataset
    content: str | None
    """The hash of the data set's local file or folder, if it has one."""
    splits_used: list[str] = list(SPLITS)
    """The splits that the study draws, which must not overlap. Rows that would go to an unused split may be used for
    testing. A validation split that is not listed here is drawn from the rows that the test split leaves over."""
    version: int = 2

    def spec(self) -> Spec:
        unused = {"path", "prompt", "system", "epochs", "k", "references", "illustration", *SPLITS} - {self.at.split}
        unused.add("max_new_tokens")
        if self.at.split != "test":
            unused |= {"scored_classes", "length_buckets", "explained_fields"}
        if self.at.split == "train":  # In the other splits, `response` decides whether two responses are two examples.
            unused.add("response")
        if self.dataset.unit != "passage":  # The unit `passage` decides how a list of texts is read.
            unused.add("unit")
        if self.dataset.literal_braces:  # Braces that stay text must not name a column, which only the data shows.
            unused.remove("prompt")
        dataset = self.dataset.model_dump(exclude=unused, exclude_defaults=True)
        dataset.get("length_buckets", {}).pop("tokenizer", None)  # It arrives as an input, wherever it lies.
        spec: Spec = {"dataset": dataset, "content": self.content, "version": self.version}
        if "train" not in self.splits_used:
            spec["splits_used"] = self.splits_used
        return spec

    def costly_code(self) -> tuple[str, ...]:
        return "stages.prepare", f"data.sources.{self.dataset.origin.module}"

    def local_data(self) -> str | None:
        return self.dataset.path

    def reads_pictures(self) -> bool:
        return bool(self.dataset.path) and self.dataset.inputs == "image"

    def for_this_split(self) -> Dataset:
        """The data set's config with only its `path` and the keys in `spec()`.

        The job thus cannot depend on a key whose change would not make it run again.
        """
        return Dataset(**self.spec()["dataset"], path=self.dataset.path)


class LabelSettings(StageSettings):
    """The settings of a job that asks a GPT-style model to rank each text's words, or only writes the requests."""

    stage: str = "label"
    reference: Reference
    version: int = 1
    """Raising this makes the job run again. It is 2 for a job that gets replies, since the model's reasoning is now
    left out of them. A change of version only reads the stored replies again, and pays for none."""

    def spec(self) -> Spec:
        spec = self.reference.model_dump(include={"model", "endpoint", "max_words"}) | {"version": self.version}
        if self.reference.submit_batch:
            spec["submit_batch"] = True
        return spec

    @property
    def is_paid(self) -> bool:
        """Whether the job sends requests itself, at the user's cost."""
        return bool(self.reference.endpoint or self.reference.submit_batch)


class RationalesSettings(StageSettings):
    """The settings of a job that reads rationales, such as people's highlights, and aligns them to the test texts."""

    stage: str = "rationales"
    reference: Reference
    dataset: Dataset
    path: str | None
    """The local file that holds the rationales or the lexicon, or None."""
    content: str | None
    data_content: str | None
    """The hash of the data set's own file, if the rationales are read from its columns. None otherwise."""
    code: str
    NOT_IN_SPEC = {"reference", "dataset", "path"}

    def spec(self) -> Spec:
        columns = self.dataset.marked_columns(self.reference)
        return super().spec() | {"kind": self.reference.kind, "columns": columns, "plain_text": self.dataset.plain_text}


class Machine(Settings):
    """The device on which a job runs its model, and the model's local paths. A change to these alone reruns no job."""

    device: str
    folder: str | None = None
    """The local folder of the base model's weights. If it is None, the weights come from the Hub's cache."""
    checkpoint: str | None = None


class RankSettings(StageSettings):
    """The settings of a job in which an open-weights chat model ranks each text's words by their importance."""

    stage: str = "rank"
    machine: Machine
    max_words: int
    dtype: str
    version: int = 2
    NOT_IN_SPEC = {"machine"}

    def model_device(self) -> str | None:
        return self.machine.device

    def costly_code(self) -> tuple[str, ...]:
        return ("stages.rank",)


class ClassifierSettings(Settings):
    """How a model is loaded and prompted for one data set's task."""

    task: str
    dtype: str
    prompt: str
    chat_template: bool
    system: str | None
    plain_text: bool
    layers: int | None
    hook: str | None
    """The module that adapts the model to a benchmark's own conventions, if the data source names such a module."""

    @property
    def kind(self) -> TaskKind:
        return TASKS[self.task]

    def spec(self) -> Spec:
        """Those of these settings that can change this task's results.

        A change to them makes the model's jobs run again.
        """
        keys = {"dtype"} | {key for key in ("system", "plain_text", "layers") if getattr(self, key)}
        if self.kind.takes_prompt:
            keys |= {"prompt", "chat_template"}
        # A classifier's spec leaves `task` out. Stored models lack it, so adding it would retrain them.
        if not self.kind.has_classes:
            keys.add("task")
        return {"inputs": self.kind.inputs} | self.model_dump(include=keys) | {"raw_pixels": self.hook is not None}


class UnitSettings(Settings):
    """Which pieces of a text get scores: tokens, words, sentences or passages, and in which of the input's fields."""

    unit: Unit = "word"
    fields: list[str] | None = None


class ModelJobSettings(StageSettings):
    """The settings that all the jobs of one model, data set and seed share."""

    classifier: ClassifierSettings
    units: UnitSettings
    seed: int
    machine: Machine
    needs_model: bool = True
    plugins: list[str] = []
    """The plug-in files that the job must load before it starts."""
    NOT_IN_SPEC = {"machine", "needs_model", "plugins"}

    def spec(self) -> Spec:
        return super().spec() | {"classifier": self.classifier.spec()}

    def model_device(self) -> str | None:
        return self.machine.device if self.needs_model else None

    def stage_module(self) -> str:
        return self.stage if self.needs_model else f"{self.stage}_without_model"

    def example_rows(self) -> tuple[int, int | None] | None:
        return 0, None

    def plugin_files(self) -> list[str]:
        return self.plugins


class FinetuneSettings(ModelJobSettings):
    """The settings of a job that trains one model on one data set under one seed."""

    stage: str = "finetune"
    finetune: Finetune
    version: int = 1
    NOT_IN_SPEC = {*ModelJobSettings.NOT_IN_SPEC, "units"}

    def spec(self) -> Spec:
        added_later = {"method", "target_modules", "dropout"}
        at_default = added_later - self.finetune.model_dump(exclude_defaults=True).keys()
        finetune = self.finetune.model_dump(exclude={"checkpoint_seconds", *at_default})
        spec = super().spec() | {"finetune": finetune}
        if self._needs_float32_copies:
            spec["version"] = 2
        return spec

    @property
    def _needs_float32_copies(self) -> bool:
        """Whether this training keeps float32 copies of half-precision weights where version 1 of our code did not.

        Version 1 trained a LoRA's head, and image models, in the base model's half precision.
        """
        is_whole_text_model = self.classifier.kind.inputs == "text" and self.finetune.method == "whole"
        if is_whole_text_model:
            return False
        return self.classifier.dtype in ("float16", "bfloat16")

    def costly_code(self) -> tuple[str, ...]:
        return "stages.finetune", self.classifier.kind.module


class SyntheticSettings(StageSettings):
    """The settings of a job that runs one of SLALOM's experiments on generated data."""

    stage: str = "synthetic"
    steps: int
    seeds: list[int]
    code: str

    def uses_torch(self) -> bool:
        return True


class Skipped(Settings):
    """A row of `skipped.csv`: what cannot run on a data set and model, with the reason. `method` may be `all`."""

    dataset: str
    model: str
    method: str
    reason: str


class SummarySettings(StageSettings):
    """The settings of the `aggregate` and `report` jobs, which describe the whole study."""

    study: Study
    metrics: dict[str, list[Metric]]
    """For each data set, the declarations of its metrics and diagnostics: their names, directions, ranges and so on."""
    skipped: list[Skipped]
    left_out: list[str]
    is_rehearsal: bool
    sliced_data: dict[str, str | None] = {}
    """If the results are sliced by a column, which no split keeps: the hash of each local data set's files."""
    code: str
    package: str | None = None
    """Once a run has written the report, the hash of the templates and code as the report's job found them."""

    def spec(self) -> Spec:
        left_out = {"study": {"tracking", "threads", "device"}, "package": True}
        left_out |= dict.fromkeys(StageSettings.model_fields, True)
        # A path counts by its last name alone, since the earlier jobs have hashed its content.
        spec = self.model_dump(mode="json", exclude=left_out, context=lambda path: Path(path).name)  # type: ignore[arg-type]
        if self.stage == "report":
            # The report reads its templates when it runs, and names the edits to the code of splits and training. So
            # this hash is taken then, and an edit to those files in the middle of a run does not stop the job.
            folders = ("templates", "data", "models", "tasks", "stages")
            spec["package"] = self.package or hash_code(folders=folders).digest
        return spec


class TrackSettings(StageSettings):
    """The settings of the job that logs the study's results to MLflow."""

    stage: str = "track"
    study: Study
    store: str
    """The MLflow store's address without its password, or `embedded` for the store in `results/`."""
    plugin_modules: dict[str, list[str]]
    """For each plug-in file, the paths of the user's modules that it imports."""
    method_defaults: dict[str, Options]
    """The defaults of each plug-in method's options, by the method's name. The job itself loads no plug-in."""
    metric_defaults: dict[str, Options]
    """The defaults of each plug-in metric's options, by the metric's name."""
    NOT_IN_SPEC = {"study", "plugin_modules", "method_defaults", "metric_defaults"}
    IS_REUSABLE = False  # The MLflow store may have lost the study, which no provenance shows.


class RestoreSettings(StageSettings):
    """When an MLflow run is repeated: the settings of a job that copies its output from that run."""

    source: str
    """The folder into which the job's output has been fetched from MLflow."""
    planned: Spec
    """What `spec()` would return if the job computed its output. It is stored as the job's settings all the same."""

    def spec(self) -> Spec:
        return self.planned

    def stage_module(self) -> str:
        return "restore"
