"""The method `omenn_layers`: the mean of OMENN's decompositions at the input of each block. It sums to the output.

The idea is that of Libra FullGrad+ (Mehri et al., arXiv 2411.16760); keeping it exact is ours.

A *block* is a member of a module list or sequence with several layers, or in a plain stack one with a convolution. Its
input x is a *cut* if every path from the model's input to its output passes through it. There, x times its gradient
plus the later constants' share sums to the output, and so does the mean over cuts. The class token's share, and what
has no position, go to `rest`. `details["cuts"]` counts the cuts. With no cut but the input, as in BART, the result is
OMENN's, with a warning.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from attriflow.errors import AttriflowWarning
from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.onepass.examples import one_pass
from attriflow.methods.onepass.rule_sets import OMENN


def explain_batch(
    clf: Model, examples: Sequence[Example], batch_size: int | None, *, product: str, precision: str, recompute: bool
) -> list[Scores]:
    rules = replace(OMENN, product=product)
    pooled = one_pass(clf, examples, batch_size, rules, precision=precision, recompute=recompute, over_blocks=True)
    if any(parts.cuts == 1 for parts in pooled):
        message = (
            "omenn_layers finds no block that this model's whole signal passes through, so it gives OMENN's parts."
        )
        warnings.warn(message, AttriflowWarning, stacklevel=2)
    return [Scores(parts.weight + parts.bias, parts.rest, {"cuts": parts.cuts}) for parts in pooled]
