"""The metric family `faithfulness`: what the model does when a method's top words are removed, or kept alone."""

from collections.abc import Iterable

import numpy as np

from attriflow.data.text.parts import Input
from attriflow.metrics.cases import Case, Context, Key, Results, Values

Probabilities = dict[Input, np.ndarray]


def class_probabilities(case: Case, context: Context, texts: Iterable[Input]) -> Probabilities:
    """The class probabilities of the example's text and of these perturbed texts, by text.

    Methods often lead to the same perturbed text, and the model runs only once on each.
    """
    distinct = sorted({case.example.input, *texts})
    logits = case.cached_outputs("logits", distinct, context.clf.query)
    return dict(zip(distinct, context.clf.objective.probabilities(logits), strict=True))


def fraction_sizes(n_units: int, fractions: Iterable[float]) -> list[int]:
    """Turn each share of `n_units` words or patches into a whole number of them, which is at least one."""
    return [max(1, int(fraction * n_units + 0.5)) for fraction in fractions]


class _PerturbedTexts:
    """One example's text without each method's top words, and with only those words."""

    def __init__(self, case: Case, context: Context) -> None:
        example, settings = case.example, context.settings
        self.sizes = fraction_sizes(len(example.words), settings.fractions)
        """The number of words for each share in `evaluation.fractions`."""
        self.without_top: dict[Key, dict[int, Input]] = {}
        """For each method, the text without its top n words, by n."""
        self.only_top: dict[Key, list[Input]] = {}
        """For each method, the text with only its top words, for each of the `sizes`."""
        counts = {*self.sizes, *settings.k}
        for key, explanation in case.explanations.items():
            order = context.order(explanation.scores, case)
            self.without_top[key] = {n: case.keeping(order[n:], settings.replacement) for n in counts}
            self.only_top[key] = [case.keeping(order[:n], settings.replacement) for n in self.sizes]

    def texts(self) -> list[Input]:
        return [text for key in self.only_top for text in (*self.without_top[key].values(), *self.only_top[key])]


def prefetch(case: Case, contexts: list[Context]) -> None:
    """Run the model at once on the perturbed texts that all these `contexts` need, and cache its outputs in `case`.

    The contexts differ in their evaluation settings. Run together, the texts fill batches and share their prefixes.
    """
    applicable = [context for context in contexts if context.judges_faithfulness(case)]
    if applicable:
        texts = [text for context in applicable for text in _PerturbedTexts(case, context).texts()]
        class_probabilities(case, applicable[0], texts)


def evaluate(cases: Iterable[Case], context: Context) -> Results:
    """Yield each explanation's comprehensiveness and sufficiency, and the drops in accuracy and confidence at each k.

    A drop is measured without the top k words. All values are None if a text's words all have the same score.
    """
    for case in filter(context.judges_faithfulness, cases):
        example, target = case.example, case.predicted
        perturbed = _PerturbedTexts(case, context)
        probabilities = class_probabilities(case, context, perturbed.texts())
        before = probabilities[example.input][target]
        for key, explanation in case.explanations.items():
            without_top = {n: probabilities[text] for n, text in perturbed.without_top[key].items()}
            values: Values = {
                "comprehensiveness": before - np.mean([without_top[n][target] for n in perturbed.sizes]),
                "sufficiency": before - np.mean([probabilities[text][target] for text in perturbed.only_top[key]]),
            }
            for k in context.settings.k:
                after = without_top[k]
                values[f"accuracy_drop_at_{k}"] = float(case.correct) - float(after.argmax() == case.record.label)
                values[f"confidence_drop_at_{k}"] = before - after[target]
                values[f"emptied_at_{k}"] = float(k >= len(example.words))
            ranks_nothing = len(example.words) > 1 and np.ptp(explanation.scores) == 0
            yield case, key, dict.fromkeys(values) if ranks_nothing else values
