"""What Quantus 0.6 needs in order to work with our models and maps. Every use of its internals is here.

Where we differ from Quantus 0.6:

- `RegionPerturbation`: It returns a fall in probability, so higher is better. Quantus declares lower.
- `IROF`, `ROAD`: They replace whole pixels, in all channels. Quantus's own fail on colour images.
- `MPRT`, `SmoothMPRT`: The mean over layers leaves out the map's correlation with itself.
- `SmoothMPRT`: It averages the evaluated method's maps over noise. Quantus's own always takes the gradient.
- `RandomLogit`: `num_classes` is the model's.
- `RelativeRepresentationStability`: By default it watches the layers that give a tensor.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from attriflow.models.running.image_classifier import ImageClassifier

if TYPE_CHECKING:
    from quantus import FaithfulnessCorrelation

Explain = Callable[..., np.ndarray]
"""A function from a model, images and their classes to the images' maps: (images, 1, height, width)."""
_VALUES_PER_BATCH = 20 * 3 * 224 * 224
"""The size of a batch of perturbed images. A model with large weights, such as VGG-16, is slow on smaller batches."""


@contextmanager
def repaired(explain: Explain | None) -> Iterator[None]:
    """Patch Quantus and NumPy for the length of one call of a metric, and clear Quantus's caches afterwards.

    `explain` takes the place of `quantus.explain`, which `SmoothMPRT` calls.
    """
    import quantus
    from quantus.helpers import warn
    from quantus.helpers.model.pytorch_model import PyTorchModel

    with ExitStack() as stack:
        # NumPy has dropped these names.
        stack.enter_context(patch.multiple(np, create=True, trapz=np.trapezoid, NaN=np.nan))
        # SmoothMPRT ignores `explain_func`, and would judge Quantus's own gradient in every method's name.
        stack.enter_context(patch.object(quantus, "explain", explain))
        # This compares the whole image after each perturbation, for a warning that we do not show.
        stack.enter_context(patch.object(warn, "warn_perturbation_caused_no_change", lambda *_, **__: None))
        # These caches would keep every model alive, and randomisation copies the model for each map.
        stack.callback(PyTorchModel._get_last_softmax_layer_index.cache_clear)
        stack.callback(PyTorchModel._get_model_with_linear_top.cache_clear)
        yield


def perturb_only_once(scorer: "FaithfulnessCorrelation", clf: ImageClassifier) -> None:
    """Make a scorer reuse its first call's perturbations. It must then get the same image, class and seed each time.

    `FaithfulnessCorrelation` correlates the fall in the logit, when a random subset of the image's values is replaced,
    with the map's sum over that subset. Only those sums depend on the map, so the first map's subsets and falls serve
    for the others. The random draws are those of Quantus's own loop, but the model gets the images in batches.
    """
    subsets: list[np.ndarray] = []
    falls: list[float] = []

    def perturbed(image: np.ndarray) -> np.ndarray:
        # Quantus draws from NumPy's global generator, which the caller has seeded.
        subsets.append(np.random.choice(image.size, scorer.subset_size, replace=False))
        return np.reshape(scorer.perturb_func(arr=image.reshape(1, -1), indices=subsets[-1][None]), image.shape)

    def logits(images: list[np.ndarray], target: int) -> np.ndarray:
        pixels = [torch.as_tensor(image).to(clf.device, clf.dtype) for image in images]
        return clf.query(pixels, len(pixels))[:, target]

    def evaluate(x_batch: np.ndarray, y_batch: np.ndarray, a_batch: np.ndarray, **_: object) -> list[float]:
        (image,), (target,) = x_batch, y_batch
        if not falls:
            (original,) = logits([image], target)
            n_batches = min(scorer.nr_runs, math.ceil(scorer.nr_runs * image.size / _VALUES_PER_BATCH))
            for runs in np.array_split(range(scorer.nr_runs), n_batches):
                falls.extend(original - logits([perturbed(image) for _ in runs], target))
        sums = np.broadcast_to(a_batch, x_batch.shape).ravel()[np.stack(subsets)].sum(axis=-1)
        return list(scorer.similarity_func(a=sums[None], b=np.array([falls]), batched=True))

    scorer.evaluate_batch = evaluate


def fitted_arguments(
    metric: str, user_options: set[str], model: nn.Module, pixels: Tensor, n_classes: int
) -> dict[str, object]:
    """Our defaults for a Quantus metric's arguments: those that depend on the model, or let it take colour images."""
    if metric == "RandomLogit":
        return {"num_classes": n_classes}
    if metric == "IROF":
        return {"perturb_func": _replace_in_every_channel}
    if metric == "ROAD":
        return {"perturb_func": _impute_whole_pixels}
    if metric == "RelativeRepresentationStability" and not user_options & {"layer_names", "layer_indices"}:
        return {"layer_names": _layers_that_give_tensors(model, pixels)}
    return {}


def attribution_batch(metric: str, scores: np.ndarray, channels: int) -> np.ndarray | None:
    """A heat map in the form that this Quantus metric takes as `a_batch`. None for `SmoothMPRT`, which makes its own.

    It is a copy, since some metrics write into it.
    """
    if metric == "SmoothMPRT":
        return None  # SmoothMPRT then averages the original map over noise too, like the maps that it is compared with.
    # ROAD takes its percentages of the map's size, and picks among all the channels' values.
    return np.tile(scores, (1, channels if metric == "ROAD" else 1, 1, 1))


def _replace_in_every_channel(arr: np.ndarray, mask: np.ndarray, **options: object) -> np.ndarray:
    from quantus import baseline_replacement_by_mask

    return baseline_replacement_by_mask(arr, np.broadcast_to(mask, arr.shape), **options)


def _impute_whole_pixels(arr: np.ndarray, indices: np.ndarray, **options: object) -> np.ndarray:
    """ROAD's perturbation for colour images: fill in the top-ranked pixels from their neighbours, in all channels.

    ROAD's `indices` count single channel values, but its imputation takes whole pixels.
    """
    from quantus import noisy_linear_imputation

    best_first = list(dict.fromkeys((indices % arr[0].size).tolist()))
    chosen = np.array(best_first[: len(indices) // len(arr)], int)
    return noisy_linear_imputation(arr, chosen, **options) if len(chosen) else arr


def _layers_that_give_tensors(model: nn.Module, pixels: Tensor) -> list[str]:
    """The names of the layers whose output is a tensor. Quantus fails on the other layers' tuples and objects."""
    names = {layer: name for name, layer in model.named_modules()}
    without_tensor: set[nn.Module] = set()

    def note_output(layer: nn.Module, inputs: object, output: object) -> None:
        if not isinstance(output, Tensor):
            without_tensor.add(layer)

    with ExitStack() as hooks, torch.no_grad():
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(note_output))
        model(pixels[None])
    return [name for layer, name in names.items() if layer not in without_tensor]
