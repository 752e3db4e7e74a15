"""The settings of a model and of its fine-tuning."""

import glob
from pathlib import Path
from typing import Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, ValidationInfo, field_validator, model_validator
from pydantic.config import JsonDict

from attriflow.data.names import IdOrFolder, LocalPath
from attriflow.declarations.task import TaskKind
from attriflow.settings import Settings

SEED = "{seed}"
"""What stands for the seed in the keys that name a model's weights."""
_KEYS_OF_WEIGHTS = ("id", "revision", "adapter", "checkpoint", "checkpoint_url")


def _allow_sweeps(schema: JsonDict) -> None:
    """Let each setting in the JSON schema also be a list of values to try, or a mapping with the key `sweep`.

    Such a sweep is expanded into single values before validation, so only an editor's schema needs to know of it.
    """
    properties = schema["properties"]
    assert isinstance(properties, dict)
    for name, value in properties.items():
        value_list = {"type": "array", "items": value}
        properties[name] = {"anyOf": [value, value_list, {"type": "object", "required": ["sweep"]}]}


class Finetune(Settings):
    model_config = ConfigDict(json_schema_extra=_allow_sweeps)
    epochs: PositiveInt = 1
    """The number of passes over the training split."""
    learning_rate: float = Field(default=5e-4, gt=0)
    """The peak learning rate of AdamW. The rate warms up over a tenth of the steps, then falls linearly."""
    batch_size: PositiveInt = 16
    """The number of examples in one forward pass."""
    accumulation: PositiveInt = 1
    """The number of batches whose gradients are accumulated for one update of the weights."""
    weight_decay: float = Field(default=0.0, ge=0)
    """AdamW's weight decay."""
    method: Literal["lora", "whole"] = "lora"
    """Whether a text model trains a low-rank adapter (LoRA), or all its weights. Image models always train all their
    weights."""
    rank: PositiveInt = 8
    """The rank of the LoRA adapter."""
    alpha: float = Field(default=16, gt=0)
    """LoRA's alpha. The adapter's output is scaled by alpha / rank."""
    target_modules: list[str] | None = Field(default=None, min_length=1)
    """The linear layers that LoRA adapts, by the end of their names, as in `[q_proj, v_proj]`; all by default."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The dropout on LoRA's input."""
    gradient_checkpointing: bool = False
    """For text models, compute activations again in the backward pass, to save memory."""
    checkpoint_seconds: float = Field(default=300, ge=0)
    """The seconds between training checkpoints. A job that is killed resumes from its last one."""

    @model_validator(mode="after")
    def _refuse_lora_keys_without_lora(self) -> Self:
        for key in ("rank", "alpha", "target_modules", "dropout"):
            if self.method == "whole" and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"'{key}' belongs to LoRA, but 'method' is 'whole'. Remove one of them.")
        return self


class Swept(Settings):
    """Which member of a sweep a model or a method is. A sweep repeats it with several values of one setting."""

    of: str
    """The name that the config gives the whole sweep."""
    setting: str
    """The name of the setting that is swept."""
    value: str
    """The value that this member of the sweep has."""
    position: int
    """This member's place in the sweep's list, from 0. The other members are compared with the first."""


class Model(Settings):
    id: IdOrFolder
    """The model's Hub id or folder. With `checkpoint`, it names an architecture instead: `timm:NAME` or
    `torchvision:NAME`. With `{seed}` here, or in `revision`, `adapter`, `checkpoint` or `checkpoint_url`, each of the
    study's seeds has [a checkpoint of its own](../docs/seeds.md#checkpoints-trained-elsewhere)."""
    revision: str | None = None
    """The model's commit or tag on the Hub. The commit that was used is always recorded."""
    adapter: IdOrFolder | None = None
    """A trained PEFT adapter for the model `id`, which is used without further training."""
    checkpoint: LocalPath | None = None
    """For image models, a file of weights, such as an official FunnyBirds checkpoint."""
    checkpoint_url: str | None = None
    """For image models, a URL from which to download the file of weights."""
    layers: PositiveInt | None = None
    """For text models, keep only this many of the model's first layers."""
    finetune: Finetune | None = None
    """How to fine-tune the model, once for each of the study's seeds. `{}` takes the defaults. Without this key the
    model is not trained."""
    datasets: list[str] | None = None
    """The names of the data sets that this model runs on; all by default."""
    chat_template: bool = True
    """Send the prompt through the model's chat template, if it has one."""
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    """The precision of the model's weights."""
    trust_remote_code: bool = False
    """Allow the code that ships with the model to run."""
    swept: Swept | None = None
    """attriflow fills this in for each model of a [sweep](../docs/sweeps.md). Do not set it."""

    @field_validator("id", "adapter", "checkpoint", mode="before")
    @classmethod
    def _find_seeds_files(cls, value: object, info: ValidationInfo) -> object:
        """Make a path with `{seed}` absolute if it exists for some seed, or `run-{seed}` would pass for a Hub id."""
        if isinstance(value, str) and SEED in value:
            pattern = "[0-9]*".join(map(glob.escape, value.split(SEED)))
            for folder in ((info.context or {}).get("folder", Path.cwd()), Path.cwd()):
                if glob.glob(pattern, root_dir=folder):  # noqa: PTH207  # Path.glob takes no absolute pattern.
                    return str((folder / value).resolve())
        return value

    @property
    def has_checkpoint_per_seed(self) -> bool:
        """Whether the config names other weights for each seed, by `{seed}`."""
        return any(SEED in (getattr(self, key) or "") for key in _KEYS_OF_WEIGHTS)

    @property
    def varies_by_seed(self) -> bool:
        """Whether each seed gives another trained model: the study fine-tunes it, or has a checkpoint for each seed."""
        return bool(self.finetune) or self.has_checkpoint_per_seed

    def for_seed(self, seed: int) -> Self:
        """These settings with `seed` in place of each `{seed}`."""
        names = {key: name for key in _KEYS_OF_WEIGHTS if (name := getattr(self, key))}
        return self.model_copy(update={key: name.replace(SEED, str(seed)) for key, name in names.items()})

    def check_for(self, tasks: list[TaskKind]) -> None:
        """Raise a ValueError if these settings do not fit the tasks of the model's data sets.

        The error's message has no subject, since the caller puts the model's name before it.
        """
        inputs = {task.inputs for task in tasks}
        if len(inputs) > 1:
            raise ValueError("would run on both text and images. List its 'datasets'.")
        adapts_some_layers = self.finetune and (self.finetune.target_modules or self.finetune.dropout)
        if "image" in inputs and (self.layers or adapts_some_layers):
            raise ValueError("runs on images, but 'layers', 'target_modules' and 'dropout' are for text.")
        if self.finetune and not all(task.has_classes for task in tasks):
            raise ValueError(
                "has 'finetune', which trains classifiers only. List its 'datasets', or bring an 'adapter'."
            )
        if self.adapter and self.finetune:
            raise ValueError("has both 'adapter' and 'finetune'. Keep one.")
        has_weights = self.checkpoint or self.checkpoint_url or self.finetune
        if self.id.startswith(("timm:", "torchvision:")) and not has_weights:
            raise ValueError("names an architecture without weights. Add 'checkpoint' or 'finetune'.")
