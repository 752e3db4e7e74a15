"""Each point of a curve keeps its share of the text, however short that is."""

import numpy as np
import pytest

from attriflow import Explanation
from attriflow.data.records import Record
from attriflow.data.text.words import word_spans
from attriflow.methods.examples import TextExample
from attriflow.metrics import curves
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import METRICS, Evaluation


@pytest.fixture
def curve(load, monkeypatch):
    """The values for a text on which the label's probability is 0.1, plus 0.8 times the share of worth that is kept."""
    clf = load()

    def curve(worth, scores, **options):
        by_word = {f"w{n}": value / sum(worth) for n, value in enumerate(worth)}
        text = " ".join(by_word)

        def logits(encoded):
            probability = 0.1 + 0.8 * sum(map(by_word.get, encoded.text.split()))
            return np.log([1 - probability, probability])

        monkeypatch.setattr(clf, "run", lambda batch, size: list(map(logits, batch)))
        explanation = Explanation("m", True, text.split(), word_spans(text), np.array(scores, float), 1, 0.0)
        case = Case(Record("a", 1, text), 1, {("m", "main"): explanation}, example=TextExample(clf, text, 1))
        options = METRICS.get("curves").resolve_options(options, "")
        return {
            k: v
            for _, _, row in curves.evaluate([case], Context(clf, Evaluation(), 0), **options)
            for k, v in row.items()
        }

    return curve


@pytest.mark.parametrize("options", [{}, {"step": 5}])
@pytest.mark.parametrize("words", [2, 5, 6, 13, 31])
def test_words_of_equal_worth_give_a_straight_line_from_none_to_all(curve, words, options):
    values = curve([1] * words, range(words), **options)
    for percent in range(0, 101, 10):
        expected = pytest.approx(0.9 - 0.8 * percent / 100)
        assert values[f"insertion_at_{percent}"] == expected and values[f"deletion_at_{percent}"] == expected
    assert options or values["insertion_aopc"] == pytest.approx(0.5)


def test_five_words_tell_the_true_order_from_its_reverse(curve):
    true, reverse = (curve([1, 0, 0, 0, 0], scores) for scores in ([5, 4, 3, 2, 1], [1, 2, 3, 4, 5]))
    assert [true[f"insertion_at_{p}"] for p in (0, 10, 20, 80)] == pytest.approx([0.9, 0.5, 0.1, 0.1])
    assert (true["insertion_aopc"], true["deletion_aopc"]) == pytest.approx((0.18, 0.82))
    assert (reverse["insertion_aopc"], reverse["deletion_aopc"]) == pytest.approx((0.82, 0.18))
