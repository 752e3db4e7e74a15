"""What every method must do."""

import copy
from functools import cache

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.errors import UnsupportedError
from attriflow.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore:No layer with a successor")
COMPUTING = [method for method in METHODS.built_in if not method.made_elsewhere]
TEXT, IMAGE = ([m.name for m in COMPUTING if kind in m.inputs] for kind in ("text", "image"))
CLASSIFYING = [name for name in TEXT if not METHODS.get(name).needs_response]
CHEAP = {"budget": 16, "steps": 3, "samples": 3, "masks": 8, "n_steps": 3}
TEXTS = tiny.TEXTS[1:4]
"""A single word, a long text, and a word that repeats."""
UNFIT = {
    ("dmdintel", "bert"),
    ("pca", "bert"),
    ("lrp", "vit"),
    ("rollout", "resnet"),
    ("chefer", "resnet"),
    ("chefer_lrp", "resnet"),
}


@pytest.fixture(scope="module")
def shared(load):
    """Like `load`, but each model has two layers and is loaded only once. A test must leave it as it was."""
    return cache(lambda family="llama", **options: load(family, layers=2, **options))


@pytest.fixture(scope="module")
def image_classifier(models):
    return cache(lambda kind: attriflow.load_image_classifier(tiny.image_folder(models, kind), device="cpu"))


def run(clf, inputs, method, budget=CHEAP["budget"], **settings):
    cheap = CHEAP | {"budget": budget}
    options = {key: value for key, value in cheap.items() if key in METHODS.get(method).options.model_fields}
    return attriflow.explain(clf, inputs, method=method, options=options, **settings)


def conforms(clf, inputs, method, model):
    if (method, model) in UNFIT:
        with pytest.raises(UnsupportedError):
            run(clf, inputs, method)
        return
    clf.model.eval()
    before, expected = copy.deepcopy(clf.model.state_dict()), run(clf, inputs, method, batch_size=5)
    clf.model.train()
    others = [run(clf, inputs, method, batch_size=1), run(clf, inputs[::-1], method, batch_size=2)[::-1]]
    for other in others:
        for a, b in zip(expected, other, strict=True):
            np.testing.assert_allclose(a.scores, b.scores, atol=1e-4 * max(1, np.abs(a.scores).max()))
    assert [e.target for e in expected] == clf.logits(inputs).argmax(1).tolist()
    assert any(np.ptp(e.scores) > 0 for e in expected) or METHODS.get(method).needs_structure
    assert all(e.signed or e.scores.min() >= 0 for e in expected)
    assert clf.model.training and not any(module._forward_hooks for module in clf.model.modules())
    after = clf.model.state_dict()
    assert after.keys() == before.keys()
    assert all(after[name].dtype == weight.dtype and after[name].equal(weight) for name, weight in before.items())
    clf.model.eval()


@pytest.mark.parametrize("family", ["llama", "bert"])
@pytest.mark.parametrize("method", CLASSIFYING)
def test_text_scores_do_not_depend_on_batch_order_or_mode(shared, method, family):
    conforms(shared(family, dtype="float64"), TEXTS, method, family)


@pytest.mark.parametrize("family", ["llama", "bert"])
@pytest.mark.parametrize("method", CLASSIFYING)
def test_every_text_method_takes_a_pair(shared, method, family):
    prompt = {"prompt": "Review: {a}\nand {b}\nSentiment:"} if family == "llama" else {}
    clf = shared(family, dtype="float64", **prompt)
    conforms(clf, [("the phone was great", "awful phone"), ("poor", "quite poor camera today")], method, family)


PASSAGES = ["the phone was greatly lovely", "awful 好 camera.\n\nPoor screen", "quite broken"]
CHAT = [{"role": role, "content": text} for role, text in zip(("system", "user", "user"), PASSAGES, strict=True)]
FIELDS = {"question": "the battery", "context": PASSAGES}
TASKS = {
    "classify": ("\n \n".join(PASSAGES[::2]), PASSAGES[::2]),
    "generate": (CHAT, PASSAGES),
    "seq2seq": (FIELDS, ["the battery", *PASSAGES]),
    "answer": (FIELDS, ["the battery", *PASSAGES]),
    "similarity": (("the battery", PASSAGES), ["the battery", *PASSAGES]),
}
LOOKS_INSIDE = ("attention", "rollout", "chefer")


@pytest.fixture(scope="module", params=TASKS)
def task(request, models, load):
    name, options = request.param, {"device": "cpu", "dtype": "float64"}
    if name in ("classify", "generate"):
        options["layers"] = 2
    if name == "classify":
        return name, load(**options)
    folder = tiny.text_folder(models, "llama") if name == "generate" else tiny.task_folder(models, name)
    return name, attriflow.load_model(folder, prompt="{question}\n{context}" if name == "seq2seq" else None, **options)


@pytest.mark.parametrize("method", TEXT)
def test_every_text_method_scores_tokens_and_passages_on_every_task_or_says_why_not(task, method):
    name, model = task
    (given, passages), settings = TASKS[name], {"response": "poor phone"} if model.kind.name == "generate" else {}
    if METHODS.get(method).why_not(model.kind) or (method in LOOKS_INSIDE and name in ("seq2seq", "similarity")):
        with pytest.raises(UnsupportedError, match=r"cannot explain|Use another method"):
            run(model, [given], method, unit="passage", **settings)
        return
    (by_passage,) = run(model, [given], method, unit="passage", **settings)
    (by_token,) = run(model, [given], method, budget=40, unit="token", **settings)
    assert by_passage.words == passages and "".join(by_token.words) == "".join("".join(passages).split())
    assert len(by_token.words) > len(" ".join(passages).split()) and by_token.output == pytest.approx(by_passage.output)
    if method in ("omenn", "omenn_layers", "attnlrp", "gim", "gradient_x_input", "integrated_gradients"):
        places = zip(by_passage.fields, by_passage.spans, strict=True)
        tokens = list(zip(by_token.fields, by_token.spans, by_token.scores, strict=True))
        sums = [
            sum(score for token_field, (start, _), score in tokens if token_field == field and a <= start < b)
            for field, (a, b) in places
        ]
        np.testing.assert_allclose(by_passage.scores, sums, atol=1e-6)


def test_deleting_a_token_or_a_passage_leaves_the_rest_as_it_was(load):
    clf, text = load("bert", dtype="float64"), "the phonecamera\n\nwas great\n\npoor"
    for unit, without in (("token", "the camera\n\nwas great\n\npoor"), ("passage", "the phonecamera\n\npoor")):
        (found,) = run(clf, [text], "occlusion", unit=unit, target=1)
        assert found.scores[1] == pytest.approx(np.diff(np.subtract(*clf.logits([text, without]))).item())


@pytest.mark.parametrize("kind", ["resnet", "vit"])
@pytest.mark.parametrize("method", IMAGE)
def test_image_scores_do_not_depend_on_batch_order_or_mode(image_classifier, method, kind):
    conforms(image_classifier(kind), [tiny.picture(seed) for seed in range(3)], method, kind)


@pytest.mark.parametrize("method", CLASSIFYING)
def test_half_precision_and_three_classes_give_finite_scores(shared, method):
    clf = shared("gpt2", head=True, classes=3, dtype="bfloat16")
    (explanation,) = run(clf, ["好吃 👍🏽 café"], method, target=2)
    assert explanation.target == 2 and explanation.scores.shape == (4,) and np.isfinite(explanation.scores).all()


@pytest.mark.parametrize(
    "method", ["omenn", "omenn_layers", "attnlrp", "gim", "dmdintel", "integrated_gradients", "occlusion"]
)
def test_the_shared_prefix_changes_no_score(shared, monkeypatch, method):
    clf = shared("llama", dtype="float64")
    assert clf.shared_prefix_length([clf.prompter.encode("great")]) > 2
    fast = run(clf, TEXTS, method)
    monkeypatch.setattr(clf, "share_prefix", False)
    for a, b in zip(fast, run(clf, TEXTS, method), strict=True):
        np.testing.assert_allclose([*a.scores, a.rest or 0], [*b.scores, b.rest or 0], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "omen"}, "Did you mean 'omenn'"),
        ({"options": {"prodcut": "gate"}}, "Did you mean 'product'"),
        ({"target": 5}, "classes 0 to 1"),
        ({"target": "postive"}, "Did you mean 'positive'"),
        ({"batch_size": 0}, "positive whole number"),
        ({"method": "gradcam"}, "image models only"),
        ({"method": "slalom_eff", "options": {"budget": 3}}, "needs 7 queries"),
        ({"method": "lime", "options": {"budget": 3}}, "Raise 'budget'"),
    ],
)
def test_mistakes_are_explained(shared, settings, message):
    with pytest.raises(attriflow.AttriflowError, match=message):
        attriflow.explain(shared(), tiny.TEXTS[:1], **settings)


def test_running_out_of_memory_halves_the_batch(load, monkeypatch):
    clf = load(layers=2)
    expected = {method: run(clf, tiny.TEXTS, method) for method in ("omenn", "integrated_gradients")}
    forward = clf.forward

    def small_device(batch, *rest, **more):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return forward(batch, *rest, **more)

    monkeypatch.setattr(clf, "forward", small_device)
    for method, explanations in expected.items():
        for a, b in zip(explanations, run(clf, tiny.TEXTS, method), strict=True):
            np.testing.assert_allclose(a.scores, b.scores, atol=1e-4)
