"""What each stage is told. A rule hands these settings to its job, and the job records their `spec`.

Downloading, splitting, training and labelling cost time or money. Their specs hold a `version` in place of a hash of
their code, and leave out what is at its default, so that an upgrade never discards their results by accident.
`records/drift.py` names such changes instead.
"""

from pathlib import Path
from typing import ClassVar

from attriflow.cache.provenance import Coordinates, Spec
from attriflow.data.config import SPLITS, Dataset, Reference
from attriflow.data.text.units import Unit
from attriflow.declarations.metric import Metric
from attriflow.declarations.task import TASKS, TaskKind
from attriflow.metrics.alternatives import Alternative
from attriflow.models.config import Finetune, Model
from attriflow.registry import Options
from attriflow.settings import Settings
from attriflow.study.config.study import Study


class StageSettings(Settings):
    """The settings of one job."""

    stage: str
    at: Coordinates = Coordinates()
    reads: dict[str, str] = {}
    """The planned hash of each of the user's files and folders that the job opens."""
    package: str | None = None
    """The same for attriflow itself, if the spec holds a hash of its code."""
    LOCAL: ClassVar[set[str]] = set()
    """The fields that may differ between machines without changing the result: paths, mostly."""
    KEEPS_RESULT: ClassVar[bool] = True
    """A job whose record still holds when its turn comes does nothing."""

    def spec(self) -> Spec:
        """All that decides the job's result besides its inputs. A change here reruns it."""
        return self.model_dump(mode="json", exclude={*StageSettings.model_fields, *self.LOCAL})

    def model_device(self) -> str | None:
        """Where the job runs a model, if it runs one."""
        return None

    def uses_torch(self) -> bool:
        return self.model_device() is not None

    def costly_code(self) -> tuple[str, ...]:
        """The modules whose changes are named, where the spec holds only a `version`."""
        return ()


class DownloadDataSettings(StageSettings):
    stage: str = "download_data"
    dataset: Dataset
    splits: list[str] | None = None
    """The splits that the study uses, if not all."""
    version: int = 1

    def spec(self) -> Spec:
        is_shared = self.dataset.origin.shares_download_of
        dataset = self.dataset.model_dump(include={"source"} if is_shared else {"source", "id", "subset", "revision"})
        return {"dataset": dataset, "version": self.version} | ({"splits": self.splits} if self.splits else {})


class DownloadModelSettings(StageSettings):
    stage: str = "download_model"
    model: Model
    contents: dict[str, str | None]
    """The hash of each local part: `id`, `adapter`, `checkpoint`, or an adapter's `base`, wherever it lies."""
    version: int = 1
    """3 for an adapter, whose tokenizer, config.json and pooling are kept too."""

    def spec(self) -> Spec:
        unused = {"finetune", "datasets", "chat_template", "dtype", "layers", "swept"}
        return self.model.model_dump(exclude=unused, exclude_defaults=True) | self.contents | {"version": self.version}


class DownloadTokenizerSettings(StageSettings):
    stage: str = "download_tokenizer"
    model: str
    id: str | None
    """Its Hub id, or the hash of its local file."""
    version: int = 1
    LOCAL = {"model"}


class PrepareSettings(StageSettings):
    stage: str = "prepare"
    dataset: Dataset
    content: str | None
    """The hash of the local file or folder."""
    splits_used: list[str] = list(SPLITS)
    """Those that the study draws. They must not overlap, and the rows of the others are open to testing."""
    version: int = 2

    def spec(self) -> Spec:
        unused = {"path", "prompt", "system", "epochs", "k", "references", "illustration", *SPLITS} - {self.at.split}
        unused |= set() if self.at.split == "test" else {"scored_classes", "length_buckets", "explained_fields"}
        unused |= {"unit", "response", "max_new_tokens"}
        unused -= set() if self.at.split == "train" else {"response"}  # It says whether two responses are two examples.
        unused -= {"unit"} if self.dataset.unit == "passage" else set()  # It says how a list of texts is read.
        # Braces that stay text must not name a column, which only reading the data shows.
        unused -= {"prompt"} if self.dataset.literal_braces else set()
        dataset = self.dataset.model_dump(exclude=unused, exclude_defaults=True)
        dataset.get("length_buckets", {}).pop("tokenizer", None)  # It arrives as an input, wherever it lies.
        spec = {"dataset": dataset, "content": self.content, "version": self.version}
        return spec | ({} if "train" in self.splits_used else {"splits_used": self.splits_used})

    def costly_code(self) -> tuple[str, ...]:
        return "stages.prepare", f"data.sources.{self.dataset.origin.module}"

    def for_this_split(self) -> Dataset:
        """The data set without the keys that the spec leaves out, so that the job cannot come to depend on them."""
        return Dataset(**self.spec()["dataset"], path=self.dataset.path)


class LabelSettings(StageSettings):
    stage: str = "label"
    reference: Reference
    version: int = 1
    """2 for a job that reads replies, which sets their reasoning aside. Stored replies are not paid for again."""

    def spec(self) -> Spec:
        spec = self.reference.model_dump(include={"model", "endpoint", "max_words"}) | {"version": self.version}
        return spec | ({"submit_batch": True} if self.reference.submit_batch else {})

    @property
    def is_paid(self) -> bool:
        return bool(self.reference.endpoint or self.reference.submit_batch)


class RationalesSettings(StageSettings):
    stage: str = "rationales"
    reference: Reference
    dataset: Dataset
    path: str | None
    """The reference's own file, or the lexicon's."""
    content: str | None
    data_content: str | None
    """The hash of the data's table, if the reference reads it."""
    code: str
    LOCAL = {"reference", "dataset", "path"}

    def spec(self) -> Spec:
        columns = self.dataset.marked_columns(self.reference)
        return super().spec() | {"kind": self.reference.kind, "columns": columns, "plain_text": self.dataset.plain_text}


class Machine(Settings):
    """Where a job finds and runs its model here. Another machine may differ in all of it."""

    device: str
    folder: str | None = None
    """The local folder of the base weights. Without it, they come from the Hub's cache."""
    checkpoint: str | None = None


class RankSettings(StageSettings):
    stage: str = "rank"
    machine: Machine
    max_words: int
    dtype: str
    version: int = 2
    LOCAL = {"machine"}

    def model_device(self) -> str | None:
        return self.machine.device

    def costly_code(self) -> tuple[str, ...]:
        return ("stages.rank",)


class ClassifierSettings(Settings):
    """How a model's weights are set to one data set's task."""

    task: str
    dtype: str
    prompt: str
    chat_template: bool
    system: str | None
    plain_text: bool
    layers: int | None
    hook: str | None
    """The source's `classifier_hook`."""

    @property
    def kind(self) -> TaskKind:
        return TASKS[self.task]

    def spec(self) -> Spec:
        """That of a task with classes does not name it, or weights that were trained without the name would be lost."""
        kind = self.kind
        named = {"dtype", *(("prompt", "chat_template") if kind.takes_prompt else ())}
        named |= {name for name in ("system", "plain_text", "layers") if getattr(self, name)}
        named |= set() if kind.has_classes else {"task"}
        return {"inputs": kind.inputs} | self.model_dump(include=named) | {"raw_pixels": self.hook is not None}


class UnitSettings(Settings):
    """What gets scores in a text."""

    unit: Unit = "word"
    fields: list[str] | None = None


class ModelJobSettings(StageSettings):
    """What all the jobs of one model, data set and seed share."""

    classifier: ClassifierSettings
    units: UnitSettings
    seed: int
    machine: Machine
    needs_model: bool = True
    plugins: list[str] = []
    """The files to load first."""
    LOCAL = {"machine", "needs_model", "plugins"}

    def spec(self) -> Spec:
        return super().spec() | {"classifier": self.classifier.spec()}

    def model_device(self) -> str | None:
        return self.machine.device if self.needs_model else None


class FinetuneSettings(ModelJobSettings):
    stage: str = "finetune"
    finetune: Finetune
    version: int = 1
    LOCAL = {*ModelJobSettings.LOCAL, "units"}

    def spec(self) -> Spec:
        added_later = {"method", "target_modules", "dropout"}
        at_default = added_later - self.finetune.model_dump(exclude_defaults=True).keys()
        finetune = self.finetune.model_dump(exclude={"checkpoint_seconds", *at_default})
        return super().spec() | {"finetune": finetune} | ({"version": 2} if self._needs_float32_copies else {})

    @property
    def _needs_float32_copies(self) -> bool:
        """Version 1 trained LoRA's head and image models in the base's half precision, but never a whole text model."""
        is_whole_text_model = self.classifier.kind.inputs == "text" and self.finetune.method == "whole"
        if is_whole_text_model:
            return False
        return self.classifier.dtype in ("float16", "bfloat16")

    def costly_code(self) -> tuple[str, ...]:
        return "stages.finetune", self.classifier.kind.module


class PredictSettings(ModelJobSettings):
    stage: str = "predict"
    max_new_tokens: int | None
    """For a language model that writes its own responses."""
    answers_anew: bool = False
    """Whether it does so even where a chat ends with the assistant's turn."""
    code: str


class CalibrateSettings(ModelJobSettings):
    stage: str = "calibrate"
    method: str
    options: Options
    texts: int
    choose_variant: bool
    evaluation: Options
    """The keys of the study's `evaluation` that the choice reads."""
    code: str


class ExplainSettings(ModelJobSettings):
    stage: str = "explain"
    method: str
    options: Options
    variants: dict[str, Options]
    repeats: int = 1
    signed: bool
    rows: tuple[int, int]
    """The shard's first test example, and the one after its last."""
    code: str


class EvaluateSettings(ModelJobSettings):
    stage: str = "evaluate"
    metric: str
    options: Options
    evaluation: Options
    """The keys of the study's `evaluation` that this family reads."""
    alternatives: list[Alternative] = []
    """Those that change one of these keys or options."""
    rows: tuple[int, int]
    path: str | None = None
    """The local copy of the source, for a family that reads its files."""
    content: str | None = None
    code: str
    rounds: list[list[str]] = []
    """In a rerun, the methods that the tracked job scored together."""
    LOCAL = {*ModelJobSettings.LOCAL, "path", "rounds"}


class SyntheticSettings(StageSettings):
    stage: str = "synthetic"
    steps: int
    seeds: list[int]
    code: str

    def uses_torch(self) -> bool:
        return True


class Skipped(Settings):
    """A combination that cannot work, and why."""

    dataset: str
    model: str
    method: str
    reason: str


class SummarySettings(StageSettings):
    """For the tables and the report, which describe the whole study."""

    study: Study
    metrics: dict[str, list[Metric]]
    """What each data set's metrics and diagnostics say about themselves."""
    skipped: list[Skipped]
    left_out: list[str]
    is_rehearsal: bool
    code: str

    def spec(self) -> Spec:
        """A path counts by its last name alone, since the jobs before have hashed what it holds."""
        local = {"study": {"tracking", "threads", "device"}, **dict.fromkeys(StageSettings.model_fields, True)}
        return self.model_dump(mode="json", exclude=local, context=lambda path: Path(path).name)  # type: ignore[arg-type]


class TrackSettings(StageSettings):
    stage: str = "track"
    study: Study
    store: str
    """The store's address without its password, or `embedded`."""
    plugin_modules: dict[str, list[str]]
    """For each plug-in, the user's modules that it imports."""
    LOCAL = {"study", "plugin_modules"}
    KEEPS_RESULT = False  # The store may have lost the study, which no record shows.


class RestoreSettings(StageSettings):
    """In a rerun, a job of any `stage` whose output comes from the tracked run."""

    source: str
    planned: Spec

    def spec(self) -> Spec:
        return self.planned
