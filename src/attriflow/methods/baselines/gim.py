"""GIM (Edin et al., arXiv 2505.17630): a modified gradient, times each token's embedding minus that of a space.

With s = softmax(z / 2), softmax passes g_z = s * (g - sum g * s). Where a space is no token, as in BERT, we subtract
the embedding of padding, or else of the unknown token. We apply every rule to every model. As we read their package, it
does so only on TransformerLens. On a transformers model, its temperature does not reach fused attention, its factors
for queries, keys and values do not reach eager attention, and a model's own RMSNorm class is not held fixed. We also
halve the product of an expert and its router's weight, which they leave whole.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from attriflow.errors import UnsupportedError
from attriflow.methods.examples import TextExample
from attriflow.methods.explanation import Scores
from attriflow.methods.onepass.examples import one_pass
from attriflow.methods.onepass.rule_sets import GIM
from attriflow.models.running.text_model import TextModel


def explain_batch(
    clf: TextModel,
    examples: Sequence[TextExample],
    batch_size: int | None,
    *,
    precision: str,
    recompute: bool,
) -> list[Scores]:
    space = _space_embedding(clf)
    pooled = one_pass(clf, examples, batch_size, GIM, precision=precision, recompute=recompute, baseline=space)
    return [Scores(parts.weight) for parts in pooled]


def _space_embedding(clf: TextModel) -> Tensor:
    """The embedding of a space. Where a space is no token, as in BERT, it is that of padding or of an unknown word."""
    tokenizer = clf.prompter.tokenizer
    candidates = [*tokenizer.encode(" ", add_special_tokens=False), tokenizer.pad_token_id, tokenizer.unk_token_id]
    token = next((token_id for token_id in candidates if token_id is not None), None)
    if token is None:
        raise UnsupportedError("GIM needs a token for a space, for padding or for an unknown word. Use attnlrp.")
    # Gradient checkpointing leaves a hook that gives embeddings a gradient, also under no_grad.
    return clf.lookup(torch.tensor([[token]], device=clf.device)).detach()
