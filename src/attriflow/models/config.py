"""The settings of a model and of its fine-tuning."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt, ValidationInfo

from attriflow.data.config import LocalPath, resolve_path
from attriflow.settings import Settings


def _id_or_folder(value: str, info: ValidationInfo) -> str:
    from pathlib import Path

    folder = resolve_path(value, info)
    return folder if Path(folder).is_dir() or value.startswith((".", "~")) else value


IdOrFolder = Annotated[str, AfterValidator(_id_or_folder)]


class Finetune(Settings):
    epochs: PositiveInt = 1
    """Passes over the training split."""
    learning_rate: float = Field(default=5e-4, gt=0)
    """The peak rate of AdamW. It warms up over a tenth of the steps, then falls linearly."""
    batch_size: PositiveInt = 16
    """Examples a forward pass."""
    accumulation: PositiveInt = 1
    """Forward passes an update."""
    weight_decay: float = Field(default=0.0, ge=0)
    """AdamW's weight decay."""
    rank: PositiveInt = 8
    """Text: the rank of LoRA, on every linear layer. Image models are trained whole."""
    alpha: float = Field(default=16, gt=0)
    """Text: LoRA's scale is alpha / rank."""
    gradient_checkpointing: bool = False
    """Text: recompute activations, to save memory."""
    checkpoint_seconds: float = Field(default=300, ge=0)
    """How often to save a checkpoint, from which a killed job resumes."""


class Model(Settings):
    id: IdOrFolder
    """A Hub id or a folder. With `checkpoint`, an architecture: `timm:NAME` or `torchvision:NAME`."""
    revision: str | None = None
    """A commit or tag on the Hub. The commit that was used is always recorded."""
    adapter: IdOrFolder | None = None
    """A PEFT adapter for `id`, to use as it is."""
    checkpoint: LocalPath | None = None
    """Image models: a file of weights, such as an official FunnyBirds checkpoint."""
    checkpoint_url: str | None = None
    """Where to download such a file."""
    finetune: Finetune | None = None
    """How to fine-tune, once for each seed. Without it the model is used as it is, with the first seed."""
    datasets: list[str] | None = None
    """The data sets that this model runs on; all by default."""
    chat_template: bool = True
    """Send the prompt through the model's chat template, if it has one."""
    dtype: Literal["float32", "float64", "bfloat16", "float16"] = "float32"
    """The precision of the weights."""
    trust_remote_code: bool = False
    """Run code that ships with the model."""
