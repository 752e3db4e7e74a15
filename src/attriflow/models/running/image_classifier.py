"""An image classifier, with its own preprocessing."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from attriflow.data.readers.images import load_picture
from attriflow.data.text.inputs import is_data_frame
from attriflow.declarations.task import CLASSIFY_IMAGE
from attriflow.errors import AttriflowError
from attriflow.models.inputs.class_names import class_order
from attriflow.models.running.batching import Batcher
from attriflow.models.running.objectives import ClassObjective
from attriflow.models.running.precision import without_autocast
from attriflow.models.running.quantised import no_gradient, quantised_layer
from attriflow.models.running.runtime import checked_logits, lent

T = TypeVar("T")
R = TypeVar("R")
_IMAGES_A_BATCH = {"cpu": 4, "cuda": 32}
_WIDEST_ASPECT = 16


@dataclass
class Preprocessing:
    transform: Callable[[Image.Image], Tensor]
    mean: Sequence[float] | None = (0,)
    """None if it is not known how the transform scales the colours."""
    std: Sequence[float] = (1,)
    crops: bool = False
    """Whether the transform keeps only the picture's centre."""
    is_grey: bool = False
    """Whether the model takes one channel."""


class ImageClassifier:
    """Public: `model`, `labels` and `logits`. Build one with `load_image_classifier`."""

    inputs = "image"
    kind = CLASSIFY_IMAGE

    def __init__(
        self,
        model: torch.nn.Module,
        preprocessing: Preprocessing,
        labels: Sequence[str],
        resize_to: tuple[int, int] | None = None,
    ) -> None:
        self.model, self.preprocessing, self.labels = model, preprocessing, list(labels)
        self.class_order: list[int] | None = None
        """Each label's class in the model's head, if the labels are in another order than the head's."""
        is_multi_label = getattr(getattr(model, "config", None), "problem_type", None) == "multi_label_classification"
        self.objective = ClassObjective("independent" if is_multi_label else "logit")
        self.resize_to = resize_to
        """A nearest-neighbour resize inside the model, so that maps keep the picture's size."""
        self.gradcam_layer: str | None = None
        """The layer that a benchmark prescribes for Grad-CAM."""
        self.gradcam_upsampling = "bilinear"
        """How Grad-CAM enlarges a feature map, which a benchmark may also prescribe."""
        self.batcher = Batcher()
        self._quantised: str | None = None

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.model.parameters()).dtype

    @property
    def rows_a_batch(self) -> int:
        return _IMAGES_A_BATCH.get(self.device.type, 4)

    def logits(self, inputs: Sequence[object]) -> np.ndarray:
        """The class logits of each image path or PIL image, shaped (images, classes)."""
        places = [(source, f"Image {row}") for row, source in enumerate(self.checked(inputs))]
        with self.ready():
            rows = self.map(lambda batch: list(self.query([self.pixels(*one) for one in batch])), places)
        return np.array(rows).reshape(len(rows), len(self.labels))

    def follow_order_of(self, labels: Sequence[str], name: str) -> None:
        """Give the logits in the order in which these labels name the classes of the model, which is called `name`."""
        order = class_order(self.labels, labels, name)
        if order != sorted(order):
            self.class_order, self.labels = order, [self.labels[index] for index in order]

    def fitted(self, given: object, place: str) -> object:
        """A picture is checked when it is read."""
        return given

    def checked(self, inputs: object) -> list[object]:
        if isinstance(inputs, str | Mapping) or is_data_frame(inputs) or not isinstance(inputs, Iterable):
            raise AttriflowError("Expected a list of images. Put a single image in brackets: [image].")
        return list(inputs)

    @contextmanager
    def ready(self) -> Iterator[None]:
        with lent(self.model), without_autocast(self.model, self.dtype):
            self._quantised = quantised_layer(self.model)
            yield

    def pixels(self, source: object, place: str) -> Tensor:
        picture = load_picture(source, place)
        if self.preprocessing.crops and max(picture.size) > _WIDEST_ASPECT * min(picture.size):
            # Scaling a thin strip up would take gigabytes, for pixels that the crop then drops.
            width, height = (min(side, _WIDEST_ASPECT * min(picture.size)) for side in picture.size)
            left, top = (picture.width - width) // 2, (picture.height - height) // 2
            picture = picture.crop((left, top, left + width, top + height))
        return self.preprocessing.transform(picture.convert("L") if self.preprocessing.is_grey else picture).to(
            self.device, self.dtype
        )

    def picture(self, pixels: Tensor) -> np.ndarray:
        """What the model sees, as (height, width, 3) bytes."""
        values = pixels.permute(1, 2, 0).float().cpu().numpy()
        if self.preprocessing.mean is None:
            values = (values - values.min()) / (np.ptp(values) or 1)
        else:
            channels = values.shape[-1]
            values = values * np.ravel(self.preprocessing.std)[:channels] + np.ravel(self.preprocessing.mean)[:channels]
        return (values.repeat(3 // values.shape[-1], axis=-1).clip(0, 1) * 255).round().astype(np.uint8)

    def forward(self, pixels: Tensor) -> Tensor:
        if self._quantised and pixels.requires_grad:
            raise no_gradient(self._quantised)
        if self.resize_to:
            pixels = torch.nn.functional.interpolate(pixels, self.resize_to)
        output = self.model(pixels)
        logits = getattr(output, "logits", output)
        return logits[:, self.class_order] if self.class_order else logits

    def query(self, pixels: Sequence[Tensor], batch_size: int | None = None) -> np.ndarray:
        with torch.no_grad():
            return np.array(self.map(lambda b: list(checked_logits(self.forward(torch.stack(b)))), pixels, batch_size))

    def map(self, run: Callable[[list[T]], Sequence[R]], items: Sequence[T], size: int | None = None) -> list[R]:
        return self.batcher.map(run, items, [1] * len(items), self.rows_a_batch, 1 if self._quantised else size)
