"""The contract between a task and the library, the command line and a study's stages.

A task is one module here that defines `TASK`, and one declaration in `declarations/task.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import torch

from attriflow.data.records import Record
from attriflow.data.text.answers import holds_answer
from attriflow.data.text.words import Span
from attriflow.declarations.task import TaskKind
from attriflow.methods.examples import Example, Model, Ranked
from attriflow.models.config import Finetune
from attriflow.models.inputs.response import MAX_NEW_TOKENS, Response
from attriflow.models.loading.adapters import Card
from attriflow.models.loading.arguments import check_loader_arguments

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from attriflow.models.loading.image import Preprocess

M = TypeVar("M", bound=Model)
Classifier = TypeVar("Classifier", bound=Model, contravariant=True)
Progress = Callable[[int, int], None]
"""Is told how much is done, and of how much."""


@dataclass(frozen=True, kw_only=True)
class Loading:
    """The options of the public loaders. None leaves the choice to the checkpoint, or to the default."""

    tokenizer: "str | Path | PreTrainedTokenizerBase | None" = None
    prompt: str | None = None
    system: str | None = None
    chat_template: bool | None = None
    labels: Sequence[str] | None = None
    adapter: str | Path | None = None
    layers: int | None = None
    preprocess: "Preprocess | None" = None
    device: str | torch.device | None = None
    dtype: str | torch.dtype | None = None
    revision: str | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        check_loader_arguments(**vars(self))


@dataclass(frozen=True, kw_only=True)
class StudyModel:
    """A model as a study's earlier jobs have left it."""

    name: str
    find_base: Callable[[], Path]
    """The base model's folder. It is looked up only if needed, since that may download it."""
    download: Path
    """The download job's folder, which may hold an adapter or a checkpoint."""
    trained: Path | None
    """The fine-tuning job's folder."""
    checkpoint: Path | None
    """The user's own file of weights."""
    options: Loading
    labels_are_indices: bool
    """Whether the data's labels are the model's own class numbers, of which it may use only some."""
    hook: str | None
    """A module below `attriflow` that applies a benchmark's own conventions."""
    is_trained_next: bool


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user, or a study's data, wants explained about one input. By default it is what the model itself gives."""

    target: int | None = None
    response: str | None = None
    span: Span | None = None
    foil: str | None = None
    max_new_tokens: int = MAX_NEW_TOKENS
    from_table: bool = False
    """Whether the response and the foil are cells, which lack the space that they need after a prompt."""
    answers_anew: bool = False
    """Whether the model's own response takes the place of the assistant's turn with which a chat ends."""


@dataclass(frozen=True)
class Prediction:
    """What is explained about one input. A study stores it, so that all its methods explain the same."""

    target: int | None = None
    """The class to explain; by default the predicted one."""
    response: Response | None = None
    predicted: int | None = None
    """The predicted class. If it is left open, the example's first forward pass settles it, which saves a pass."""


class Task(Protocol[M]):
    """What a model of the type M does."""

    def load(self, model: str | Path | torch.nn.Module, options: Loading) -> M:
        """Load a Hub id or a folder, or wrap a model in memory. Refuse a checkpoint that is for another task."""

    def load_for_study(self, stored: StudyModel) -> M:
        """Load what a study has downloaded or trained."""

    def predict(self, model: M, source: object, request: Request) -> Prediction:
        """Settle what is explained about an input that `model.fitted` has checked."""
        return Prediction(request.target)

    def example(
        self, model: M, source: object, prediction: Prediction, ranked: Ranked, batch_size: int | None = None
    ) -> Example:
        """The input with its prediction, as methods and metrics see it."""

    def judge(self, example: Example, record: Record) -> int:
        """The class that a study records as predicted. The prediction is right if that equals `record.label`.

        Without classes, it is 0 for right and 1 for wrong: a response is wrong if it holds none of the data's answers.
        """
        answers, response = record.extra.get("answers"), example.response
        return int(bool(answers and response) and not any(holds_answer(response or "", one) for one in answers or ()))

    def class_names(self, model: M, labels: list[str]) -> list[str]:
        """The names of the classes that `judge` gives, where the data names its own by `labels`."""
        return labels


class Trainable(Protocol[Classifier]):
    """What a task with classes can do besides."""

    def train(
        self, model: Classifier, data: list[Record], how: Finetune, seed: int, checkpoint: Path, progress: Progress
    ) -> list[float]:
        """Fine-tune in place, resuming from `checkpoint` if that exists, and return each step's loss."""

    def predicted_classes(self, model: Classifier, data: list[Record]) -> list[int]:
        """The class of each record."""

    def save(self, model: Classifier, how: Finetune, card: Card, folder: Path, home: Path) -> None:
        """Write into `folder`, which will be renamed to `home`, what `load_for_study` finds there as `trained`."""


def task_for(kind: TaskKind) -> Task[Model]:
    return cast(Task[Model], import_module(f"attriflow.{kind.module}").TASK)


def trainer_for(kind: TaskKind) -> Trainable[Model]:
    assert kind.has_classes, "the config allows 'finetune' only for classes"
    return cast(Trainable[Model], task_for(kind))
