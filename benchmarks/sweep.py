"""`python -m benchmarks.sweep [NAME ...]` prints a table that says on which model families OMENN is exact."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable

import timm
import torch
import transformers

from attriflow import AttriflowError, decompose
from attriflow.errors import first_line

TIMM = [
    "test_vit",
    "test_resnet",
    "test_convnext",
    "test_efficientnet",
    "test_byobnet",
    "test_nfnet",
    "test_mambaout",
    "convnextv2_atto",
    "densenet121",
    "regnety_002",
    "mobilenetv3_small_050",
    "ghostnet_050",
    "mobilevit_xxs",
    "efficientformerv2_s0",
    "edgenext_xx_small",
    "xcit_nano_12_p16_224",
    "pvt_v2_b0",
    "repvit_m0_9",
    "levit_128s",
    "fastvit_t8",
    "starnet_s050",
    "efficientvit_b0",
    "dla46_c",
    "res2net50_48w_2s",
    "resnest14d",
    "deit_tiny_distilled_patch16_224",
    "beit_base_patch16_224",
    "eva02_tiny_patch14_224",
    "cait_xxs24_224",
    "mixer_s16_224",
    "gmlp_ti16_224",
    "resmlp_12_224",
    "swin_tiny_patch4_window7_224",
    "swinv2_tiny_window8_256",
    "poolformer_s12",
    "maxvit_pico_rw_256",
    "coat_lite_tiny",
    "pit_ti_224",
    "focalnet_tiny_srf",
    "volo_d1_224",
    "sequencer2d_s",
]
DECODERS = [
    "gpt2",
    "gpt_neox",
    "llama",
    "qwen2",
    "qwen3",
    "mistral",
    "gemma",
    "gemma2",
    "gemma3_text",
    "phi",
    "phi3",
    "olmo2",
    "opt",
    "bloom",
    "falcon",
    "gptj",
    "gpt_neo",
    "gpt_bigcode",
    "stablelm",
    "starcoder2",
    "cohere",
    "granite",
    "mpt",
    "mixtral",
    "qwen3_moe",
    "mamba",
    "rwkv",
]
ENCODERS = [
    "bert",
    "distilbert",
    "roberta",
    "xlm-roberta",
    "albert",
    "electra",
    "deberta-v2",
    "modernbert",
    "mobilebert",
    "mpnet",
    "convbert",
    "fnet",
]
VISION = ["vit", "deit", "beit", "dinov2", "swin", "resnet", "convnext", "mobilenet_v2", "poolformer"]
_TINY_CONFIG = {
    **{"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 8},
    **{"intermediate_size": 32, "vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
    **{"rotary_dim": 4, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
ModelAndInputs = tuple[Callable[[torch.Tensor], torch.Tensor], torch.Tensor]


def like_trained(model: torch.nn.Module) -> torch.nn.Module:
    """Return the model in float64, with noise added to its vectors, running statistics and all-zero weights.

    A new model's biases are zero, which would hide every mistake about constant terms.
    """
    model = model.double().eval().requires_grad_(False)
    for name, tensor in [
        *model.named_parameters(),
        *(buffer for buffer in model.named_buffers() if "running" in buffer[0]),
    ]:
        if tensor.ndim == 1 or not tensor.any():
            noise = 0.1 * torch.randn_like(tensor)
            tensor += noise.abs() if "var" in name else noise
    return model


def from_timm(name: str) -> ModelAndInputs:
    shallow = {"depth": 2} if re.match("deit|beit|eva|cait|xcit", name) else {}
    if name.startswith("swin"):
        shallow["depths"] = (2, 2, 2, 2)
    model = like_trained(timm.create_model(name, num_classes=3, **shallow))
    settings = model.pretrained_cfg
    return model, torch.randn(2, *(settings["input_size"] if settings["fixed_input_size"] else (3, 64, 64))).double()


def from_text(name: str) -> ModelAndInputs:
    config = transformers.AutoConfig.for_model(name)
    settings = {
        key: value
        for key, value in _TINY_CONFIG.items()
        if hasattr(config, key) and (name, key) != ("falcon", "head_dim")
    }
    if name == "gpt_neo":
        settings["attention_types"] = [[["global", "local"], 1]]
    auto_class = (
        transformers.AutoModelForCausalLM if name in DECODERS else transformers.AutoModelForSequenceClassification
    )
    model = like_trained(auto_class.from_config(transformers.AutoConfig.for_model(name, **settings)))

    def logits(embeddings: torch.Tensor) -> torch.Tensor:
        if name in ("mixtral", "qwen3_moe"):
            # OMENN gets the default experts. Their kernel has no float64, so the plain pass takes the eager ones.
            model.set_experts_implementation("grouped_mm" if embeddings.requires_grad else "eager")
        output = model(inputs_embeds=embeddings).logits
        return output[:, -1] if name in DECODERS else output

    return logits, model.get_input_embeddings()(torch.randint(3, 99, (2, 7))).detach()


def from_vision(name: str) -> ModelAndInputs:
    config = transformers.AutoConfig.for_model(name, image_size=224 if name == "swin" else 64)
    if name in ("vit", "deit", "beit", "dinov2"):
        config = transformers.AutoConfig.for_model(name, image_size=64, hidden_size=48, num_hidden_layers=2)
    elif getattr(config, "depths", None):
        config.depths = [2 if name == "swin" else 1] * 4
    config.architectures = []  # DeiT has two heads, and the factory chooses between them by this list.
    model = like_trained(transformers.AutoModelForImageClassification.from_config(config))
    return model, torch.randn(2, 3, config.image_size, config.image_size).double()


def outcome(build: Callable[[str], ModelAndInputs], name: str) -> str:
    """Say whether OMENN is exact on a model family, refuses it, fails on it, or misses the model's own output."""
    torch.manual_seed(0)
    try:
        function, inputs = build(name)
        result = decompose(function, inputs, 1)
        plain = function(inputs)
    except AttriflowError as error:
        operation = re.search("operation '(.*?)'", str(error))
        return f"refused: no rule for `{operation[1]}`" if operation else f"refused: {error}"
    except Exception as error:
        return f"failed: {type(error).__name__}: {first_line(error)}"
    plain = getattr(plain, "logits", plain)[:, 1]
    miss = ((result.weight.flatten(1).sum(1) + result.bias - plain).abs() / plain.abs().clamp(min=1)).max()
    return "exact" if miss <= 1e-6 else f"misses the plain output by {miss:.1e}"


def main(chosen: list[str]) -> None:
    transformers.logging.set_verbosity_error()
    groups = {"timm": (from_timm, TIMM), "transformers, text": (from_text, DECODERS + ENCODERS)}
    groups["transformers, images"] = (from_vision, VISION)
    print("| Library | Outcome | Families |\n| --- | --- | --- |")
    for library, (build, names) in groups.items():
        by_outcome = defaultdict(list)
        for name in names:
            if not chosen or name in chosen:
                by_outcome[outcome(build, name)].append(name)
        for result, families in by_outcome.items():
            print(f"| {library} | {result} | {', '.join(families)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
