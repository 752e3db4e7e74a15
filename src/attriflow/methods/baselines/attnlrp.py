"""AttnLRP (Achtibat et al., arXiv 2402.05602). It scores the input's part alone, and does not sum to the output."""

from collections.abc import Sequence

from attriflow.methods.examples import Example, Model
from attriflow.methods.explanation import Scores
from attriflow.methods.onepass.examples import one_pass
from attriflow.methods.onepass.rule_sets import ATTNLRP


def explain_batch(
    clf: Model, examples: Sequence[Example], batch_size: int | None, *, precision: str, recompute: bool
) -> list[Scores]:
    found = one_pass(clf, examples, batch_size, ATTNLRP, precision=precision, recompute=recompute)
    return [Scores(parts.weight) for parts in found]
