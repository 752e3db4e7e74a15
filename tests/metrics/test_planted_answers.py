"""Every declared metric with a direction must prefer the true explanation to its reverse and to random scores.

A family is run on each kind of input and task that it declares. A metric that none of them yields fails.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from scipy.special import log_expit
from torchvision.transforms.functional import to_tensor

import attriflow
from attriflow import Explanation
from attriflow.data.config import Dataset
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.sources import funnybirds as birds_source
from attriflow.data.text.words import word_spans
from attriflow.declarations.metric import find_declaration
from attriflow.methods.examples import ImageExample, ScoredUnits, TextExample
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.models.running.image_classifier import ImageClassifier, Preprocessing
from attriflow.tasks.generate import ResponseExample
from attriflow.tasks.protocol import Request, task_for

WORTH = {
    **{"phone": 0.2, "great": 1.6, "poor": -0.9, "camera": 0.1, "really": 0.7, "quite": -0.3},
    **{"today": -0.1, "battery": 1.1, "screen": -0.5, "case": 0.3, "sound": -0.2, "price": 0.05},
}
TEXT, SPANS = " ".join(WORTH), dict(zip(WORTH, word_spans(" ".join(WORTH)), strict=True))
BEST = sorted(WORTH, key=WORTH.get, reverse=True)[:3]
REFERENCES = {
    "ranked": Rationale(ranked=BEST),
    "marked": Rationale(marked=[SPANS[word] for word in BEST]),
    "graded": Rationale(marked=[SPANS[word] for word in BEST], graded=[(*SPANS[w], WORTH[w]) for w in WORTH]),
    "weights": Rationale(weights={word: [-worth, worth] for word, worth in WORTH.items()}),
}
RANDOM_DRAWS = 5
JUDGED = [family for family in METRICS.built_in if any(metric.direction != "neither" for metric in family.metrics)]


def margin(text):
    return sum(WORTH[word] for word in text.split())


def case_of(record, example, truths, elsewhere=0):
    """Give the true scores for each class, their reverse and random scores to one method each."""
    rng, by_target = np.random.default_rng(0), defaultdict(dict)
    words, spans = (list(WORTH), list(SPANS.values())) if record.text else (None, None)
    for target, true in truths.items():
        rivals = {("true", "main"): true, ("reverse", "main"): elsewhere - true}
        rivals |= {("random", str(draw)): rng.normal(size=true.shape) for draw in range(RANDOM_DRAWS)}
        for key, scores in rivals.items():
            by_target[key][target] = Explanation(key[0], True, words, spans, scores, target, 0.0)
    explanations = {key: maps[record.label] for key, maps in by_target.items()}
    return Case(record, record.label, explanations, by_target, example)


def text_setting(clf, example, label):
    references = {name: {"a": rationale} for name, rationale in REFERENCES.items() if label or rationale.marked}
    case = case_of(Record("a", label, TEXT), example, {label: np.array(list(WORTH.values()))})
    return [case], Context(clf, Evaluation(), 0, references)


@pytest.fixture
def text_classify(load, monkeypatch):
    """The margin is the sum of the words' worth."""
    clf = load()
    monkeypatch.setattr(clf, "query", lambda texts, size=None: np.array([[0, margin(text)] for text in texts]))
    return text_setting(clf, TextExample(clf, TEXT, 1), 1)


@pytest.fixture
def text_generate(models, monkeypatch):
    """So is the response's output, and its probability rises with that."""
    lm = attriflow.load_language_model(tiny.text_folder(models, "llama"), prompt=tiny.PROMPT, device="cpu")
    example = ResponseExample(lm, TEXT, lm.respond(TEXT, " great"), None, ScoredUnits())
    monkeypatch.setattr(lm, "measure", lambda texts, *_: np.array([[m, log_expit(m)] for m in map(margin, texts)]))
    return text_setting(lm, example, 0)


@pytest.fixture
def text_answer(models, monkeypatch):
    """So is an extracted answer's."""
    return measured_by_worth(models, monkeypatch, "answer", log_expit)


@pytest.fixture
def text_similarity(models, monkeypatch):
    """So is the similarity, which has no probability."""
    return measured_by_worth(models, monkeypatch, "similarity", lambda outputs: np.nan * outputs)


def measured_by_worth(models, monkeypatch, task, log_probability):
    model = attriflow.load_model(tiny.task_folder(models, task), device="cpu")
    source, its_task = model.fitted(("the", TEXT), ""), task_for(model.kind)
    prediction = its_task.predict(model, source, Request())
    example = its_task.example(model, source, prediction, ScoredUnits(fields=source.names[1:]))

    def measure(inputs):
        outputs = np.array([margin(one.texts[1]) for one in inputs], float)
        return outputs, log_probability(outputs)

    monkeypatch.setattr(example, "measure", measure)
    return text_setting(model, example, 0)


def linear(weights):
    layer = torch.nn.Linear(weights[0].numel(), len(weights), bias=False).requires_grad_(False)
    layer.weight.copy_(weights.flatten(1))
    model = torch.nn.Sequential(torch.nn.Flatten(), layer).eval()
    return ImageClassifier(model, Preprocessing(to_tensor), "abcdef"[: len(weights)])


@pytest.fixture
def image_classify():
    generator = torch.Generator().manual_seed(0)
    weights, pixels = torch.randn(2, 3, 64, 64, generator=generator) / 50, torch.rand(3, 64, 64, generator=generator)
    weights[1] = 0
    clf = linear(weights)
    case = case_of(Record("a", 0), ImageExample(clf, pixels, 0), {0: (weights[0] * pixels).sum(0).numpy()})
    return [case], Context(clf, Evaluation(), 0)


@pytest.fixture(scope="module")
def funnybirds(tmp_path_factory):
    """The model counts matching parts, each with its own weight."""
    root, weights = tiny.funnybirds_tree(tmp_path_factory.mktemp("birds")), torch.zeros(6, 3, 64, 64)
    for label, variants in enumerate(tiny.BIRD_CLASSES):
        for part, variant in enumerate(variants):
            weights[label, int(variant)][tiny.bird_region(part)] = (1 + part / 10) / 64
    clf = linear(weights)
    # With every part removed class 0 wins a tie, so no deletion can change that class's prediction.
    records = birds_source.read(root, Dataset(source="funnybirds")).records[1:]
    # The truth has no negative score, so its reverse points at an idle object, or it would point at nothing.
    idle, cases = np.zeros((64, 64)), []
    idle[tiny.bird_region(5)] = 1
    for record in records:
        pixels = clf.pixels(record.image(), "")
        truths = {target: (own * pixels).sum(0).numpy() for target, own in enumerate(weights)}
        cases.append(case_of(record, ImageExample(clf, pixels), truths, idle))
    return cases, Context(clf, Evaluation(), 0, source=root)


def settings_of(family):
    kinds = [f"{inputs}_{task}" for inputs in family.inputs for task in family.tasks]
    return (
        [family.source] if family.source else [kind for kind in kinds if kind.startswith("text") or "classify" in kind]
    )


def results(family, cases, context):
    options = family.resolve_options({}, family.name)
    return family.load().evaluate(cases, context, **options)


@pytest.mark.parametrize("family", JUDGED, ids=lambda family: family.name)
def test_the_true_explanation_beats_its_reverse_and_random_scores(family, request):
    checked = set()
    for setting in settings_of(family):
        found = defaultdict(lambda: defaultdict(list))
        for _, (method, _), values in results(family, *request.getfixturevalue(setting)):
            for name, value in values.items():
                found[name][method].append(np.nan if value is None else value)
        assert found, setting
        for name, by_method in found.items():
            metric = find_declaration(name, family.metrics)
            true, *rivals = (np.nanmean(by_method[method]) for method in ("true", "reverse", "random"))
            least, most = metric.range
            for mean in (true, *rivals):
                assert (least is None or least - 1e-9 <= mean) and (most is None or mean <= most + 1e-9), name
            if name.endswith(("_at_0", "_at_100")):  # With no word or with all, the order is nothing.
                assert rivals == pytest.approx([true, true])
            elif metric.direction != "neither":
                lead = true - max(rivals) if metric.direction == "higher" else min(rivals) - true
                assert lead > 1e-3, (setting, name, true, rivals)
                checked.add(metric.name)
    assert checked == {metric.name for metric in family.metrics if metric.direction != "neither"}


def test_a_blank_map_does_not_get_the_methods_mean_on_funnybirds(funnybirds):
    cases, context = funnybirds
    key = ("true", "main")
    cases = [replace(case, by_target={key: case.by_target[key]}) for case in cases]
    cases[0].by_target[key] = {at: replace(one, scores=0 * one.scores) for at, one in cases[0].by_target[key].items()}
    blank, *others = (values for _, _, values in results(METRICS.get("funnybirds"), cases, context))
    for name in ("funnybirds/mx", "funnybirds/completeness"):
        assert np.isnan(blank[name]) and np.isfinite([values[name] for values in others]).all()
