"""AttnLRP (Achtibat et al., arXiv 2402.05602). It leaves out the biases' share, and so does not sum to the output.

An image model with attention gets the recipe of the authors' `examples/vit_torch.py` in `lxt`. Attention is held fixed,
and convolutions and linear layers take Zennit's gamma rule: a term that has the sign of the layer's output counts 1 +
gamma times.

The authors try 0.1, 0.25 and 100 for convolutions, and 0, 0.01, 0.05, 0.1 and 1 for linear layers.

- The gammas. The example draws a map for each of the 15 pairs, and leaves the choice to the eye. We take the middle
  value of each list, and tuned nothing. The authors advise tuning them for each model, which a sweep can do.
- Attention's projections take no gamma. In torchvision's ViT they do not run as modules, so the example passes them by.
  We find them in autograd's graph. The same weights thus give the same map in torchvision, timm and transformers.
- A CNN keeps the recipe for text, because the authors give none for it. With ReLUs and no gates, that equals gradient x
  input, so use `lrp` there. `details["recipe"]` says which recipe ran.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from attriflow.methods.examples import Example, ImageExample, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.observers import AttentionObserver
from attriflow.methods.onepass.examples import one_pass
from attriflow.methods.onepass.rule_sets import ATTNLRP, Gammas
from attriflow.methods.timing import untimed


def explain_batch(
    clf: Model,
    examples: Sequence[Example],
    batch_size: int | None,
    *,
    image_recipe: str,
    conv_gamma: float,
    linear_gamma: float,
    precision: str,
    recompute: bool,
) -> list[Scores]:
    rules = ATTNLRP
    first = examples[0]
    is_vit = image_recipe == "vit" and isinstance(first, ImageExample) and _has_attention(first)
    if is_vit:
        # The authors' example for ViTs holds attention fixed, and quietens the map with the gamma rule.
        rules = replace(ATTNLRP, follows_attention=False, layer_gammas=Gammas(conv_gamma, linear_gamma))
    pooled = one_pass(clf, examples, batch_size, rules, precision=precision, recompute=recompute)
    details = {"recipe": "vit" if is_vit else "text"} if clf.inputs == "image" else {}
    return [Scores(parts.weight, details=details) for parts in pooled]


def _has_attention(example: ImageExample) -> bool:
    """Whether the image model computes any attention. If not, it is a CNN, for which the authors give no gammas."""
    with untimed(), torch.no_grad(), AttentionObserver() as observer:
        example.clf.forward(example.pixels[None])
    return bool(observer.weights)
