"""`attriflow.evaluate`: its values against hand computations, its arguments, and what it shows."""

import io
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.special import softmax

import attriflow
from attriflow import AttriflowError
from attriflow.errors import AttriflowWarning
from attriflow.methods.registry import METHODS
from attriflow.views import progress

REVIEWS = pd.DataFrame(tiny.reviews(24))
TEXTS = REVIEWS["text"].tolist()


@pytest.fixture(scope="module")
def clf(models):
    return attriflow.load_text_classifier(tiny.planted_folder(models), prompt=tiny.PROMPT, labels=tiny.LABELS)


def knows(clf, example, *, rng, sign=1):
    return sign * np.array([word in (*tiny.GOOD, *tiny.BAD) for word in example.words]) + rng.random(example.shape) / 9


def values(result, method, metric):
    rows = result.metrics.query("method == @method and metric == @metric")
    return rows.set_index("example_id")["value"].sort_index(key=lambda ids: ids.astype(int)).to_numpy()


def verdicts(result, metric="comprehensiveness"):
    return result.verdicts.query("metric == @metric").set_index("method")["verdict"].to_dict()


@pytest.fixture(scope="module")
def result(clf):
    methods = ["omenn", knows, {"method": knows, "name": "<b>backwards", "options": {"sign": -1}}]
    return attriflow.evaluate(clf, REVIEWS["text"], methods=methods, true_labels=REVIEWS["label"], ours="knows")


def test_a_method_that_knows_the_deciding_word_beats_the_controls_and_its_opposite_does_not(result):
    assert verdicts(result)["knows"] == verdicts(result)["omenn"] == "beats" != verdicts(result)["<b>backwards"]
    assert set(result.summary["method"]) == {"omenn", "knows", "<b>backwards", "random", "word_length"}
    assert (
        result.table("ours").query("against == '<b>backwards' and metric == 'sufficiency'")["verdict"].item()
        == "better"
    )


def test_the_values_are_those_of_deleting_words_by_hand(clf):
    scores = [np.arange(len(text.split())) for text in TEXTS]  # The last word is the best.
    with pytest.warns(AttriflowWarning, match="does not say which class its scores explain"):
        result = attriflow.evaluate(clf, TEXTS, explanations={"last": scores}, k=2)
    before, after = (softmax(clf.logits(texts), 1) for texts in (TEXTS, [text.rsplit(" ", 2)[0] for text in TEXTS]))
    expected = (before - after)[np.arange(len(TEXTS)), before.argmax(1)]
    np.testing.assert_allclose(values(result, "last", "confidence_drop_at_2"), expected, atol=1e-5)
    assert set(result.metrics["method"]) == {"last", "random", "word_length"}


def test_it_shows_the_answer_as_text_and_as_html(result):
    text, html = repr(result), result._repr_html_()
    for shown in (text, html):
        assert "Your method, knows," in shown and "beats the controls" in shown and "random (control)" in shown
    assert "<b>backwards" in text and "<b>backwards" not in html and "&lt;b&gt;backwards" in html


def test_slices_and_failure_cases_are_made_of_the_same_values(clf):
    topics = ["phones"] * 20 + ["cameras"] * 4
    marks = {"people": [[why] for why in REVIEWS["why"]]}
    result = attriflow.evaluate(clf, TEXTS, methods=[knows], references=marks, slices=["length", {"topic": topics}])
    rows = result.explanations(method="knows")
    assert rows["text"].tolist() == TEXTS
    assert [np.array(row.words)[row["marks/people"]].item() for _, row in rows.iterrows()] == REVIEWS["why"].tolist()
    by_topic = result.table("slices").query("by == 'topic' and about == 'mean' and metric == 'sufficiency'")
    by_topic = by_topic.query("method == 'knows'").set_index("slice")
    assert by_topic["mean"].to_dict() == pytest.approx(rows.groupby(np.array(topics))["sufficiency"].mean().to_dict())
    assert by_topic["verdict"].to_dict() == {"phones": "beats", "cameras": "no verdict"}


def test_captums_classes_get_names_of_their_own_and_their_caveats_are_shown(clf):
    methods = [{"method": "captum", "options": {"algorithm": name}} for name in ("DeepLift", "Saliency")]
    with pytest.warns(AttriflowWarning, match="DeepLift"):
        result = attriflow.evaluate(clf, TEXTS[:2], methods=methods)
    assert set(result.verdicts["method"]) == {"captum.DeepLift", "captum.Saliency"}
    assert "\n\ncaptum.DeepLift: " in repr(result)


def test_without_true_labels_nothing_is_said_of_accuracy(clf, result):
    nearly_one_class = [*TEXTS[::2], TEXTS[1]]
    unlabelled = attriflow.evaluate(clf, nearly_one_class, methods=[knows], alternatives="standard")
    assert "accuracy_drop_at_3" in set(result.summary["metric"]) - set(unlabelled.summary["metric"])
    assert unlabelled.table("flags").empty
    alternatives = set(unlabelled.table("alternatives")["alternative"])
    assert "rank_by: magnitude" in alternatives and "faithfulness_on: correct" not in alternatives


def test_a_model_at_chance_gets_no_verdict(clf):
    shuffled = torch.tensor([0, 0, 1, 1] * 6)
    result = attriflow.evaluate(clf, TEXTS, methods=[knows], true_labels=shuffled)
    assert verdicts(result) == {"knows": "no verdict"} and "not shown to beat 50% by chance" in repr(result)


@pytest.mark.parametrize(
    "arguments",
    [{"inputs": TEXTS[:4] * 3 + [text.upper() for text in TEXTS[:4]]}, {"inputs": TEXTS, "groups": list("abcd") * 6}],
)
def test_copies_and_groups_count_once(clf, arguments):
    result = attriflow.evaluate(clf, **arguments, methods=[knows])
    assert set(result.verdicts["n_clusters"]) == {4} and set(result.verdicts["flag"]) == {"too few examples"}


def test_every_form_of_reference_marks_the_same_words(clf):
    words = [text.split() for text in TEXTS]
    positions = [[listed.index(why)] for listed, why in zip(words, REVIEWS["why"], strict=True)]
    references = {
        "positions": positions,
        "by_field": [{"text": marked} for marked in positions],
        "mask": [np.arange(len(listed)) == at for listed, (at,) in zip(words, positions, strict=True)],
        "spans": [[(text.index(why), text.index(why) + len(why))] for text, why in REVIEWS[["text", "why"]].values],
        "ranked": [None, *([why.upper()] for why in REVIEWS["why"][1:])],
    }
    result = attriflow.evaluate(clf, TEXTS, methods=[knows], metrics=["agreement"], references=references, k=[1])
    by_chance = values(result, "random", "recall_at_1/positions")
    assert 0 < by_chance.mean() < 1
    for name in references:
        assert (values(result, "knows", f"recall_at_1/{name}")[1:] == 1).all()
        np.testing.assert_array_equal(values(result, "random", f"recall_at_1/{name}")[1:], by_chance[1:])
    assert np.isnan(values(result, "knows", "recall_at_1/ranked")[0])


def test_with_several_texts_marks_and_scores_must_say_which_they_are_for(models):
    reader = attriflow.load_model(tiny.task_folder(models, "answer"))
    inputs = [{"context": "the phone was great", "question": "quite poor camera and screen"}] * 2
    with pytest.raises(AttriflowError, match=r"several texts \(question, context\). Say which"):
        attriflow.evaluate(reader, inputs, references=[[3], [3]])
    with warnings.catch_warnings(action="ignore"), pytest.raises(AttriflowError, match="in which order"):
        attriflow.evaluate(reader, inputs, explanations={"mine": np.ones((2, 9))})
    squad = [{"text": ["lovely", "great"], "answer_start": [0, 14]}, "screen"]
    result = attriflow.evaluate(
        reader, inputs, methods=[knows], references=[{3}, {3}], fields=["context"], response="great", true_labels=squad
    )
    rows = result.explanations(method="knows")
    assert rows["marks/reference"][0].tolist() == [False, False, False, True]
    assert rows["predicted"].tolist() == ["right", "wrong"]


def test_stored_scores_may_name_a_class_as_the_model_does_or_as_another_loader_did(load):
    plain = load("bert")
    explanations = attriflow.explain(plain, TEXTS[:3])
    plain.model.config.id2label = dict(enumerate(["NEGATIVE", "POSITIVE"]))
    turned = attriflow.load_model(plain.model, tokenizer=plain.prompter.tokenizer, labels=["pos", "neg"])
    for explanation in explanations:
        explanation.target_label = plain.model.config.id2label[explanation.target]
    result = attriflow.evaluate(turned, TEXTS[:3], methods=["omenn"], explanations={"again": explanations})
    np.testing.assert_allclose(values(result, "again", "sufficiency"), values(result, "omenn", "sufficiency"))


def test_a_metric_without_any_right_prediction_to_judge_says_so(clf):
    all_wrong = (REVIEWS["label"] == tiny.LABELS[0])[:4]
    with pytest.warns(AttriflowWarning, match="judges only right predictions"):
        result = attriflow.evaluate(clf, TEXTS[:4], methods=[knows], true_labels=all_wrong, faithfulness_on="correct")
    assert "faithfulness is skipped" in repr(result) and "DataFrame" not in repr(result)


def test_a_metric_that_redraws_the_weights_leaves_the_next_metric_and_the_model_alone(clf, result):
    weights = [weight.clone() for weight in clf.model.parameters()]
    both = attriflow.evaluate(clf, TEXTS, methods=["omenn"], metrics=["randomisation", "faithfulness"])
    np.testing.assert_allclose(values(both, "omenn", "sufficiency"), values(result, "omenn", "sufficiency"), atol=1e-5)
    assert values(both, "omenn", "randomisation").mean() < 0.9
    assert values(both, "word_length", "randomisation") == pytest.approx(1)
    assert all(map(torch.equal, weights, clf.model.parameters()))


def test_registered_functions_keep_their_declarations_and_bare_ones_are_not_registered(clf):
    @attriflow.register_method("sizes", signed=False)
    def unsigned(clf, example, *, rng):
        return rng.random(example.shape)

    @attriflow.register_metric("is_signed", is_property=True)
    def is_signed(clf, example, explanation, *, rng):
        return explanation.signed

    result = attriflow.evaluate(clf, TEXTS[:3], methods=[unsigned, partial(knows, sign=-1)], metrics=[is_signed])
    assert values(result, "sizes", "is_signed").tolist() == [0] * 3 and values(result, "knows", "is_signed").all()
    assert "No metric can rank" in repr(result) and "knows" not in [entry.name for entry in METHODS.loaded_plugins()]


def test_an_example_on_which_a_method_fails_counts_as_random(clf):
    def fails_once(clf, example, *, rng):
        return knows(clf, example, rng=rng) * (np.nan if example.id == "2" else 1)

    with pytest.warns(AttriflowWarning, match=r"not finite for 1 of 24 examples \('2'\)"):
        result = attriflow.evaluate(clf, TEXTS, methods=[fails_once])
    row = result.summary.query("method == 'fails_once' and metric == 'sufficiency' and `class` == 'all'")
    assert row[["n_examples", "n_as_random"]].values.tolist() == [[24, 1]]
    assert "(1 as random)" in repr(result)


def test_a_method_that_cannot_explain_the_model_is_skipped(load):
    encoder = load("bert")
    with pytest.warns(AttriflowWarning, match="'dmdintel' is skipped"):
        assert "dmdintel is skipped" in repr(attriflow.evaluate(encoder, TEXTS[:2], methods=["dmdintel", knows]))
    with warnings.catch_warnings(action="ignore"), pytest.raises(AttriflowError, match="No method can explain"):
        attriflow.evaluate(encoder, TEXTS[:2], methods=["dmdintel"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": []}, "'inputs' is empty"),
        ({"method": "omenn"}, "no argument 'method'. Did you mean 'methods'"),
        ({"rank_by": "size"}, "'rank_by' cannot be 'size'"),
        ({"methods": "omenn"}, "'methods' must be a list"),
        ({"methods": ["random"]}, "nothing to judge but the controls"),
        ({"methods": ["omen"]}, "Did you mean 'omenn'"),
        ({"methods": ["gradcam"]}, "image models only"),
        ({"methods": ["omenn", "omenn"]}, "Two methods are called 'omenn'"),
        ({"methods": [{"method": knows, "name": "random"}]}, "name of a control"),
        ({"methods": [{"method": "lime", "option": {}}]}, "Did you mean 'options'"),
        ({"methods": [lambda clf, example, rng: 0]}, "A lambda has no name"),
        ({"explanations": [[1], [2]]}, "'explanations' must be a mapping"),
        ({"metrics": ["patch_deletion"]}, "does not fit this model. Choose from: faithfulness"),
        ({"metrics": ["agreement"]}, "Give those as 'references'"),
        ({"metrics": [knows]}, "register_metric"),
        ({"metrics": ["faithfulness"], "references": [[0], [0]]}, "None of the 'metrics' reads"),
        ({"lead": "suficiency"}, "Did you mean 'sufficiency'"),
        ({"slices": ["topic"]}, "'slices' has 'topic'. Write"),
        ({"slices": ["correct"]}, "need the 'true_labels'"),
        ({"slices": {"topic": ["a", "a"]}}, "would lie in one slice"),
        ({"methods": ["Saliency"]}, '"method": "captum", "options": {"algorithm": "Saliency"}'),
        ({"metrics": ["sufficiency"]}, "belongs to the metric family 'faithfulness'"),
        ({"explanations": {"mine": "scores.jsonl"}}, "Give 'ids'"),
        (
            {"inputs": REVIEWS["text"][::-1], "true_labels": REVIEWS["label"]},
            "'true_labels' has the rows of 'inputs' in",
        ),
        ({"inputs": REVIEWS["text"][::-1], "slices": [{"why": REVIEWS["why"]}]}, "in another order"),
        ({"ours": "mine"}, "not among the methods"),
        ({"faithfulness_on": "correct"}, "needs the 'true_labels'"),
        ({"true_labels": [0]}, "'true_labels' has 1 entries for 2 inputs"),
        ({"true_labels": [0, 2]}, "'true_labels', example 2: unknown label '2'.*or their indices"),
        ({"true_labels": pd.Series([0, None], dtype="Int64")}, "example 2: the label is empty"),
        ({"ids": ["a", "a"]}, "The id 'a' occurs 2 times"),
        ({"references": [[0], [99]]}, "example 2: the text has the words 0 to"),
        ({"references": [[0], ["bad"]]}, "mixes several forms"),
        ({"references": [[0.5], [0.5]]}, "example 1: there are 1 scores for"),
        ({"references": ["bad", "good"]}, "example 1: expected a list of words"),
        ({"references": [{"premise": [0]}, None]}, "no field 'premise'"),
    ],
)
def test_a_bad_argument_is_refused_before_the_model_runs(clf, monkeypatch, arguments, message):
    monkeypatch.setattr(clf, "ready", lambda: pytest.fail("the model ran"))
    with pytest.raises(AttriflowError, match=message):
        attriflow.evaluate(clf, **{"inputs": TEXTS[:2]} | arguments)


def test_a_notebook_gets_one_progress_bar_at_a_time(clf, monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})()
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    attriflow.evaluate(clf, TEXTS[:3], methods=[knows])
    shown = stream.getvalue()
    assert "knows:" in shown and "faithfulness:" in shown and "Running the model" not in shown and "\n" not in shown


def test_several_draws_of_a_quantus_metric_average_its_noise_away(models):
    """A random map's correlation is noise alone, so the mean of nine independent draws has a third of its spread."""
    clf = attriflow.load_model(tiny.image_folder(models, "vit"))
    options = {"nr_runs": 5, "subset_size": 30}
    metrics = [{"metric": "quantus", "name": f"of_{n}", "options": options | {"draws": n}} for n in (1, 9)]
    result = attriflow.evaluate(clf, map(tiny.picture, range(20)), methods=["omenn"], metrics=metrics)
    single, mean = (values(result, "random", f"faithfulness_correlation/of_{n}").std() for n in (1, 9))
    assert 0.2 < mean / single < 0.55
