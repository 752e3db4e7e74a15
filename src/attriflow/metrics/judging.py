"""Computing metrics under the study's own settings, and again with one setting changed at a time (alternatives)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from attriflow.metrics.alternatives import Alternative
from attriflow.metrics.cases import Case, Context, Key, Values
from attriflow.metrics.registry import MetricFamily
from attriflow.registry import Options


def judge(
    family: MetricFamily,
    name: str,
    options: Options,
    alternatives: Sequence[Alternative],
    cases: Iterable[Case],
    context: Context,
) -> Iterator[tuple[int, Case, Key, Values]]:
    """Compute a group of metrics under the study's settings, and again under each changed setting in `alternatives`.

    `name` is what the study calls the group. Yields (number, example, method, values), where the number is 0 for the
    study's settings, and counts the alternatives from 1.
    """
    changed = [_apply_alternative(family, context, options, alternative) for alternative in alternatives]
    # An example goes through all the alternatives while the model's outputs for it are still cached.
    groups = ([case] for case in cases) if alternatives else [cases]
    for group in groups:
        for number, (chosen_context, chosen_options) in enumerate([(context, options), *changed]):
            # The study's own settings run first, since their batches and rounding must not depend on the alternatives.
            if number == 1 and family.prefetches:
                family.load().prefetch(next(iter(group)), [changed_context for changed_context, _ in changed])
            if family.plugin:
                results = family.load().evaluate(group, chosen_context, family, name, chosen_options)
            else:
                results = family.load().evaluate(group, chosen_context, **chosen_options)
            yield from ((number, case, key, values) for case, key, values in results)


def _apply_alternative(
    family: MetricFamily, context: Context, options: Options, alternative: Alternative
) -> tuple[Context, Options]:
    """The context and options with the alternative's change, which goes into whichever of them holds that setting."""
    change = {alternative.setting: alternative.value}
    if alternative.setting in family.settings:
        return replace(context, settings=context.settings.model_copy(update=change)), options
    return context, options | change
