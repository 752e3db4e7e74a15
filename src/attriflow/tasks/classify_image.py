"""The task of classifying a picture."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch
from safetensors.torch import save_file

from attriflow.data.records import Record
from attriflow.errors import AttriflowError
from attriflow.methods.examples import Example, ImageExample, ScoredUnits
from attriflow.models.config import Finetune
from attriflow.models.inputs.class_names import classes_among
from attriflow.models.loading.adapters import Card
from attriflow.models.loading.hub import BUILT_LOCALLY
from attriflow.models.loading.image import (
    build_image_classifier,
    load_checkpoint,
    load_image_classifier,
    move_and_freeze,
)
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.tasks.protocol import LoadOptions, Prediction, Progress, StudyModel, Task, Trainable

_TRAINED_WEIGHTS = "weights.safetensors"
_TEXT_ONLY_OPTIONS = ("tokenizer", "prompt", "system", "chat_template", "layers")


class ClassifyImage(Task[ImageClassifier], Trainable[ImageClassifier]):
    """Loads, fine-tunes and saves image classifiers, and builds their examples."""

    def load(self, model: str | Path | torch.nn.Module, options: LoadOptions) -> ImageClassifier:
        for name in _TEXT_ONLY_OPTIONS:
            if options.get(name) is not None:
                raise AttriflowError(f"'{name}' is for text models. Leave it out for images.")
        return load_image_classifier(
            model,
            preprocess=options.get("preprocess"),
            labels=options.get("labels"),
            adapter=options.get("adapter"),
            device=options.get("device"),
            dtype=options.get("dtype"),
            revision=options.get("revision"),
            trust_remote_code=options.get("trust_remote_code", False),
        )

    def load_for_study(self, stored: StudyModel) -> ImageClassifier:
        options = stored.options
        labels = options.get("labels") or []
        checkpoint = stored.checkpoint or next(stored.download.glob("checkpoint*"), None)
        weights = stored.trained / _TRAINED_WEIGHTS if stored.trained else checkpoint
        adapter = stored.download / "adapter"
        model = build_image_classifier(
            None if stored.name.startswith(BUILT_LOCALLY) else stored.find_base(),
            stored.name,
            labels=labels if weights or stored.is_trained_next else None,
            adapter=adapter if adapter.exists() else None,
            trust_remote_code=options.get("trust_remote_code", False),
        )
        # Set the dtype before loading the weights: a base that is stored in half precision would round them.
        move_and_freeze(model, options.get("device"), options.get("dtype"))
        if weights:
            load_checkpoint(model, weights)
        _match_classes(model, labels, stored)
        if stored.hook:
            import_module(f"attriflow.{stored.hook}").adapt(model)
        return model

    def example(
        self,
        model: ImageClassifier,
        source: object,
        prediction: Prediction,
        scored: ScoredUnits,
        batch_size: int | None = None,
    ) -> ImageExample:
        if scored != ScoredUnits():
            raise AttriflowError("'unit' and 'fields' are for texts. Leave them out for images.")
        name = str(source) if isinstance(source, str | Path) else "its picture"
        example = ImageExample(model, model.pixels(source, name), prediction.target, batch_size)
        example.settled_class = prediction.predicted
        return example

    def judge(self, example: Example, record: Record) -> int:
        return example.predicted

    def class_names(self, model: ImageClassifier, labels: list[str]) -> list[str]:
        return model.labels

    def train(
        self,
        model: ImageClassifier,
        data: list[Record],
        settings: Finetune,
        seed: int,
        checkpoint: Path,
        progress: Progress,
    ) -> list[float]:
        from attriflow.models.training.image import finetune

        return finetune(model, data, settings, seed, checkpoint, progress)

    def predicted_classes(self, model: ImageClassifier, data: list[Record]) -> list[int]:
        return model.logits([record.content for record in data]).argmax(axis=1).tolist()

    def save(self, model: ImageClassifier, settings: Finetune, card: Card, folder: Path, home: Path) -> None:
        weights = {name: tensor.contiguous().clone() for name, tensor in model.model.state_dict().items()}
        save_file(weights, folder / _TRAINED_WEIGHTS)


def _match_classes(model: ImageClassifier, labels: Sequence[str], stored: StudyModel) -> None:
    """Put the model's logits in the order of the data's labels. Classes that the data lacks come after them.

    Labels that are the model's own class numbers need no reordering. Labels that cannot be matched are an error.
    """
    class_count = len(model.labels)
    if stored.labels_are_indices and len(labels) <= class_count:
        if sorted(map(str.casefold, labels)) == sorted(map(str.casefold, model.labels)):
            model.follow_order_of(labels, stored.name)
    elif len(labels) == class_count:
        model.follow_order_of(labels, stored.name)
    elif len(labels) < class_count and (in_data := classes_among(model.labels, labels)):
        model.class_order = in_data + sorted(set(range(class_count)) - set(in_data))
        model.labels = [model.labels[index] for index in model.class_order]
    else:
        raise AttriflowError(
            f"'{stored.name}' has {class_count} classes and the data has {len(labels)}, which do not each name one of "
            f"them, as '{model.labels[0]}' would. Add 'finetune' to the model, use the model's class names, or give "
            "its class numbers as class_index in a labels.csv."
        )


TASK = ClassifyImage()
