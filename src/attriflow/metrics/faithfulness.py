"""What the model does when a method's top words are removed, or kept alone."""

from collections.abc import Iterable

import numpy as np

from attriflow.data.inputs import Input
from attriflow.metrics.cases import Case, Context, Key, Results, Values

Probabilities = dict[Input, np.ndarray]


def ask(case: Case, context: Context, texts: Iterable[Input]) -> Probabilities:
    """Class probabilities of the text and its perturbations. Methods often agree, and each text runs once."""
    distinct = sorted({case.example.input, *texts})
    return dict(zip(distinct, context.clf.objective.probabilities(context.clf.query(distinct)), strict=True))


def fraction_sizes(words: int, fractions: Iterable[float]) -> list[int]:
    return [max(1, int(fraction * words + 0.5)) for fraction in fractions]


def evaluate(cases: Iterable[Case], context: Context) -> Results:
    settings = context.settings
    for case in filter(context.judges_faithfulness, cases):
        example = case.example
        sizes = fraction_sizes(len(example.words), settings.fractions)
        without: dict[Key, dict[int, Input]] = {}
        only: dict[Key, list[Input]] = {}
        for key, explanation in case.explanations.items():
            order = context.order(explanation.scores, case)
            without[key] = {n: example.keeping(order[n:], settings.replacement) for n in {*sizes, *settings.k}}
            only[key] = [example.keeping(order[:n], settings.replacement) for n in sizes]
        answers = ask(case, context, (text for key in only for text in (*without[key].values(), *only[key])))
        before, target, label = answers[example.input], case.predicted, case.record.label
        for key, explanation in case.explanations.items():
            values: Values = {
                "comprehensiveness": before[target] - np.mean([answers[without[key][n]][target] for n in sizes]),
                "sufficiency": before[target] - np.mean([answers[text][target] for text in only[key]]),
            }
            for k in settings.k:
                after = answers[without[key][k]]
                values[f"accuracy_drop_at_{k}"] = float(case.correct) - float(after.argmax() == label)
                values[f"confidence_drop_at_{k}"] = before[target] - after[target]
                values[f"emptied_at_{k}"] = float(k >= len(example.words))
            ranks_nothing = len(example.words) > 1 and np.ptp(explanation.scores) == 0
            yield case, key, dict.fromkeys(values) if ranks_nothing else values
