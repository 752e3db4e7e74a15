import numpy as np
import pytest
from scipy.special import expit

from attriflow import Explanation
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.words import word_spans
from attriflow.methods.examples import TextExample
from attriflow.metrics import agreement, curves, faithfulness, removal_error
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import Evaluation

WORTH = {"The": 0.5, "great,": 3.0, "poor": -2.0, "phone": 1.0, "today": 0.0}
TEXT, EXACT = " ".join(WORTH), list(WORTH.values())


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("abc", "abc", 1),
        ("abc", "xyz", 0),
        ("ab", "ba", 0.9),  # 0.1 * (0 + 0.9 * 1) + 0.81 * 1
        ("abc", "acd", 0.1 * (1 + 0.9 / 2 + 0.81 * 2 / 3) + 0.729 * 2 / 3),
        ("a", "abc", 1),
        ("c", "abc", 0.1 * 0.81 / 3 + 0.729 / 3),
        ("ax", "abc", 0.1 * (1 + 0.9 / 2 + 0.81 * 1.5 / 3) + 0.729 * 1.5 / 3),
    ],
)
def test_rbo_against_worked_values(first, second, expected):
    assert agreement.rbo(first, second, 0.9) == pytest.approx(expected) == agreement.rbo(second, first, 0.9)


def test_rbo_equals_the_published_formula_on_random_lists():
    rng, p = np.random.default_rng(0), 0.95
    for _ in range(100):
        short, long = sorted((list(rng.permutation(12)[: rng.integers(1, 12)]) for _ in range(2)), key=len)
        s, n = len(short), len(long)
        x = {d: len(set(short[:d]) & set(long[:d])) for d in range(1, n + 1)}
        sums = sum(x[d] / d * p**d for d in x) + sum(x[s] * (d - s) / (s * d) * p**d for d in range(s + 1, n + 1))
        assert agreement.rbo(short, long, p) == pytest.approx(
            (1 - p) / p * sums + ((x[n] - x[s]) / n + x[s] / s) * p**n
        )


@pytest.fixture
def score(load, monkeypatch):
    """A family's values for scores of TEXT, on a model whose margin is the sum of WORTH."""
    clf = load()
    monkeypatch.setattr(
        clf, "run", lambda batch, size: [np.array([0, sum(map(WORTH.get, e.text.split()))]) for e in batch]
    )

    def score(family, scores, references=None, label=1, options=None, method="m", **settings):
        found = Explanation(method, True, TEXT.split(), word_spans(TEXT), np.array(scores, float), 1, 2.5)
        case = Case(Record("a", label, TEXT), 1, {(method, "main"): found}, example=TextExample(clf, TEXT, 1))
        context = Context(clf, Evaluation(**settings), 0, references or {})
        return {k: v for _, _, values in family.evaluate([case], context, **options or {}) for k, v in values.items()}

    return score


def test_agreement(score):
    references = {"r": {"a": Rationale(ranked=["great", "today"])}, "m": {"a": Rationale(marked=[(4, 10), (22, 27)])}}
    found = score(agreement, EXACT, references, k=[3])
    assert (found["matched_at_3/r"], found["recall_at_3/r"], found["auroc/m"]) == (2, 1, pytest.approx(4 / 6))
    assert "rbo/m" not in found and "auroc/r" not in found
    assert score(agreement, EXACT, references, k=[3], drop_stop_words=False)["recall_at_3/r"] == 0.5
    assert score(agreement, EXACT, references, k=[3], rank_by="magnitude")["recall_at_3/r"] == 0.5
    assert score(agreement, EXACT, references, label=0) == {}


def test_empty_rationales_and_constant_scores_are_undefined(score):
    references = {"empty": {"a": Rationale(ranked=[])}, "absent": {"b": Rationale(marked=[(0, 1)])}}
    assert set(score(agreement, EXACT, references).values()) == {None}
    assert set(score(agreement, [1] * 5, {"r": {"a": Rationale(ranked=["great"])}}).values()) == {None}
    assert set(score(faithfulness, [0] * 5).values()) == {None}


def test_faithfulness(score):
    found = score(faithfulness, EXACT, k=[1, 5], fractions=[0.1, 0.4])
    assert found["comprehensiveness"] == pytest.approx(expit(2.5) - expit([-0.5, -1.5]).mean())
    assert found["sufficiency"] == pytest.approx(expit(2.5) - expit([3, 4]).mean())
    assert (found["accuracy_drop_at_1"], found["emptied_at_1"], found["emptied_at_5"]) == (1, 0, 1)
    assert found["confidence_drop_at_5"] == pytest.approx(expit(2.5) - 0.5)


def test_removal_error_vanishes_only_for_the_true_scores(score):
    options = {"samples": 5, "max_words": 10}
    found = score(removal_error, EXACT, options=options)
    assert found["removal_error"] == 0 and found["removal_error_at_5"] is None
    assert score(removal_error, np.add(EXACT, 1), options=options)["removal_error_at_3"] == pytest.approx(9)


def test_removal_errors_control_predicts_no_change(score):
    options = {"samples": 2000, "max_words": 1}
    control = score(removal_error, [9, 1, 7, 3, 5], options=options, method="random")["removal_error"]
    assert control == pytest.approx(np.mean(np.square(EXACT)), rel=0.1)


def test_curves_rank_toward_the_true_label(score):
    found = score(curves, EXACT, options={"step": 2})
    assert (found["insertion_aopc"], found["deletion_aopc"]) == pytest.approx(
        (1 - expit([4, 4.5]).mean(), 1 - expit([-2, -0.5]).mean())
    )
    assert score(curves, EXACT, label=0, options={"step": 2})["insertion_aopc"] == pytest.approx(
        expit([-2, -0.5]).mean()
    )


@pytest.mark.parametrize(
    ("first", "second", "k", "expected"),
    [
        ("abc", "abc", 3, 1),
        ("abcd", "abdc", 2, 1),
        ("abc", "acd", 3, 0.1 * (1 + 0.9 / 2 + 0.81 * 2 / 3) + 0.729 * 2 / 3),
        ("abc", "a", 3, 0.1 * (1 + 0.9 / 2 + 0.81 / 3) + 0.729 / 3),
        ("xya", "a", 2, 0),
    ],
)
def test_rbo_cut_at_k_against_worked_values(first, second, k, expected):
    assert agreement.rbo_at(first, second, 0.9, k) == pytest.approx(expected)


def test_stop_words_take_up_places_only_when_the_cut_comes_first(score):
    found = score(agreement, [5, 4, 3, 2, 1], {"r": {"a": Rationale(ranked=["great", "poor"])}}, k=[2])
    assert (found["recall_at_2/r"], found["recall_cut_first_at_2/r"], found["rbo_at_2/r"]) == pytest.approx((1, 0.5, 1))


def test_masking_leaves_whitespace_in_a_words_place(load):
    example = TextExample(load(), "a poor phone")
    assert example.keeping([0, 2], " ") == "a   phone" and np.isfinite(example.outputs([example.keeping([], " ")]))
