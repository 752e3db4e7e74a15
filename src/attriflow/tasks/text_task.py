"""What the tasks on text share: a transformers network with its tokenizer, from files or from memory."""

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
from attriflow.models.loading.text import Wording, check_in_memory, given_tokenizer
from attriflow.models.running.text_model import TextModel
from attriflow.tasks.protocol import Loading, StudyModel, Task

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

T = TypeVar("T", bound=TextModel)


class TextTask(Task[T]):
    """A task on text says how to `build` its model from files, and how to `wrap` one in memory."""

    kind: TaskKind
    merges_adapters = True
    """Whether PEFT hands all the arguments on, so that the merged network gives the same."""

    @abstractmethod
    def build(self, checkpoint: Checkpoint, options: Loading) -> T:
        """Load the checkpoint's network with this task's head."""

    @abstractmethod
    def wrap(self, network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", options: Loading) -> T:
        """Check that the network has this task's head, and leave it as it is."""

    def load(self, model: str | Path | torch.nn.Module, options: Loading) -> T:
        if options.preprocess is not None:
            raise AttriflowError("'preprocess' is for image models. Leave it out.")
        if options.labels is not None and not self.kind.has_classes:
            raise AttriflowError(f"'labels' is for classifying. Leave it out to explain {self.kind.output}.")
        if (options.prompt or options.system) and not self.kind.takes_prompt:
            raise AttriflowError(
                f"A model that gives {self.kind.output} takes no 'prompt' or 'system'. Leave them out."
            )
        tokenizer = given_tokenizer(options.tokenizer, options.trust_remote_code)
        if isinstance(model, str | Path):
            checkpoint = Checkpoint.find(model, options.adapter, options.revision, options.trust_remote_code)
            if checkpoint.card.get("plain_text"):
                message = "This model was trained on texts in lower case and without punctuation. Give it such texts."
                warnings.warn(message, AttriflowWarning, stacklevel=3)
            return self.build(replace(checkpoint, given_tokenizer=tokenizer), options)
        if any(option is not None for option in (options.adapter, options.revision, options.layers)):
            raise AttriflowError(
                "'adapter', 'revision' and 'layers' are for loading, and a model in memory is never changed."
            )
        return self.wrap(model, check_in_memory(model, tokenizer, options.device, options.dtype), options)

    def load_for_study(self, stored: StudyModel) -> T:
        stored_adapter = (stored.trained or stored.download) / "adapter"
        adapter = stored_adapter if stored_adapter.exists() else None
        folder = stored.trained / "whole" if stored.trained and not adapter else stored.find_base()
        checkpoint = Checkpoint.in_folder(folder, stored.name, adapter, stored.options.trust_remote_code)
        model = self.build_for_study(checkpoint, stored)
        # Merging is faster, but half precision would round the adapter away.
        if checkpoint.adapter and self.merges_adapters and model.dtype.itemsize >= 4:
            model.model = model.model.merge_and_unload()
        return model

    def build_for_study(self, checkpoint: Checkpoint, stored: StudyModel) -> T:
        """A study's `labels` only name right and wrong predictions, unless the task has classes."""
        return self.build(checkpoint, replace(stored.options, labels=None))


def wording_of(options: Loading) -> Wording:
    return Wording(options.prompt, options.system, options.chat_template)


def has_own_card(checkpoint: Checkpoint) -> bool:
    """Whether attriflow trained these weights, and noted their prompt."""
    return ((checkpoint.adapter or checkpoint.folder) / CARD).exists()
