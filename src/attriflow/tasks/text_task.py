"""The base class of the tasks on text, which loads a transformers network and its tokenizer from files or memory."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import torch

from attriflow.declarations.task import TaskKind
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.models.loading.adapters import CARD
from attriflow.models.loading.checkpoints import Checkpoint
from attriflow.models.loading.text import Wording, check_in_memory, resolve_tokenizer
from attriflow.models.running.text_model import TextModel
from attriflow.tasks.protocol import LoadOptions, StudyModel, Task

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

T = TypeVar("T", bound=TextModel)


class TextTask(Task[T]):
    """A task on text. A subclass says how to `build` its model from files, and how to `wrap` one in memory."""

    kind: TaskKind
    merges_adapters = True
    """Whether a study may merge an adapter into the network, for speed.

    The merged network gives the same outputs only if PEFT's wrapper for this task passes on all of its arguments.
    """

    @abstractmethod
    def build(self, checkpoint: Checkpoint, options: LoadOptions) -> T:
        """Load the checkpoint's network with this task's head."""

    @abstractmethod
    def wrap(self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: LoadOptions) -> T:
        """Wrap a network that is already in memory, without changing it. Refuse one that lacks this task's head."""

    def load(self, model: str | Path | torch.nn.Module, options: LoadOptions) -> T:
        if options.get("preprocess") is not None:
            raise AttriflowError("'preprocess' is for image models. Leave it out.")
        if options.get("labels") is not None and not self.kind.has_classes:
            raise AttriflowError(f"'labels' is for classifying. Leave it out to explain {self.kind.output}.")
        if (options.get("prompt") or options.get("system")) and not self.kind.takes_prompt:
            raise AttriflowError(
                f"A model that gives {self.kind.output} takes no 'prompt' or 'system'. Leave them out."
            )
        trusted = options.get("trust_remote_code", False)
        tokenizer = resolve_tokenizer(options.get("tokenizer"), trusted)
        if isinstance(model, str | Path):
            checkpoint = Checkpoint.find(model, options.get("adapter"), options.get("revision"), trusted)
            if checkpoint.card.get("plain_text"):
                message = "This model was trained on texts in lower case and without punctuation. Give it such texts."
                warnings.warn(message, AttriflowWarning, stacklevel=3)
            return self.build(replace(checkpoint, given_tokenizer=tokenizer), options)
        if any(
            option is not None for option in (options.get("adapter"), options.get("revision"), options.get("layers"))
        ):
            raise AttriflowError(
                "'adapter', 'revision' and 'layers' are for loading, and a model in memory is never changed."
            )
        return self.wrap(model, check_in_memory(model, tokenizer, options.get("device"), options.get("dtype")), options)

    def load_for_study(self, stored: StudyModel) -> T:
        stored_adapter = (stored.trained or stored.download) / "adapter"
        adapter = stored_adapter if stored_adapter.exists() else None
        # Fine-tuning leaves either an adapter for the base model, or a whole model.
        folder = stored.trained / "whole" if stored.trained and not adapter else stored.find_base()
        checkpoint = Checkpoint.in_folder(folder, stored.name, adapter, stored.options.get("trust_remote_code", False))
        model = self.build_for_study(checkpoint, stored)
        # Merging is faster, but half precision would round the adapter away.
        if checkpoint.adapter and self.merges_adapters and model.dtype.itemsize >= 4:
            model.model = model.model.merge_and_unload()
        return model

    def build_for_study(self, checkpoint: Checkpoint, stored: StudyModel) -> T:
        """Build the model with a study's options, except `labels`.

        In a task without classes, a study's labels only say whether a response is right or wrong.
        """
        return self.build(checkpoint, stored.options | {"labels": None})


def requested_wording(options: LoadOptions) -> Wording:
    """The prompt, the system message and the choice of chat template that the options ask for."""
    return Wording(options.get("prompt"), options.get("system"), options.get("chat_template"))


def was_trained_by_attriflow(checkpoint: Checkpoint) -> bool:
    """Whether the adapter, or else the model, has an `attriflow.json`, which attriflow saves with what it trains."""
    return ((checkpoint.adapter or checkpoint.folder) / CARD).exists()
