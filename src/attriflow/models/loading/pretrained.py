"""Loading a transformers checkpoint, with no code from the Hub unless the user trusts the model."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError, safe_open

from attriflow.errors import AttriflowError, first_line
from attriflow.models.running.devices import pick_device
from attriflow.models.running.quantised import no_gradient_error, quantised_layer
from attriflow.models.running.runtime import pick_dtype, quiet_transformers

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_QUANTISED = re.compile(r"\.(weight_scale\w*|weight_zero_point|scales|qweight|qzeros|absmax|SCB|_scale|scale_weight)$")
"""Matches the names of the scales and the like that quantised checkpoints store beside a weight. Without them, the
weight's integers would be read as its values."""


@contextmanager
def while_loading(name: str) -> Iterator[None]:
    """A context manager for reading the model `name` from its files. It turns a library's errors into an
    `AttriflowError` that suggests a remedy.

    Inference mode is switched off, since weights that are made in it allow no gradient.
    """
    # Quantised layers and a few architectures fetch kernels by themselves, even while they run.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    try:
        with quiet_transformers(), torch.inference_mode(False):
            yield
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, ImportError, SafetensorError) as error:
        remedy = "It needs a config.json and safetensors weights; pickled weights are not loaded"
        if isinstance(error, ImportError):
            remedy = "Install what it needs or, if it is quantised, use the checkpoint from before that"
        if "trust_remote_code" in str(error):
            remedy = "It ships its own code: read that, then set trust_remote_code"
        raise AttriflowError(f"Cannot load the model '{name}' ({first_line(error)}). {remedy}.") from None


def read_config(folder: Path, name: str, trust_remote_code: bool) -> "PreTrainedConfig":
    """Read a model's config from `folder`. Error messages call the model `name`."""
    from transformers import AutoConfig

    with while_loading(name):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # A config may name an attention kernel on the Hub, or flash attention, for which transformers fetches one.
    if config._attn_implementation not in (None, "eager", "sdpa") and not trust_remote_code:
        config._attn_implementation = None
    return config


def read_tokenizer(folder: Path, name: str, trust_remote_code: bool) -> "PreTrainedTokenizerBase":
    """Read a model's tokenizer from `folder`. It must give character offsets."""
    from transformers import AutoTokenizer

    with while_loading(name):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    return checked_tokenizer(tokenizer, name)


def checked_tokenizer(tokenizer: "PreTrainedTokenizerBase", name: str) -> "PreTrainedTokenizerBase":
    """Return the tokenizer, or raise an error if it gives no character offsets or has no vocabulary."""
    if not getattr(tokenizer, "is_fast", False) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise AttriflowError(f"'{name}' has no tokenizer with character offsets. Add its tokenizer.json.")
    return tokenizer


def read_weights(
    loader: "type[PreTrainedModel]",
    folder: Path,
    name: str,
    config: "PreTrainedConfig",
    *,
    dtype: torch.dtype | str,
    trust_remote_code: bool,
    new_head: bool,
) -> tuple["PreTrainedModel", list[str]]:
    """Load a network with the transformers class `loader`. Also returns the names of the weights left random.

    Those are the weights that the checkpoint lacks and, with `new_head`, those that it has in another shape.
    """
    with while_loading(name):
        network, report = loader.from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            trust_remote_code=trust_remote_code,
            use_safetensors=True,
            # Otherwise, on CUDA, each change between training and evaluation fetches and runs code from the Hub.
            use_kernels=False,
            output_loading_info=True,
            ignore_mismatched_sizes=new_head,
        )
    if scale := next((key for key in sorted(report["unexpected_keys"]) if _QUANTISED.search(key)), None):
        raise quantised_checkpoint_error(name, f"it passes over {scale}")
    if getattr(network, "hf_quantizer", None) is None:
        refuse_integer_weights(folder, name)
    return network, sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})


def refuse_integer_weights(folder: Path, name: str) -> None:
    """Raise an error if the folder's safetensors files hold weights that are integers.

    Call this where the loading library would cast such quantised weights to floats without applying their scales. It
    checks the weights' dtypes, and so works whatever the scales are called.
    """
    for file in sorted(folder.glob("model*.safetensors")):
        with safe_open(file, "pt") as stored:
            for key in stored.offset_keys():
                if key.endswith("weight") and stored.get_slice(key).get_dtype().startswith(("I", "U")):
                    raise quantised_checkpoint_error(name, f"{key} holds integers")


def quantised_checkpoint_error(name: str, evidence: str) -> AttriflowError:
    """The error for a quantised checkpoint whose scales would not be applied.

    `evidence` is a clause for the message, such as "fc.weight holds integers".
    """
    return AttriflowError(
        f"'{name}' is quantised in a way that its library does not apply here: {evidence}. "
        "Use the checkpoint from before it was quantised."
    )


def keep_first_layers(config: "PreTrainedConfig", layers: int, name: str) -> None:
    """Cut the config to the model's first `layers` layers, so that the later layers' weights are never loaded."""
    text_config = config.get_text_config()
    depth = getattr(text_config, "num_hidden_layers", 0)
    if not 1 <= layers <= depth:
        raise AttriflowError(f"'layers' is {layers}, but '{name}' has {depth} layers. Choose from 1 to {depth}.")
    if getattr(text_config, "layer_types", None):
        text_config.layer_types = text_config.layer_types[:layers]
    text_config.num_hidden_layers = int(layers)


def context_length(network: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase", stated: int | None = None) -> int:
    """The most tokens that the model can read: the smallest of the limits of its config, its position embeddings and
    its tokenizer. A `stated` limit takes the place of the tokenizer's."""
    config = network.config.get_text_config()
    named = (
        getattr(config, key, None)
        for key in ("max_position_embeddings", "max_seq_len", "max_encoder_position_embeddings")
    )
    limits = [limit for limit in named if limit and limit > 0]
    for name, table in network.named_modules():
        # RoBERTa's family counts its positions on from the padding id.
        if name.endswith("position_embeddings") and (padding := getattr(table, "padding_idx", None)) is not None:
            limits.append(len(table.weight) - padding - 1)
    return int(min(2**20, stated or tokenizer.model_max_length, *limits))


def require_usable_as_is(
    network: torch.nn.Module, device: str | torch.device | None, dtype: str | torch.dtype | None
) -> None:
    """Check that a model in memory has usable weights, and is already on this `device` and in this `dtype`.

    Such a model belongs to the caller, so it is never moved or converted.
    """
    weights = list(network.parameters())
    if not weights and (layer := quantised_layer(network)) is not None:
        raise no_gradient_error(layer)
    if not weights or any(weight.is_meta or weight.is_inference() for weight in weights):
        raise AttriflowError(
            "The model has no weights at hand, or was made in inference mode. Load it whole, outside that mode."
        )
    first_weight = next((weight for weight in weights if weight.is_floating_point()), weights[0])
    is_elsewhere = device is not None and torch.empty(0, device=pick_device(device)).device != first_weight.device
    if is_elsewhere or (dtype is not None and pick_dtype(dtype) != first_weight.dtype):
        raise AttriflowError(
            f"The model is {first_weight.dtype} on {first_weight.device}, and is never changed. "
            "Convert it first, or leave 'device' and 'dtype' out."
        )
