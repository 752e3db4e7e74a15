"""What every task must define, so that the library, the command line and a study's stages can use any of them alike.

A task is one module here that defines `TASK`, and one declaration in `declarations/task.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypedDict, TypeVar, cast

import torch

from attriflow.data.records import Record
from attriflow.data.text.answers import holds_answer
from attriflow.data.text.words import Span
from attriflow.declarations.task import TaskKind
from attriflow.methods.examples import Example, Model, ScoredUnits
from attriflow.models.config import Finetune
from attriflow.models.inputs.response import MAX_NEW_TOKENS, Response
from attriflow.models.loading.adapters import Card

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from attriflow.models.loading.image import Preprocess

M = TypeVar("M", bound=Model)
Classifier = TypeVar("Classifier", bound=Model, contravariant=True)
Progress = Callable[[int, int], None]
"""A function that training calls with the number of steps that are done, and the number of all steps."""


class LanguageModelOptions(TypedDict, total=False):
    """The keyword arguments of `load_language_model`, which every text loader takes. `load_model` describes each."""

    tokenizer: "str | Path | PreTrainedTokenizerBase | None"
    prompt: str | None
    system: str | None
    chat_template: bool | None
    adapter: str | Path | None
    layers: int | None
    device: str | torch.device | None
    dtype: str | torch.dtype | None
    revision: str | None
    trust_remote_code: bool


class TextClassifierOptions(LanguageModelOptions, total=False):
    """The keyword arguments of `load_text_classifier`: those of a language model, and the names of the classes."""

    labels: Sequence[str] | None


class LoadOptions(TextClassifierOptions, total=False):
    """All options for loading a model. One that is missing or `None` is left to the checkpoint, or to the default."""

    preprocess: "Preprocess | None"


@dataclass(frozen=True, kw_only=True)
class StudyModel:
    """Where a study's download and fine-tuning jobs have put a model's files, and the options for loading them."""

    name: str
    """The base model's Hub id or path, by which messages name it."""
    find_base: Callable[[], Path]
    """A function that returns the base model's folder. Call it only if needed, since it may download the model."""
    download: Path
    """The download job's folder, which may hold an adapter or a checkpoint."""
    trained: Path | None
    """The fine-tuning job's folder, if the study has fine-tuned the model."""
    checkpoint: Path | None
    """The file of weights that the user's config names for an image model, if any."""
    options: LoadOptions
    """The prompt, labels, device and other options that the study loads the model with."""
    labels_are_indices: bool
    """Whether the data's labels are the model's own class numbers. The data may then use only some of the classes."""
    hook: str | None
    """The name of a module whose function `adapt` makes an image model follow a benchmark's conventions, such as
    "models.funnybirds" for `attriflow.models.funnybirds`. None if the data needs no such change."""
    is_trained_next: bool
    """Whether the model is loaded in order to be fine-tuned, so that it may get a new, untrained head."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a user, or a study's data, wants explained about one input.

    By default it is the class that the model predicts, or the response that it gives.
    """

    target: int | None = None
    """The index of the class to explain."""
    response: str | None = None
    """The response or the answer to explain."""
    span: Span | None = None
    """The start and end of the response's characters to explain. By default all are explained."""
    foil: str | None = None
    """Another response, to contrast the explained one with."""
    max_new_tokens: int = MAX_NEW_TOKENS
    """The most tokens that the model may write, if it has to generate the response."""
    from_table: bool = False
    """Whether `response` and `foil` were read from a data table, and so lack the leading space that they need to follow
    a prompt."""
    answers_anew: bool = False
    """Whether to explain the model's own response, even if the input is a chat that ends with the assistant's turn."""


@dataclass(frozen=True)
class Prediction:
    """The class or the response that is explained for one input. A study stores it, so that all methods share it."""

    target: int | None = None
    """The class to explain; by default the predicted one."""
    response: Response | None = None
    """The response or the extracted answer to explain, with its tokens."""
    predicted: int | None = None
    """The predicted class, if it is known already. `None` leaves it to the first forward pass that explaining makes
    anyway, which saves a pass."""


class Task(Protocol[M]):
    """The code of one task: how to load its models, of the type M, and how to turn their inputs into examples."""

    def load(self, model: str | Path | torch.nn.Module, options: LoadOptions) -> M:
        """Load a Hub id or a folder, or wrap a model in memory. Refuse a checkpoint that is for another task."""

    def load_for_study(self, stored: StudyModel) -> M:
        """Load the model that a study's earlier jobs have downloaded or trained."""

    def predict(self, model: M, source: object, request: Request) -> Prediction:
        """Decide which class or response is explained for the input `source`, which `model.fitted` must have
        checked."""
        return Prediction(request.target)

    def example(
        self, model: M, source: object, prediction: Prediction, scored: ScoredUnits, batch_size: int | None = None
    ) -> Example:
        """Build the `Example` that attribution methods and metrics work on, from the input `source` and what `predict`
        returned for it. `scored` says which pieces of the input get scores, such as the context's words."""

    def judge(self, example: Example, record: Record) -> int:
        """Return the class that a study reports as predicted. It is right if it equals `record.label`, the data's
        label.

        A task without classes returns 0 for right and 1 for wrong. A response is wrong only if the data lists answers
        for the example and the response contains none of them.
        """
        answers = record.extra.get("answers")
        if not answers or not example.response:
            return 0
        is_right = any(holds_answer(example.response, answer) for answer in answers)
        return 0 if is_right else 1

    def class_names(self, model: M, labels: list[str]) -> list[str]:
        """Return the names of the classes that `judge` returns. `labels` are the data's names for its classes."""
        return labels


class Trainable(Protocol[Classifier]):
    """The further methods that a classification task defines, with which a study fine-tunes and saves its models."""

    def train(
        self, model: Classifier, data: list[Record], settings: Finetune, seed: int, checkpoint: Path, progress: Progress
    ) -> list[float]:
        """Fine-tune the model in place, resuming from `checkpoint` if that exists, and return each step's loss."""

    def predicted_classes(self, model: Classifier, data: list[Record]) -> list[int]:
        """Return the index of the class that the model predicts for each example of `data`."""

    def save(self, model: Classifier, settings: Finetune, card: Card, folder: Path, home: Path) -> None:
        """Write the fine-tuned weights into `folder`, in the form that `load_for_study` reads.

        `folder` is temporary, and will be renamed to `home`. `card` describes the training, such as its base model and
        prompt. A text model saves it as `attriflow.json`.
        """


def task_for(kind: TaskKind) -> Task[Model]:
    """Import a task's module, and return the `TASK` that it defines."""
    return cast(Task[Model], import_module(f"attriflow.{kind.module}").TASK)


def trainer_for(kind: TaskKind) -> Trainable[Model]:
    """Return the code that fine-tunes the models of a task with classes."""
    assert kind.has_classes, "the config allows 'finetune' only for classes"
    return cast(Trainable[Model], task_for(kind))
