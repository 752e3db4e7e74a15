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

from attriflow.data.readers.textfile import read_json_file, require_file
from attriflow.declarations.task import CLASSIFY_IMAGE
from attriflow.errors import AttriflowError, first_line
from attriflow.models.loading.adapters import describe_head, is_adapter
from attriflow.models.loading.arguments import check_loader_arguments
from attriflow.models.loading.hub import BUILT_LOCALLY, locate
from attriflow.models.loading.pretrained import (
    as_given,
    loading,
    read_config,
    read_weights,
    refuse_integer_weights,
    still_quantised,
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
    """Load a timm or transformers model from a Hub id or a folder, with its own preprocessing, or wrap one in memory.

    `preprocess` turns a PIL image into the model's input. A model in memory needs it, unless it is timm's. A
    transformers model may have a PEFT `adapter`, or be given as one.
    """
    check_loader_arguments(model=model, preprocess=preprocess, labels=labels, adapter=adapter)
    check_loader_arguments(device=device, dtype=dtype, revision=revision, trust_remote_code=trust_remote_code)
    if isinstance(model, str | Path):
        folder = locate(model, revision, with_code=trust_remote_code)
        adapter_folder = locate(adapter) if adapter else None
        clf = build_image_classifier(folder, str(model), adapter=adapter_folder, trust_remote_code=trust_remote_code)
        place(clf, device, dtype)
        clf.preprocessing = _given_preprocessing(preprocess, clf.model) if preprocess else clf.preprocessing
    elif adapter is not None:
        raise AttriflowError("'adapter' is for loading, and a model in memory is never changed.")
    else:
        clf = _in_memory(model, preprocess, device, dtype)
    if labels is not None:
        if isinstance(labels, str) or len(labels) != len(clf.labels):
            raise AttriflowError(f"The model has {len(clf.labels)} classes. List one label for each.")
        names = [str(label) for label in labels]
        clf.follow_order_of(names, str(model) if isinstance(model, str | Path) else type(model).__name__)
        clf.labels = names
    return clf


def _in_memory(
    model: object, preprocess: Preprocess | None, device: str | torch.device | None, dtype: str | torch.dtype | None
) -> ImageClassifier:
    if not isinstance(model, torch.nn.Module):
        raise AttriflowError(f"Expected a Hub id, a folder or a torch module, not {type(model).__name__}.")
    if preprocess is None and not _timm_settings(model):
        raise AttriflowError("A model in memory needs 'preprocess': its transform, or its image processor.")
    as_given(model, device, dtype)
    clf = ImageClassifier(
        model, _given_preprocessing(preprocess, model) if preprocess else _timm_preprocessing(model), []
    )
    with clf.ready(), torch.no_grad(), blaming("The model or its 'preprocess'", None):
        logits = clf.forward(clf.pixels(Image.new("RGB", _PROBE_SIZE), "A blank picture")[None])
    if not isinstance(logits, torch.Tensor) or logits.ndim != 2:
        raise AttriflowError("The model must return logits, shaped (images, classes). Give one with its head.")
    named = getattr(getattr(model, "config", None), "id2label", None) or {}
    named = named or dict(enumerate(cast(Sequence[str], _timm_settings(model).get("label_names") or ())))
    clf.labels = [str(named.get(index, index)) for index in range(logits.shape[1])]
    return clf


def _given_preprocessing(preprocess: Preprocess, model: torch.nn.Module) -> Preprocessing:
    # Whoever has an image processor has imported this module, and others are spared the seconds.
    processors = sys.modules.get("transformers.image_processing_utils")
    if processors and isinstance(preprocess, processors.BaseImageProcessor):
        return _processor_preprocessing(preprocess, model)
    return Preprocessing(lambda picture: torch.as_tensor(preprocess(picture)), mean=None, is_grey=_takes_grey(model))


def _timm_settings(model: torch.nn.Module) -> Mapping[str, object]:
    """timm's models share no class but torch's."""
    return getattr(model, "pretrained_cfg", {})


def _takes_grey(model: torch.nn.Module) -> bool:
    return next((module.in_channels == 1 for module in model.modules() if isinstance(module, torch.nn.Conv2d)), False)


def _processor_preprocessing(processor: "BaseImageProcessor", model: torch.nn.Module) -> Preprocessing:
    is_grey = _takes_grey(model)
    options = {"return_tensors": "pt"} | ({"do_convert_rgb": False} if is_grey else {})
    preprocessing = Preprocessing(
        lambda picture: processor(picture, **options)["pixel_values"][0],
        crops=processor.size.get("shortest_edge") is not None,
        is_grey=is_grey,
    )
    if processor.do_normalize:
        preprocessing.mean, preprocessing.std = processor.image_mean, processor.image_std
    return preprocessing


def place(clf: ImageClassifier, device: str | torch.device | None, dtype: str | torch.dtype | None) -> ImageClassifier:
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
    """With `labels`, the model gets a new head for them, which training or a checkpoint must then fill."""
    if adapter or (folder and is_adapter(folder)):
        return _from_adapter(folder, name, adapter, trust_remote_code)
    if name.startswith(BUILT_LOCALLY) or folder is None:
        return _from_architecture(name, labels or [])
    if not (folder / "config.json").exists():
        raise AttriflowError(f"'{name}' has no config.json. Give a timm or transformers image classifier.")
    config = read_json_file(folder / "config.json")
    with loading(name):
        if "architecture" in config:
            return _from_timm(folder, name, labels, config.get("label_names"))
        return _from_transformers(folder, name, labels, trust_remote_code)


def _from_timm(folder: Path, name: str, labels: Sequence[str] | None, own_labels: list[str] | None) -> ImageClassifier:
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
    names = labels or own_labels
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
    from attriflow.models.loading.own_task import refuse_another_task

    config, kind = read_config(folder, name, trust), transformers.AutoModelForImageClassification
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING and not trust:
        refuse_another_task(Checkpoint(folder, name), CLASSIFY_IMAGE)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=trust)
    if labels:
        config.problem_type, config.num_labels = None, len(labels)
    model, missing = read_weights(
        kind, folder, name, config, dtype="auto", trust_remote_code=trust, new_head=bool(labels)
    )
    if missing and not labels:
        raise AttriflowError(f"'{name}' has no trained classification head. Use a classifier, or fine-tune it.")
    names = labels or [model.config.id2label[index] for index in range(model.config.num_labels)]
    return ImageClassifier(model, _processor_preprocessing(processor, model), names)


def _from_adapter(folder: Path | None, name: str, adapter: Path | None, trust: bool) -> ImageClassifier:
    """The adapter is merged in float32, so that the layers keep the names by which Grad-CAM knows them."""
    import transformers

    from attriflow.models.loading.checkpoints import Checkpoint
    from attriflow.models.loading.own_task import refuse_another_task

    if folder is None:
        raise AttriflowError(f"'{name}' is no transformers model, so it takes no adapter. Merge it, as a 'checkpoint'.")
    checkpoint = Checkpoint.in_folder(folder, name, adapter, trust)
    if checkpoint.adapter is None:
        return _from_transformers(folder, name, None, trust)
    config = checkpoint.config(None)
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING and not trust:
        refuse_another_task(checkpoint, CLASSIFY_IMAGE)
    describe_head(config, checkpoint.adapter)
    kind = transformers.AutoModelForImageClassification
    model = checkpoint.network(kind, config, None, has_head=True, device="cpu", dtype="float32").merge_and_unload()
    with loading(name):
        processor_folder = checkpoint.folder_with("preprocessor_config.json")
        processor = transformers.AutoImageProcessor.from_pretrained(processor_folder, trust_remote_code=trust)
    names = [config.id2label[index] for index in range(config.num_labels)]
    return ImageClassifier(model, _processor_preprocessing(processor, model), names)


def _from_architecture(name: str, labels: Sequence[str]) -> ImageClassifier:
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
    """Fill the model from safetensors, or from a torch file read with `weights_only`, which runs no code."""
    require_file(path)
    try:
        stored = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        weights = cast(dict[str, torch.Tensor], stored.get("state_dict", stored))
        if key := next(
            (key for key in weights if key.endswith("weight") and not weights[key].is_floating_point()), None
        ):
            raise still_quantised(str(path), f"{key} holds integers")
        clf.model.load_state_dict({name.removeprefix("module."): tensor for name, tensor in weights.items()})
    except pickle.UnpicklingError:
        raise AttriflowError(f"{path} holds more than weights, so it is not loaded. Save it as safetensors.") from None
    except (RuntimeError, AttributeError, EOFError, KeyError, SafetensorError) as error:
        raise AttriflowError(f"{path} does not fit the model ({first_line(error)}). Check the model's 'id'.") from None


def use_raw_pixels(clf: ImageClassifier) -> None:
    """The whole picture, scaled to [0, 1] and not normalised."""
    from torchvision.transforms.functional import to_tensor

    clf.preprocessing = Preprocessing(to_tensor)
    settings = _timm_settings(clf.model)
    size = getattr(getattr(clf.model, "config", clf.model), "image_size", None)
    if settings.get("fixed_input_size"):
        clf.resize_to = cast(tuple[int, int], tuple(cast(Sequence[int], settings["input_size"])[1:]))
    elif isinstance(size, int):
        clf.resize_to = (size, size)
