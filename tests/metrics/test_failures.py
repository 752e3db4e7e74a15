"""A metric goes on after the model has given NaN for one perturbed text."""

import numpy as np
import pytest

from attriflow.data.records import Record
from attriflow.errors import NotFiniteError
from attriflow.methods.examples import TextExample
from attriflow.methods.running import blank_explanation
from attriflow.metrics.alternatives import Alternative
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.judging import judge
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.metrics.values import NOT_FINITE

TEXTS = ["great phone and screen", "poor camera was really awful", "lovely battery today"]


def judged(clf, alternatives):
    cases = []
    for number, text in enumerate(TEXTS):
        example = TextExample(clf, text)
        rising, falling = blank_explanation(example), blank_explanation(example)
        rising.scores, falling.scores = np.arange(len(example.words)), -np.arange(len(example.words))
        explanations = {("rising", "main"): rising, ("falling", "main"): falling}
        cases.append(Case(Record(id=str(number), text=text, label=0), 0, explanations, example=example))
    context = Context(clf, Evaluation(k=[1], fractions=[0.1]), 0)
    results = judge(METRICS.get("faithfulness"), "faithfulness", {}, alternatives, cases, context)
    return [((number, case.record.id, key[0]), values) for number, case, key, values in results]


@pytest.mark.parametrize("alternatives", [[], [Alternative(setting="rank_by", value="magnitude")]])
def test_only_the_method_that_leads_to_the_text_loses_its_value(load, monkeypatch, alternatives):
    clf = load()
    expected, query = judged(clf, alternatives), clf.query

    def failing(texts):
        if "awful" in texts:
            raise NotFiniteError("The model's logits are not finite.")
        return query(texts)

    monkeypatch.setattr(clf, "query", failing)
    failed = [(0, "1", "rising"), (1, "1", "rising"), (1, "1", "falling")]
    assert judged(clf, alternatives) == [
        (place, {NOT_FINITE: 1} if place in failed else pytest.approx(values, abs=1e-5)) for place, values in expected
    ]
