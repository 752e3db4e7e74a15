"""The library's loaders."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from attriflow.declarations.task import CLASSIFY, CLASSIFY_IMAGE, TASKS, TEXT_TASKS, TaskKind
from attriflow.errors import AttriflowError, suggest
from attriflow.methods.examples import Model
from attriflow.models.loading.arguments import check_loader_arguments
from attriflow.models.loading.checkpoints import Checkpoint
from attriflow.models.loading.own_task import task_in_memory, task_of_checkpoint
from attriflow.models.running.language_model import LanguageModel
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.tasks import classify, generate
from attriflow.tasks.protocol import Loading, task_for

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from attriflow.models.loading.image import Preprocess

Device = str | torch.device | None
Dtype = str | torch.dtype | None


def load_model(
    model: "str | Path | torch.nn.Module",
    task: str | None = None,
    *,
    tokenizer: "str | Path | PreTrainedTokenizerBase | None" = None,
    prompt: str | None = None,
    labels: Sequence[str] | None = None,
    adapter: str | Path | None = None,
    chat_template: bool | None = None,
    device: Device = None,
    dtype: Dtype = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
    preprocess: "Preprocess | None" = None,
) -> Model:
    """Load a model for the task `classify`, `generate`, `answer` or `similarity`; by default for its own.

    The options are the other loaders'. With `labels`, the task is to classify.
    """
    options = Loading(
        tokenizer=tokenizer,
        prompt=prompt,
        adapter=adapter,
        chat_template=chat_template,
        device=device,
        dtype=dtype,
        revision=revision,
        trust_remote_code=trust_remote_code,
        system=system,
        layers=layers,
        labels=labels,
        preprocess=preprocess,
    )
    return task_for(_kind(model, task, options)).load(model, options)


def _kind(model: "str | Path | torch.nn.Module", task: str | None, options: Loading) -> TaskKind:
    check_loader_arguments(model=model, task=task)
    if task is not None and task not in TEXT_TASKS:
        raise AttriflowError(f"Unknown task '{task}'. {suggest(str(task), TEXT_TASKS)}")
    if task not in (None, CLASSIFY.name):
        return TASKS[task]
    if options.preprocess is not None:
        return CLASSIFY_IMAGE
    if task is None and options.labels is None:
        return _own_kind(model, options)
    # A config need not say what its weights are for, and the classifier's loader refuses what it cannot take.
    with suppress(AttriflowError):
        if _own_kind(model, options) == CLASSIFY_IMAGE:
            return CLASSIFY_IMAGE
    return CLASSIFY


def _own_kind(model: "str | Path | torch.nn.Module", options: Loading) -> TaskKind:
    if not isinstance(model, str | Path):
        return task_in_memory(model)
    return task_of_checkpoint(Checkpoint.find(model, options.adapter, options.revision, options.trust_remote_code))


def load_text_classifier(
    model: "str | Path | PreTrainedModel",
    *,
    tokenizer: "str | Path | PreTrainedTokenizerBase | None" = None,
    prompt: str | None = None,
    labels: Sequence[str] | None = None,
    adapter: str | Path | None = None,
    chat_template: bool | None = None,
    device: Device = None,
    dtype: Dtype = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
) -> TextClassifier:
    """Load a Hub id, a folder or a PEFT adapter, or wrap a model in memory with its `tokenizer`.

    A decoder needs a `prompt` with `{text}` or named fields, and the `labels` it may answer with. It uses its chat
    template, if it has one, unless `chat_template` is false, and `system` is its system message. `layers` keeps only
    the model's first layers. A model or adapter trained by attriflow brings all these.
    """
    options = Loading(
        tokenizer=tokenizer,
        prompt=prompt,
        adapter=adapter,
        chat_template=chat_template,
        device=device,
        dtype=dtype,
        revision=revision,
        trust_remote_code=trust_remote_code,
        system=system,
        layers=layers,
        labels=labels,
    )
    return classify.TASK.load(model, options)


def load_language_model(
    model: "str | Path | PreTrainedModel",
    *,
    tokenizer: "str | Path | PreTrainedTokenizerBase | None" = None,
    prompt: str | None = None,
    adapter: str | Path | None = None,
    chat_template: bool | None = None,
    device: Device = None,
    dtype: Dtype = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    system: str | None = None,
    layers: int | None = None,
) -> LanguageModel:
    """Load a decoder or an encoder-decoder to explain its responses.

    The options are the classifier's. Without a prompt, the input is the prompt.
    """
    options = Loading(
        tokenizer=tokenizer,
        prompt=prompt,
        adapter=adapter,
        chat_template=chat_template,
        device=device,
        dtype=dtype,
        revision=revision,
        trust_remote_code=trust_remote_code,
        system=system,
        layers=layers,
    )
    return generate.TASK.load(model, options)
