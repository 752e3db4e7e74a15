"""Working out which task the model of `attriflow explain` performs, and loading that model."""

import warnings
from argparse import Namespace
from functools import cached_property
from typing import TYPE_CHECKING

import attriflow
from attriflow.declarations.task import CLASSIFY, CLASSIFY_IMAGE, GENERATE, TASKS, TaskKind
from attriflow.errors import AttriflowError, AttriflowWarning

if TYPE_CHECKING:
    from attriflow.methods.examples import Model

_RESPONSE_OPTIONS = ("response", "span", "foil", "response_column", "foil_column")
_TEXT_OPTIONS = ("adapter", "prompt", "system", "labels", "split")


class ChosenModel:
    """The model that the options of `attriflow explain` name.

    Its files are fetched only when they are needed, so that a mistake in another option is reported at once.
    """

    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._wants_response = arguments.generate or any(
            getattr(arguments, name) is not None for name in _RESPONSE_OPTIONS
        )

    def _check_options(self) -> None:
        """Raise an error for command-line options that imply different tasks, such as `--labels` with `--generate`."""
        arguments = self._arguments
        for_text = self._wants_response or any(getattr(arguments, name) for name in _TEXT_OPTIONS)
        if arguments.image and (for_text or arguments.task not in (None, CLASSIFY.name)):
            raise AttriflowError(
                "--adapter, --prompt, --system, --labels, --task and responses are for text. "
                "Leave them out with --image."
            )
        if arguments.labels and (self._wants_response or arguments.task not in (None, CLASSIFY.name)):
            raise AttriflowError("--labels is for classifying. Leave it out to explain a response or a similarity.")
        if arguments.generate and arguments.task not in (None, GENERATE.name):
            raise AttriflowError(f"--generate and --task {arguments.task} name two tasks. Keep one.")
        if self._wants_response and arguments.task and not TASKS[arguments.task].has_response:
            raise AttriflowError(f"--task {arguments.task} has no response. Leave out the options about one.")

    @cached_property
    def kind(self) -> TaskKind:
        """The kind of task to explain: the one that the options ask for, or else the one that the checkpoint is for."""
        self._check_options()
        arguments = self._arguments
        if arguments.image:
            return CLASSIFY_IMAGE
        if arguments.task:
            return TASKS[arguments.task]
        if arguments.generate:
            return GENERATE
        if arguments.labels:
            return CLASSIFY
        saved_task = self._task_of_checkpoint()
        if saved_task == CLASSIFY_IMAGE:
            raise AttriflowError(f"'{arguments.model}' classifies pictures. Give it --image.")
        # A decoder that was tuned to classify or to embed can still write.
        return GENERATE if self._wants_response and not saved_task.has_response else saved_task

    def _task_of_checkpoint(self) -> TaskKind:
        from attriflow.models.loading.checkpoints import Checkpoint
        from attriflow.models.loading.task_detection import task_of_checkpoint

        arguments = self._arguments
        with warnings.catch_warnings(action="ignore", category=AttriflowWarning):  # Loading gives these warnings.
            checkpoint = Checkpoint.find(
                arguments.model, arguments.adapter, arguments.revision, arguments.trust_remote_code
            )
        try:
            return task_of_checkpoint(checkpoint)
        except AttriflowError:
            # Its weights may hold a head that its config does not name. If not, loading says what is wrong.
            return CLASSIFY

    def load(self) -> "Model":
        arguments = self._arguments
        options_for_loading = {
            name: getattr(arguments, name) for name in ("device", "dtype", "revision", "trust_remote_code")
        }
        if arguments.image:
            return attriflow.load_image_classifier(arguments.model, **options_for_loading)
        options_for_loading |= {name: getattr(arguments, name) for name in ("adapter", "prompt", "system")}
        options_for_loading["chat_template"] = False if arguments.no_chat_template else None
        labels = [label.strip() for label in arguments.labels.split(",")] if arguments.labels else None
        return attriflow.load_model(arguments.model, self.kind.name, labels=labels, **options_for_loading)
