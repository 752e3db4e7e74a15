"""OMENN as an attribution method, for words and for pixels."""

from collections.abc import Sequence
from dataclasses import replace

from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.onepass.examples import PooledParts, one_pass
from attriflow.methods.onepass.rule_sets import OMENN


def explain_batch(
    clf: Model, examples: Sequence[Example], batch_size: int | None, *, product: str, precision: str, recompute: bool
) -> list[Scores]:
    """OMENN's score for each word or pixel: input x modified gradient, plus what the model's biases contribute there.

    `details` holds the two terms as "weight" and "bias".
    """
    pooled = one_pass(
        clf, examples, batch_size, replace(OMENN, product=product), precision=precision, recompute=recompute
    )
    return [_scores(parts, is_image=clf.inputs == "image") for parts in pooled]


def _scores(parts: PooledParts, is_image: bool) -> Scores:
    """Add the input's and the biases' contributions. In a picture, `parts.rest` is spread evenly over all pixels."""
    bias, rest = parts.bias, parts.rest
    if is_image:
        bias = bias + rest / bias.size
        rest = 0.0
    return Scores(parts.weight + bias, rest, {"weight": parts.weight, "bias": bias})
