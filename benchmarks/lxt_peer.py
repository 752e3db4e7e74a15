"""Computes AttnLRP with its authors' package, `lxt`.

That package patches the models' classes permanently, so `start`, `scores` and `maps` run in a process of their own.
"""

from functools import cache

import timm
import torch
from torch import Tensor, nn
from torchvision.models import VisionTransformer, vision_transformer
from zennit.composites import LayerMapComposite
from zennit.rules import Gamma

from attriflow.models.running.text_classifier import TextClassifier
from benchmarks.inputs import plain_gradient, smollm2

VIT = "timm/vit_base_patch16_224.augreg2_in21k_ft_in1k"


def start(threads: int) -> None:
    """Prepare the worker process: set its threads, and apply lxt's patches to Llama and to torchvision's ViT."""
    from transformers import pytorch_utils
    from transformers.models.llama import modeling_llama

    torch.set_num_threads(threads)
    # lxt 2.1 was written for transformers 4: it imports a name that is gone, and replaces the table of attentions.
    pytorch_utils.find_pruneable_heads_and_indices = None
    attentions = modeling_llama.ALL_ATTENTION_FUNCTIONS
    from lxt.efficient import monkey_patch, monkey_patch_zennit

    monkey_patch(vision_transformer)
    monkey_patch_zennit()
    monkey_patch(modeling_llama)
    modeling_llama.ALL_ATTENTION_FUNCTIONS = attentions


@cache
def _classifier() -> TextClassifier:
    clf = smollm2(has_prefix=False)
    clf.model.set_attn_implementation("eager")
    return clf


def scores(texts: list[str]) -> Tensor:
    """Return each token's AttnLRP score, which is gradient times embedding on the patched model."""
    return plain_gradient(_classifier(), texts)[1]


@cache
def torchvision_vit() -> VisionTransformer:
    """Build torchvision's ViT-B/16 with timm's weights, which come from the Hub as all our weights do.

    The weights are matched by position. Both libraries list them in the same order, once the class token and the
    position embedding are put first.
    """
    model = vision_transformer.vit_b_16()
    names = list(dict.fromkeys(["class_token", "encoder.pos_embedding", *model.state_dict()]))
    weights = timm.create_model(f"hf-hub:{VIT}", pretrained=True).state_dict().values()
    model.load_state_dict(dict(zip(names, weights, strict=True)))
    return model.eval().requires_grad_(False)


def maps(pixels: Tensor, conv_gamma: float, linear_gamma: float) -> Tensor:
    """Return each picture's AttnLRP map for its predicted class, by the recipe of lxt's example for ViTs."""
    model = torchvision_vit()
    pixels = pixels.clone().requires_grad_()
    with LayerMapComposite([(nn.Conv2d, Gamma(conv_gamma)), (nn.Linear, Gamma(linear_gamma))]).context(model):
        (gradient,) = torch.autograd.grad(model(pixels).amax(1).sum(), pixels)
    return (gradient * pixels).sum(1).detach()
