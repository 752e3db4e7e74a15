"""AttnLRP by its authors' package. That patches transformers' classes, so it runs in a process of its own."""

from functools import cache

import torch
from torch import Tensor

from attriflow.models.text import TextClassifier
from benchmarks.inputs import plain_gradient, smollm2


def start(threads: int) -> None:
    from transformers import pytorch_utils
    from transformers.models.llama import modeling_llama

    torch.set_num_threads(threads)
    # lxt 2.1 was written for transformers 4: it imports a name that is gone, and replaces the table of attentions.
    pytorch_utils.find_pruneable_heads_and_indices = None
    attentions = modeling_llama.ALL_ATTENTION_FUNCTIONS
    from lxt.efficient import monkey_patch

    monkey_patch(modeling_llama)
    modeling_llama.ALL_ATTENTION_FUNCTIONS = attentions


@cache
def _classifier() -> TextClassifier:
    clf = smollm2(has_prefix=False)
    clf.model.set_attn_implementation("eager")
    return clf


def scores(texts: list[str]) -> Tensor:
    return plain_gradient(_classifier(), texts)[1]
