"""Running a user's metric."""

from collections.abc import Iterable
from typing import Any

from attriflow.metrics.cases import Case, Context, Results
from attriflow.metrics.registry import Family
from attriflow.registry import blaming


def evaluate(cases: Iterable[Case], context: Context, family: Family, name: str, options: dict[str, Any]) -> Results:
    assert family.plugin is not None
    for case in cases:
        for key, explanation in case.explanations.items():
            with blaming(f"The metric '{family.name}'", family.plugin_file):
                value = family.plugin(context.clf, case.example, explanation, rng=context.rng(name, case), **options)
                number = None if value is None else float(value)
            yield case, key, {name: number}
