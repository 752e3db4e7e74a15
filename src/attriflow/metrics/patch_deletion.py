"""The fall in the predicted class's probability when a map's top patches are removed."""

from collections.abc import Iterable

from scipy.special import softmax

from attriflow.metrics.cases import Case, Context, Results, is_uninformative
from attriflow.metrics.faithfulness import fraction_sizes
from attriflow.metrics.patches import Patches


def evaluate(
    cases: Iterable[Case], context: Context, *, patch: int, fractions: list[float], perturb_baseline: str = "zero"
) -> Results:
    """Yield the fall in the predicted class's probability without each heat map's top patches.

    It is averaged over the `fractions` of the patches that are removed. It is None if the picture is a single patch, or
    the map is constant or has nothing positive to rank.
    """
    for case in cases:
        patches = Patches(case, patch, perturb_baseline)
        before = softmax(patches.logits_without([frozenset()])[0])[case.predicted]
        for key, explanation in case.explanations.items():
            by_patch = patches.sums(explanation.scores)
            if len(by_patch) < 2 or is_uninformative(context.ranked_scores(explanation.scores)):
                yield case, key, {"patch_deletion": None}
                continue
            order = context.order(by_patch, case)
            removals = [frozenset(order[:size]) for size in fraction_sizes(len(order), fractions)]
            after = softmax(patches.logits_without(removals), axis=1)[:, case.predicted]
            yield case, key, {"patch_deletion": before - after.mean()}
