"""Layer-wise relevance propagation with Zennit's epsilon-plus-flat composite.

Batch norms are merged, and residual sums split in proportion. VGG's dense layers get the epsilon rule, also where timm
writes them as convolutions. Only CNNs with ReLUs are supported. The composite is one of several published choices of
rules, and is not tuned for a model.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from zennit.canonizers import SequentialMergeBatchNorm
from zennit.composites import EpsilonPlusFlat
from zennit.core import Hook
from zennit.layer import Sum
from zennit.rules import Epsilon, Norm

from attriflow.errors import UnsupportedError
from attriflow.methods.examples import ImageExample, as_array
from attriflow.methods.observers import Observer
from attriflow.models.running.function_modes import Arguments, Keywords, Operation
from attriflow.models.running.image_classifier import ImageClassifier

_NO_RULE = {
    "layer_norm",
    "group_norm",
    "softmax",
    "scaled_dot_product_attention",
    "sigmoid",
    "gelu",
    "silu",
    "hardswish",
}
"""The torch functions for which Zennit's composite has no rule. A model that calls one of them is refused."""


class _ResidualSums(Observer):
    """Sends each sum of two branches through Zennit's `Sum` layer, which splits the relevance between them.

    Otherwise each branch would get all of it.
    """

    def __init__(self) -> None:
        self.rules: list[Norm] = []

    def observe(self, func: Operation, args: Arguments, kwargs: Keywords) -> Tensor:
        name = func.__name__.strip("_")
        if name in _NO_RULE:
            raise UnsupportedError(f"Zennit's LRP composite has no rule for '{name}'; it fits ReLU CNNs.")
        if name in ("add", "iadd") and all(isinstance(arg, Tensor) and arg.requires_grad for arg in args):
            branches = cast(tuple[Tensor, ...], args)
            layer = Sum()  # A rule remembers one call, so each sum gets its own.
            self.rules.append(Norm())
            self.rules[-1].register(layer)
            total = layer(torch.stack(torch.broadcast_tensors(*branches), dim=-1))
            return branches[0].copy_(total) if func.__name__ == "add_" else total.clone()
        return func(*args, **kwargs)


class _Rules(EpsilonPlusFlat):
    """Zennit's epsilon-plus-flat composite, adapted to timm's VGG.

    timm writes VGG's dense layers as convolutions. Here they get the dense layers' rule, as they do in torchvision.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__(canonizers=[SequentialMergeBatchNorm()])
        heads = [module for module in model.modules() if type(module).__module__ == "timm.models.vgg"]
        self._dense = {layer for head in heads for layer in head.children() if isinstance(layer, nn.Conv2d)}

    def mapping(self, ctx: dict[str, object], name: str, module: nn.Module) -> Hook | None:
        return Epsilon() if module in self._dense else super().mapping(ctx, name, module)


def explain(clf: ImageClassifier, example: ImageExample, *, rng: object) -> np.ndarray:
    pixels = example.pixels[None].clone().requires_grad_()
    sums = _ResidualSums()
    composite = _Rules(clf.model)
    with composite.context(clf.model):
        with sums:
            logits = clf.forward(pixels)
        start = nn.functional.one_hot(torch.tensor([example.target], device=clf.device), logits.shape[1])
        (relevance,) = torch.autograd.grad(logits, pixels, start * logits.detach())
    return as_array(relevance)[0].sum(0)
