"""Classifying a picture."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch
from safetensors.torch import save_file

from attriflow.data.records import Record
from attriflow.errors import AttriflowError
from attriflow.methods.examples import Example, ImageExample, Ranked
from attriflow.models.config import Finetune
from attriflow.models.inputs.class_names import classes_among
from attriflow.models.loading.adapters import Card
from attriflow.models.loading.hub import BUILT_LOCALLY
from attriflow.models.loading.image import build_image_classifier, load_checkpoint, load_image_classifier, place
from attriflow.models.running.image_classifier import ImageClassifier
from attriflow.tasks.protocol import Loading, Prediction, Progress, StudyModel, Task, Trainable

_TRAINED = "weights.safetensors"
_FOR_TEXT = ("tokenizer", "prompt", "system", "chat_template", "layers")


class ClassifyImage(Task[ImageClassifier], Trainable[ImageClassifier]):
    def load(self, model: str | Path | torch.nn.Module, options: Loading) -> ImageClassifier:
        for name in _FOR_TEXT:
            if getattr(options, name) is not None:
                raise AttriflowError(f"'{name}' is for text models. Leave it out for images.")
        return load_image_classifier(
            model,
            preprocess=options.preprocess,
            labels=options.labels,
            adapter=options.adapter,
            device=options.device,
            dtype=options.dtype,
            revision=options.revision,
            trust_remote_code=options.trust_remote_code,
        )

    def load_for_study(self, stored: StudyModel) -> ImageClassifier:
        options, labels = stored.options, stored.options.labels or []
        checkpoint = stored.checkpoint or next(stored.download.glob("checkpoint*"), None)
        weights = stored.trained / _TRAINED if stored.trained else checkpoint
        adapter = stored.download / "adapter"
        model = build_image_classifier(
            None if stored.name.startswith(BUILT_LOCALLY) else stored.find_base(),
            stored.name,
            labels=labels if weights or stored.is_trained_next else None,
            adapter=adapter if adapter.exists() else None,
            trust_remote_code=options.trust_remote_code,
        )
        # First, since a base that is stored in half precision would round the weights that are loaded into it.
        place(model, options.device, options.dtype)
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
        ranked: Ranked,
        batch_size: int | None = None,
    ) -> ImageExample:
        if ranked != Ranked():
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
        self, model: ImageClassifier, data: list[Record], how: Finetune, seed: int, checkpoint: Path, progress: Progress
    ) -> list[float]:
        from attriflow.models.training.image import finetune

        return finetune(model, data, how, seed, checkpoint, progress)

    def predicted_classes(self, model: ImageClassifier, data: list[Record]) -> list[int]:
        return model.logits([record.content for record in data]).argmax(axis=1).tolist()

    def save(self, model: ImageClassifier, how: Finetune, card: Card, folder: Path, home: Path) -> None:
        weights = {name: tensor.contiguous().clone() for name, tensor in model.model.state_dict().items()}
        save_file(weights, folder / _TRAINED)


def _match_classes(model: ImageClassifier, labels: Sequence[str], stored: StudyModel) -> None:
    """Put the model's logits in the order of the data's labels. Classes that the data lacks come after them."""
    classes = len(model.labels)
    if stored.labels_are_indices and len(labels) <= classes:
        if sorted(map(str.casefold, labels)) == sorted(map(str.casefold, model.labels)):
            model.follow_order_of(labels, stored.name)
    elif len(labels) == classes:
        model.follow_order_of(labels, stored.name)
    elif len(labels) < classes and (in_data := classes_among(model.labels, labels)):
        model.class_order = in_data + sorted(set(range(classes)) - set(in_data))
        model.labels = [model.labels[index] for index in model.class_order]
    else:
        raise AttriflowError(
            f"'{stored.name}' has {classes} classes and the data has {len(labels)}, which do not each name one of "
            f"them, as '{model.labels[0]}' would. Add 'finetune' to the model, use the model's class names, or give "
            "its class numbers as class_index in a labels.csv."
        )


TASK = ClassifyImage()
