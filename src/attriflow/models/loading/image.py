"""Loading an image classifier from timm, transformers or a checkpoint."""

import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file

from attriflow.declarations.task import CLASSIFY_IMAGE
from attriflow.errors import AttriflowError, first_line
from attriflow.files import read_model_json
from attriflow.limits import require_file
from attriflow.models.loading.adapters import describe_head, is_adapter
from attriflow.models.loading.arguments import check_loader_arguments
from attriflow.models.loading.hub import BUILT_LOCALLY, locate
from attriflow.models.loading.pretrained import (
    quantised_checkpoint_error,
    read_config,
    read_weights,
    refuse_integer_weights,
    require_usable_as_is,
    while_loading,
)
from attriflow.models.running.devices import pick_device
from attriflow.models.running.image_classifier import ImageClassifier, Preprocessing
from attriflow.models.running.runtime import pick_dtype
from attriflow.registry import blaming

if TYPE_CHECKING:
    from transformers import BaseImageProcessor

_IMAGENET_CLASSES = 1000
_PROBE_SIZE = (224, 224)


Preprocess = Callable[[Image.Image], object]
"""A torchvision or timm transform, or a transformers image processor."""


def load_image_classifier(
    model: str | Path | torch.nn.Module,
    *,
    preprocess: Preprocess | None = None,
    labels: Sequence[str] | None = None,
    adapter: str | Path | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
) -> ImageClassifier:
    """Load a timm or transformers image classifier with its own preprocessing, or wrap a torch module in memory.

    Args:
        model: A Hub id, a folder, a PEFT adapter of a transformers model, or a torch module that returns logits.
        preprocess: A transform or an image processor that turns a PIL image into the model's input. It replaces the
            model's own. A module in memory needs it, unless it is a timm model.
        labels: One name for each class; by default the model's own. If they are the model's names in another order,
            the logits follow that order.
        adapter: The Hub id or folder of a PEFT adapter for a transformers model that is loaded from files.
        device: Where the model runs; by default on the GPU if there is one. A module in memory is never moved.
        dtype: The precision of the weights; by default float32. A module in memory is never converted.
        revision: The model's commit or tag on the Hub.
        trust_remote_code: Whether code that ships with the model may run.

    Returns:
        A classifier for `attriflow.explain`, with the attributes `model` and `labels` and the method `logits`.

    Example:
        >>> clf = attriflow.load_image_classifier("timm/resnet50.a1_in1k")
        >>> (explanation,) = attriflow.explain(clf, ["cat.jpg"], method="gradcam")
    """
    check_loader_arguments(model=model, preprocess=preprocess, labels=labels, adapter=adapter)
    check_loader_arguments(device=device, dtype=dtype, revision=revision, trust_remote_code=trust_remote_code)
    if isinstance(model, str | Path):
        folder = locate(model, revision, with_code=trust_remote_code)
        adapter_folder = locate(adapter) if adapter else None
        clf = build_image_classifier(folder, str(model), adapter=adapter_folder, trust_remote_code=trust_remote_code)
        move_and_freeze(clf, device, dtype)
        if preprocess:
            clf.preprocessing = _user_preprocessing(preprocess, clf.model)
    elif adapter is not None:
        raise AttriflowError("'adapter' is for loading, and a model in memory is never changed.")
    else:
        clf = _wrap_in_memory(model, preprocess, device, dtype)
    if labels is not None:
        if isinstance(labels, str) or len(labels) != len(clf.labels):
            raise AttriflowError(f"The model has {len(clf.labels)} classes. List one label for each.")
        names = [str(label) for label in labels]
        clf.follow_order_of(names, str(model) if isinstance(model, str | Path) else type(model).__name__)
        clf.labels = names
    return clf


def _wrap_in_memory(
    model: object, preprocess: Preprocess | None, device: str | torch.device | None, dtype: str | torch.dtype | None
) -> ImageClassifier:
    """Wrap a torch module as a classifier, without changing the module. One forward pass on a black picture checks it,
    and counts its classes."""
    if not isinstance(model, torch.nn.Module):
        raise AttriflowError(f"Expected a Hub id, a folder or a torch module, not {type(model).__name__}.")
    if preprocess is None and not _timm_settings(model):
        raise AttriflowError("A model in memory needs 'preprocess': its transform, or its image processor.")
    require_usable_as_is(model, device, dtype)
    preprocessing = _user_preprocessing(preprocess, model) if preprocess else _timm_preprocessing(model)
    clf = ImageClassifier(model, preprocessing, labels=[])
    with clf.ready(), torch.no_grad(), blaming("The model or its 'preprocess'", None):
        logits = clf.forward(clf.pixels(Image.new("RGB", _PROBE_SIZE), "A blank picture")[None])
    if not isinstance(logits, torch.Tensor) or logits.ndim != 2:
        raise AttriflowError("The model must return logits, shaped (images, classes). Give one with its head.")
    class_names = getattr(getattr(model, "config", None), "id2label", None) or {}
    class_names = class_names or dict(enumerate(cast(Sequence[str], _timm_settings(model).get("label_names") or ())))
    clf.labels = [str(class_names.get(index, index)) for index in range(logits.shape[1])]
    return clf


def _user_preprocessing(preprocess: Preprocess, model: torch.nn.Module) -> Preprocessing:
    # A user who has an image processor has imported its module already. Importing it for the others takes seconds.
    processors = sys.modules.get("transformers.image_processing_utils")
    if processors and isinstance(preprocess, processors.BaseImageProcessor):
        return _processor_preprocessing(preprocess, model)
    return Preprocessing(lambda picture: torch.as_tensor(preprocess(picture)), mean=None, is_grey=_takes_grey(model))


def _timm_settings(model: torch.nn.Module) -> Mapping[str, object]:
    """A timm model's `pretrained_cfg`; empty for other models. timm's models have no base class to test for."""
    return getattr(model, "pretrained_cfg", {})


def _takes_grey(model: torch.nn.Module) -> bool:
    """Whether the model's first convolution takes one channel."""
    return next((module.in_channels == 1 for module in model.modules() if isinstance(module, torch.nn.Conv2d)), False)


def _processor_preprocessing(processor: "BaseImageProcessor", model: torch.nn.Module) -> Preprocessing:
    is_grey = _takes_grey(model)
    options: dict[str, object] = {"return_tensors": "pt"}
    if is_grey:
        options["do_convert_rgb"] = False
    preprocessing = Preprocessing(
        lambda picture: processor(picture, **options)["pixel_values"][0],
        crops=processor.size.get("shortest_edge") is not None,
        is_grey=is_grey,
    )
    if processor.do_normalize:
        preprocessing.mean, preprocessing.std = processor.image_mean, processor.image_std
    return preprocessing


def move_and_freeze(
    clf: ImageClassifier, device: str | torch.device | None, dtype: str | torch.dtype | None
) -> ImageClassifier:
    """Move the classifier's model to this device and dtype, freeze it in evaluation mode, and return `clf`."""
    with torch.inference_mode(False):
        clf.model.to(pick_device(device), pick_dtype(dtype)).eval().requires_grad_(False)
    return clf


def build_image_classifier(
    folder: Path | None,
    name: str,
    *,
    labels: Sequence[str] | None = None,
    adapter: Path | None = None,
    trust_remote_code: bool = False,
) -> ImageClassifier:
    """Build an image classifier on the CPU, from a model's folder or from a `name` such as "timm:resnet50".

    With `labels`, a model without an adapter gets a head with one class for each label. Its weights must then come from
    training or from a checkpoint file.
    """
    if adapter or (folder and is_adapter(folder)):
        return _from_adapter(folder, name, adapter, trust_remote_code)
    if name.startswith(BUILT_LOCALLY) or folder is None:
        return _from_architecture(name, labels or [])
    if not (folder / "config.json").exists():
        raise AttriflowError(f"'{name}' has no config.json. Give a timm or transformers image classifier.")
    config = read_model_json(folder / "config.json")
    with while_loading(name):
        if "architecture" in config:
            return _from_timm(folder, name, labels, config.get("label_names"))
        return _from_transformers(folder, name, labels, trust_remote_code)


def _from_timm(
    folder: Path, name: str, labels: Sequence[str] | None, saved_labels: list[str] | None
) -> ImageClassifier:
    import timm
    from timm.data import ImageNetInfo

    if not (folder / "model.safetensors").exists():
        raise OSError("no model.safetensors")
    refuse_integer_weights(folder, name)
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    if not (labels or model.num_classes):
        raise AttriflowError(f"'{name}' has no trained classification head. Use a classifier, or fine-tune it.")
    if labels:
        model.reset_classifier(len(labels))
    names = labels or saved_labels
    if not names and model.num_classes == _IMAGENET_CLASSES:
        names = [text.split(",")[0] for text in ImageNetInfo().label_descriptions()]
    return ImageClassifier(model, _timm_preprocessing(model), names or [str(i) for i in range(model.num_classes)])


def _timm_preprocessing(model: torch.nn.Module) -> Preprocessing:
    from timm.data import create_transform, resolve_model_data_config

    settings = resolve_model_data_config(model)
    if is_grey := _takes_grey(model):
        # A model that timm has cut down to one channel keeps the statistics of three.
        settings |= {key: (float(np.mean(settings[key])),) for key in ("mean", "std")}
    crops = settings["crop_mode"] == "center"
    return Preprocessing(create_transform(**settings), settings["mean"], settings["std"], crops, is_grey)


def _from_transformers(folder: Path, name: str, labels: Sequence[str] | None, trust: bool) -> ImageClassifier:
    import transformers

    from attriflow.models.loading.checkpoints import Checkpoint
    from attriflow.models.loading.task_detection import refuse_another_task

    config = read_config(folder, name, trust)
    loader = transformers.AutoModelForImageClassification
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING and not trust:
        refuse_another_task(Checkpoint(folder, name), CLASSIFY_IMAGE)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=trust)
    if labels:
        config.problem_type, config.num_labels = None, len(labels)
    model, missing = read_weights(
        loader, folder, name, config, dtype="auto", trust_remote_code=trust, new_head=bool(labels)
    )
    if missing and not labels:
        raise AttriflowError(f"'{name}' has no trained classification head. Use a classifier, or fine-tune it.")
    names = labels or [model.config.id2label[index] for index in range(model.config.num_labels)]
    return ImageClassifier(model, _processor_preprocessing(processor, model), names)


def _from_adapter(folder: Path | None, name: str, adapter: Path | None, trust: bool) -> ImageClassifier:
    """Load a transformers image classifier with its PEFT adapter merged into the weights, in float32.

    Merging lets the layers keep the names by which Grad-CAM knows them.
    """
    import transformers

    from attriflow.models.loading.checkpoints import Checkpoint
    from attriflow.models.loading.task_detection import refuse_another_task

    if folder is None:
        raise AttriflowError(f"'{name}' is no transformers model, so it takes no adapter. Merge it, as a 'checkpoint'.")
    checkpoint = Checkpoint.in_folder(folder, name, adapter, trust)
    if checkpoint.adapter is None:
        return _from_transformers(folder, name, None, trust)
    config = checkpoint.config(None)
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING and not trust:
        refuse_another_task(checkpoint, CLASSIFY_IMAGE)
    describe_head(config, checkpoint.adapter)
    loader = transformers.AutoModelForImageClassification
    model = checkpoint.network(loader, config, None, has_head=True, device="cpu", dtype="float32").merge_and_unload()
    with while_loading(name):
        processor_folder = checkpoint.folder_with("preprocessor_config.json")
        processor = transformers.AutoImageProcessor.from_pretrained(processor_folder, trust_remote_code=trust)
    names = [config.id2label[index] for index in range(config.num_labels)]
    return ImageClassifier(model, _processor_preprocessing(processor, model), names)


def _from_architecture(name: str, labels: Sequence[str]) -> ImageClassifier:
    """Build the architecture "timm:NAME" or "torchvision:NAME" with random weights."""
    import timm
    import torchvision

    library, architecture = name.split(":", 1)
    try:
        if library == "timm":
            model = timm.create_model(architecture, num_classes=len(labels))
        else:
            model = torchvision.models.get_model(architecture, num_classes=len(labels))
    except (ValueError, RuntimeError):
        raise AttriflowError(f"{library} has no architecture '{architecture}'. Check the model's 'id'.") from None
    return ImageClassifier(model, _timm_preprocessing(model), labels)


def load_checkpoint(clf: ImageClassifier, path: Path) -> None:
    """Load the classifier's weights from a safetensors file or a torch file.

    A torch file is read with `weights_only`, so that it can run no code.
    """
    require_file(path)
    try:
        stored = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        weights = cast(dict[str, torch.Tensor], stored.get("state_dict", stored))
        integer_weights = [key for key in weights if key.endswith("weight") and not weights[key].is_floating_point()]
        if integer_weights:
            raise quantised_checkpoint_error(str(path), f"{integer_weights[0]} holds integers")
        clf.model.load_state_dict({name.removeprefix("module."): tensor for name, tensor in weights.items()})
    except pickle.UnpicklingError:
        raise AttriflowError(f"{path} holds more than weights, so it is not loaded. Save it as safetensors.") from None
    except (RuntimeError, AttributeError, EOFError, KeyError, SafetensorError) as error:
        raise AttriflowError(f"{path} does not fit the model ({first_line(error)}). Check the model's 'id'.") from None


def use_raw_pixels(clf: ImageClassifier) -> None:
    """Make the classifier take the whole picture, scaled to [0, 1] and not normalised.

    A model with a fixed input size resizes the picture inside its forward pass, so that attribution maps keep the
    picture's size.
    """
    from torchvision.transforms.functional import to_tensor

    clf.preprocessing = Preprocessing(to_tensor)
    settings = _timm_settings(clf.model)
    size = getattr(getattr(clf.model, "config", clf.model), "image_size", None)
    if settings.get("fixed_input_size"):
        clf.resize_to = cast(tuple[int, int], tuple(cast(Sequence[int], settings["input_size"])[1:]))
    elif isinstance(size, int):
        clf.resize_to = (size, size)
