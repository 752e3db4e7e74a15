"""Computing metrics under the study's own settings, and again with one setting changed at a time (alternatives)."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from attriflow.errors import NotFiniteError
from attriflow.metrics.alternatives import Alternative
from attriflow.metrics.cases import Case, Context, Key, Results, Values
from attriflow.metrics.choices import metric_suffix
from attriflow.metrics.registry import MetricFamily
from attriflow.metrics.values import NOT_FINITE, ValueRow, value_rows
from attriflow.registry import Options


def judged_rows(
    family: MetricFamily,
    name: str,
    options: Options,
    alternatives: Sequence[Alternative],
    cases: Iterable[Case],
    context: Context,
    class_names: Sequence[str],
) -> list[list[ValueRow]]:
    """The values of `judge` as rows of the results: one list for the study's settings, and one for each alternative.

    A method's values are undefined on an example where it has failed.
    """
    suffix = metric_suffix(family, name)
    rows: list[list[ValueRow]] = [[] for _ in range(1 + len(alternatives))]
    for number, case, key, values in judge(family, name, options, alternatives, cases, context):
        named = values if NOT_FINITE in values else {metric + suffix: value for metric, value in values.items()}
        classes = class_names[case.record.label], class_names[case.predicted]
        rows[number] += value_rows(key, case.record.id, *classes, dict.fromkeys(named) if key in case.failed else named)
    return rows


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
    study's settings, and counts the alternatives from 1. Where the model or a plug-in gave NaN or infinity, the
    values are `{NOT_FINITE: 1}`.
    """
    changed = [_apply_alternative(family, context, options, alternative) for alternative in alternatives]
    # An example goes through all the alternatives while the model's outputs for it are still cached.
    groups = ([case] for case in cases) if alternatives else [cases]
    for group in groups:
        for number, (chosen_context, chosen_options) in enumerate([(context, options), *changed]):
            # The study's own settings run first, since their batches and rounding must not depend on the alternatives.
            if number == 1 and family.prefetches:
                with suppress(NotFiniteError):  # Each alternative then finds out whether it is affected.
                    family.load().prefetch(next(iter(group)), [changed_context for changed_context, _ in changed])
            evaluate = partial(_evaluate, family, name, chosen_options, chosen_context)
            # A family that sees all the examples at once cannot go on without one of them.
            results = _despite_failures(evaluate, iter(group)) if family.sharded else evaluate(group)
            yield from ((number, case, key, values) for case, key, values in results)


def _evaluate(family: MetricFamily, name: str, options: Options, context: Context, cases: Iterable[Case]) -> Results:
    if family.plugin:
        yield from family.load().evaluate(cases, context, family, name, options)
    else:
        yield from family.load().evaluate(cases, context, **options)


def _despite_failures(evaluate: Callable[[Iterable[Case]], Results], cases: Iterator[Case]) -> Results:
    """The results of `evaluate`, which is started again on the remaining cases after each that is not finite.

    A case's results are held back until the next case is taken, since a failure replaces them all.
    """
    complete: list[tuple[Case, Key, Values]] = []
    held_back: list[tuple[Case, Key, Values]] = []
    in_progress: list[Case] = []

    def noting_progress() -> Iterator[Case]:
        for case in cases:
            in_progress.append(case)
            yield case
            in_progress.clear()
            complete.extend(held_back)
            held_back.clear()

    while True:
        try:
            for result in evaluate(noting_progress()):
                held_back.append(result)
                yield from complete
                complete.clear()
            yield from complete + held_back
            return
        except NotFiniteError:
            if not in_progress:
                raise
        held_back.clear()
        complete.extend(_method_by_method(evaluate, in_progress.pop()))


def _method_by_method(evaluate: Callable[[Iterable[Case]], Results], case: Case) -> Results:
    """One case's results, computed for each method alone, which shows the methods for which they are not finite."""
    for key, explanation in case.explanations.items():
        try:
            yield from list(evaluate([replace(case, explanations={key: explanation})]))
        except NotFiniteError as error:
            print(f"Example {case.record.id}, method {'/'.join(key)}: {error}")
            yield case, key, {NOT_FINITE: 1}


def _apply_alternative(
    family: MetricFamily, context: Context, options: Options, alternative: Alternative
) -> tuple[Context, Options]:
    """The context and options with the alternative's change, which goes into whichever of them holds that setting."""
    change = {alternative.setting: alternative.value}
    if alternative.setting in family.settings:
        return replace(context, settings=context.settings.model_copy(update=change)), options
    return context, options | change
