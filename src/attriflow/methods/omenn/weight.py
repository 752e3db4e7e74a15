"""The method `omenn_weight`: only the input times its gradient under OMENN's rules.

What the model's biases contribute is left out of the scores, and added to the explanation's `rest`.
"""

from collections.abc import Sequence
from dataclasses import replace

from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.onepass.examples import one_pass
from attriflow.methods.onepass.rule_sets import OMENN


def explain_batch(
    clf: Model, examples: Sequence[Example], batch_size: int | None, *, product: str, precision: str, recompute: bool
) -> list[Scores]:
    rules = replace(OMENN, product=product)
    pooled = one_pass(clf, examples, batch_size, rules, precision=precision, recompute=recompute)
    return [Scores(parts.weight, parts.rest + float(parts.bias.sum())) for parts in pooled]
