"""The public functions that load a model for `explain`. `protocol.py` declares their options."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import torch

from attriflow.declarations.task import CLASSIFY, CLASSIFY_IMAGE, TASKS, TEXT_TASKS, TaskKind
from attriflow.errors import AttriflowError, suggest
from attriflow.methods.examples import Model
from attriflow.models.loading.arguments import check_loader_arguments
from attriflow.models.loading.checkpoints import Checkpoint
from attriflow.models.loading.task_detection import task_in_memory, task_of_checkpoint
from attriflow.models.running.language_model import LanguageModel
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.tasks import classify, generate
from attriflow.tasks.protocol import LanguageModelOptions, LoadOptions, TextClassifierOptions, task_for

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def load_model(model: str | Path | torch.nn.Module, task: str | None = None, **options: Unpack[LoadOptions]) -> Model:
    r"""Load a text or image model of any task, so that `explain` can run on it.

    A model or adapter that attriflow trained brings its own prompt, labels and other settings.

    Args:
        model: A Hub id, a folder, a PEFT adapter, or a model in memory.
        task: `"classify"`, `"generate"`, `"answer"` (extractive question answering) or `"similarity"`. By default it
            is the checkpoint's own task, or `"classify"` if `labels` or `preprocess` is given.
        tokenizer: A tokenizer, or its Hub id or folder. A text model in memory needs one.
        prompt: The text around the input, with `{text}` or named fields such as `{question}`.
        system: A chat model's system message.
        chat_template: `False` uses the prompt as plain text. By default the model's chat template is used, if any.
            A model with a classification head uses it only with a `prompt`, or for a list of messages.
        labels: The names of the classes. A decoder that is given labels classifies by answering with one of them.
        adapter: The Hub id or folder of a PEFT adapter to load on the model.
        layers: Keep only this many of a text model's first layers.
        preprocess: The function that turns an image into a tensor. A plain torch module needs one.
        device: Where the model runs, such as `"cpu"` or `"cuda"`.
        dtype: The model's precision, such as `"bfloat16"`. A checkpoint is loaded in float32 by default.
        revision: The commit or tag of a model on the Hub.
        trust_remote_code: Whether to run code that comes with the checkpoint. False by default.

    Returns:
        The model, wrapped for `explain`. Its attribute `model` is the torch module.

    Example:
        >>> lm = attriflow.load_model("HuggingFaceTB/SmolLM2-135M-Instruct", prompt="{context}\nQuestion: {question}")
        >>> (explanation,) = attriflow.explain(lm, [{"context": "The shop is in Oslo.", "question": "Where is it?"}])
    """
    _check_options("load_model", options, LoadOptions.__optional_keys__)
    return task_for(_chosen_task(model, task, options)).load(model, options)


def load_text_classifier(
    model: "str | Path | PreTrainedModel", **options: Unpack[TextClassifierOptions]
) -> TextClassifier:
    r"""Load a model that classifies texts: one with a classification head, or a decoder that answers a prompt.

    A model or adapter that attriflow trained brings its own prompt, labels and other settings.

    Args:
        model: A Hub id, a folder, a PEFT adapter, or a model in memory.
        tokenizer: A tokenizer, or its Hub id or folder. A model in memory needs one.
        prompt: The text around the input, with `{text}` or named fields. A decoder without a head needs one.
        labels: The names of the classes. A decoder without a head needs them, as the words that it may answer with.
        **options: `system`, `chat_template`, `adapter`, `layers`, `device`, `dtype`, `revision` and
            `trust_remote_code`, as for `load_model`.

    Returns:
        The classifier, wrapped for `explain`. It has `model` (the torch module), `labels` and `logits(inputs)`.

    Example:
        >>> clf = attriflow.load_text_classifier(
        ...     "HuggingFaceTB/SmolLM2-135M-Instruct",
        ...     prompt="Review: {text}\nSentiment:",
        ...     labels=["negative", "positive"],
        ... )
        >>> clf.logits(["The battery is awful."]).shape
        (1, 2)
    """
    _check_options("load_text_classifier", options, TextClassifierOptions.__optional_keys__)
    return classify.TASK.load(model, LoadOptions(**options))


def load_language_model(
    model: "str | Path | PreTrainedModel", **options: Unpack[LanguageModelOptions]
) -> LanguageModel:
    """Load a decoder or an encoder-decoder, to explain the responses that it writes.

    Args:
        model: A Hub id, a folder, a PEFT adapter, or a model in memory.
        tokenizer: A tokenizer, or its Hub id or folder. A model in memory needs one.
        prompt: The text around the input, with `{text}` or named fields. Without one, the input itself is the prompt.
        **options: `system`, `chat_template`, `adapter`, `layers`, `device`, `dtype`, `revision` and
            `trust_remote_code`, as for `load_model`.

    Returns:
        The language model, wrapped for `explain`. It has `model` (the torch module) and `generate(inputs)`.

    Example:
        >>> lm = attriflow.load_language_model("HuggingFaceTB/SmolLM2-135M-Instruct")
        >>> (explanation,) = attriflow.explain(lm, ["What is the capital of France?"], response="Paris")
    """
    _check_options("load_language_model", options, LanguageModelOptions.__optional_keys__)
    return generate.TASK.load(model, LoadOptions(**options))


def _check_options(loader: str, options: Mapping[str, object], allowed: Collection[str]) -> None:
    """Refuse a keyword that the loader does not take, as Python would, and any value of a wrong type."""
    for name in options:
        if name not in allowed:
            raise TypeError(f"{loader}() got an unexpected keyword argument '{name}'")
    check_loader_arguments(**options)


def _chosen_task(model: str | Path | torch.nn.Module, task: str | None, options: LoadOptions) -> TaskKind:
    """The task to load the model for: the one that the user names or the options imply, or else the model's own."""
    check_loader_arguments(model=model, task=task)
    if task is not None and task not in TEXT_TASKS:
        raise AttriflowError(f"Unknown task '{task}'. {suggest(str(task), TEXT_TASKS)}")
    if task not in (None, CLASSIFY.name):
        return TASKS[task]
    if options.get("preprocess") is not None:
        return CLASSIFY_IMAGE
    if task is None and options.get("labels") is None:
        return _task_of_model(model, options)
    # The user wants classes, so only text or image is left to decide. A checkpoint need not say what its weights are
    # for, and the text classifier's loader refuses what it cannot take.
    with suppress(AttriflowError):
        if _task_of_model(model, options) == CLASSIFY_IMAGE:
            return CLASSIFY_IMAGE
    return CLASSIFY


def _task_of_model(model: str | Path | torch.nn.Module, options: LoadOptions) -> TaskKind:
    """The task that the model was made for, as its class or its checkpoint's files say."""
    if not isinstance(model, str | Path):
        return task_in_memory(model)
    trusted = options.get("trust_remote_code", False)
    return task_of_checkpoint(Checkpoint.find(model, options.get("adapter"), options.get("revision"), trusted))
