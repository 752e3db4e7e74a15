"""An image classifier, with its own preprocessing."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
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
from attriflow.models.running.quantised import no_gradient_error, quantised_layer
from attriflow.models.running.runtime import checked_logits, ready_to_explain

T = TypeVar("T")
R = TypeVar("R")
_IMAGES_PER_BATCH = {"cpu": 4, "cuda": 32}
_WIDEST_ASPECT = 16
"""The largest aspect ratio of a picture that is passed to a cropping transform. A more elongated picture is first cut
to this ratio around its centre, to save memory."""


@dataclass
class Preprocessing:
    """The transform that turns a picture into a model's input, with what is needed to show that input again."""

    transform: Callable[[Image.Image], Tensor]
    mean: Sequence[float] | None = (0,)
    """The mean of each channel that the transform subtracts, or None if its scaling of colours is not known."""
    std: Sequence[float] = (1,)
    """The standard deviation of each channel, by which the transform divides."""
    crops: bool = False
    """Whether the transform keeps only the picture's centre."""
    is_grey: bool = False
    """Whether the model takes one channel."""


class ImageClassifier:
    """An image classifier with its preprocessing. Get one from `load_image_classifier`.

    Its public parts are `model`, the torch module; `labels`, the classes' names; and the method `logits`.
    """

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
        """For each label, its class in the model's head. None if the labels are in the head's order."""
        is_multi_label = getattr(getattr(model, "config", None), "problem_type", None) == "multi_label_classification"
        self.objective = ClassObjective("independent" if is_multi_label else "logit")
        self.resize_to = resize_to
        """The (height, width) to which `forward` resizes its input by nearest neighbours, or None for no resizing.
        Resizing there lets attribution maps keep the picture's size."""
        self.gradcam_layer: str | None = None
        """The name of the layer that a benchmark prescribes for Grad-CAM, if any."""
        self.gradcam_upsampling = "bilinear"
        """The interpolation with which Grad-CAM enlarges its map: "bilinear", unless a benchmark prescribes another."""
        self.batcher = Batcher()
        self.calibrations: dict[Hashable, object] = {}
        """A cache in which attribution methods keep what they have found out about this model. It is cleared when a
        `with model.ready()` block begins."""
        self._quantised: str | None = None
        """The name of a quantised layer that passes no gradient, if the model has one."""

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.model.parameters()).dtype

    @property
    def rows_a_batch(self) -> int:
        """The default number of images in one batch on this device."""
        return _IMAGES_PER_BATCH.get(self.device.type, 4)

    def logits(self, inputs: Sequence[object]) -> np.ndarray:
        """Compute the class logits of some images.

        Args:
            inputs: A list of image paths or PIL images.

        Returns:
            An array shaped (images, classes), whose columns are in the order of `labels`.

        Example:
            >>> clf.labels[clf.logits(["cat.jpg"])[0].argmax()]  # The predicted class.
        """

        def run(batch: list[tuple[object, str]]) -> list[np.ndarray]:
            return list(self.query([self.pixels(source, place) for source, place in batch]))

        images = [(source, f"Image {row}") for row, source in enumerate(self.checked(inputs))]
        with self.ready():
            rows = self.map(run, images)
        return np.array(rows).reshape(len(rows), len(self.labels))

    def follow_order_of(self, labels: Sequence[str], name: str) -> None:
        """Reorder the classes, and so the logits, to match `labels`. Error messages call the model `name`."""
        order = class_order(self.labels, labels, name)
        if order != sorted(order):
            self.class_order, self.labels = order, [self.labels[index] for index in order]

    def fitted(self, user_input: object, place: str) -> object:
        """Return a user's input unchanged. Unlike a text, a picture is checked only when it is read."""
        return user_input

    def checked(self, inputs: object) -> list[object]:
        """A user's images as a list. Something that is not a collection of images, such as one path, is refused."""
        if isinstance(inputs, str | Mapping) or is_data_frame(inputs) or not isinstance(inputs, Iterable):
            raise AttriflowError("Expected a list of images. Put a single image in brackets: [image].")
        return list(inputs)

    @contextmanager
    def ready(self) -> Iterator[None]:
        """The context for running or explaining the model: frozen, in evaluation mode and without autocast."""
        with ready_to_explain(self.model), without_autocast(self.model, self.dtype):
            self._quantised = quantised_layer(self.model)
            self.calibrations.clear()
            yield

    def pixels(self, source: object, place: str) -> Tensor:
        """Read and preprocess one picture into (channels, height, width). `place` names it in error messages."""
        picture = load_picture(source, place)
        if self.preprocessing.crops and max(picture.size) > _WIDEST_ASPECT * min(picture.size):
            # Scaling a thin strip up would take gigabytes, for pixels that the crop then drops.
            width, height = (min(side, _WIDEST_ASPECT * min(picture.size)) for side in picture.size)
            left, top = (picture.width - width) // 2, (picture.height - height) // 2
            picture = picture.crop((left, top, left + width, top + height))
        if self.preprocessing.is_grey:
            picture = picture.convert("L")
        return self.preprocessing.transform(picture).to(self.device, self.dtype)

    def picture(self, pixels: Tensor) -> np.ndarray:
        """Turn the model's input back into a picture to show, as (height, width, 3) bytes."""
        values = pixels.permute(1, 2, 0).float().cpu().numpy()
        if self.preprocessing.mean is None:
            values = (values - values.min()) / (np.ptp(values) or 1)
        else:
            channels = values.shape[-1]
            values = values * np.ravel(self.preprocessing.std)[:channels] + np.ravel(self.preprocessing.mean)[:channels]
        return (values.repeat(3 // values.shape[-1], axis=-1).clip(0, 1) * 255).round().astype(np.uint8)

    def forward(self, pixels: Tensor) -> Tensor:
        """The logits (images, classes) of one batch of preprocessed pixels, in the order of `labels`."""
        if self._quantised and pixels.requires_grad:
            raise no_gradient_error(self._quantised)
        if self.resize_to:
            pixels = torch.nn.functional.interpolate(pixels, self.resize_to)
        output = self.model(pixels)
        logits = getattr(output, "logits", output)
        return logits[:, self.class_order] if self.class_order else logits

    def query(self, pixels: Sequence[Tensor], batch_size: int | None = None) -> np.ndarray:
        """The logits (images, classes) of any number of preprocessed images, in batches and without gradients."""

        def run(batch: list[Tensor]) -> list[np.ndarray]:
            return list(checked_logits(self.forward(torch.stack(batch))))

        with torch.no_grad():
            return np.array(self.map(run, pixels, batch_size))

    def map(self, run: Callable[[list[T]], Sequence[R]], items: Sequence[T], size: int | None = None) -> list[R]:
        """Call `run` on batches of `size` items, or of the default size, and return the results in order."""
        return self.batcher.map(run, items, [1] * len(items), self.rows_a_batch, 1 if self._quantised else size)
