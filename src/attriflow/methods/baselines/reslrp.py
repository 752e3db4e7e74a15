"""ResLRP (arXiv 2609.17152): AttnLRP with a gamma rule at each residual sum.

At y = a + b: g_a = g * y * w_a / (w_a a + w_b b), with w_a = 1 + gamma * [a y > 0].

We found no code, so the factor y is our reading. So is what counts as a residual sum: an addition, by `+` or `add`
without `alpha`, of two input-dependent tensors that have passed different numbers of layers.
"""

from collections.abc import Sequence
from dataclasses import replace

from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.onepass.examples import one_pass
from attriflow.methods.onepass.rule_sets import RESLRP


def explain_batch(
    clf: Model, examples: Sequence[Example], batch_size: int | None, *, gamma: float, precision: str, recompute: bool
) -> list[Scores]:
    rules = replace(RESLRP, residual_gamma=gamma)
    pooled = one_pass(clf, examples, batch_size, rules, precision=precision, recompute=recompute)
    return [Scores(parts.weight) for parts in pooled]
