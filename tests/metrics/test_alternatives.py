"""An alternative gives what an evaluation with that setting gives, and asks the model nothing twice."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from scipy.special import softmax
from torchvision.transforms.functional import gaussian_blur

import attriflow
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.methods.examples import ImageExample, TextExample
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.judging import judge
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.stages.collecting.references import loses_evidence
from attriflow.study.config.choices import alternatives_of
from attriflow.study.config.study import Study

TEXT = "quite poor camera and broken screen"
REFERENCES = {"r": {"a": Rationale(ranked=["broken", "and", "poor"]), "b": Rationale(ranked=["poor"])}}
OPTIONS = {
    "quantus": {"nr_runs": 5, "subset_size": 20},
    "normalised": {"exact_words": 1, "beam": 1},
    "curves": {"step": 2},
}


def cases_of(clf, given, example):
    """One that the model gets right, and one that it gets wrong."""
    rng, (blank,) = np.random.default_rng(0), attriflow.explain(clf, [given], method="random", target=1)
    explained = {(name, "main"): replace(blank, signed=True, scores=rng.normal(size=example.shape)) for name in "xy"}
    return [Case(Record(name, label, TEXT), 1, explained, example=example) for name, label in (("a", 1), ("b", 0))]


def judged(source, name, cases, options, **evaluation):
    """The family's alternatives, and for the main choice and each of them the values by example, method and metric."""
    metrics = [{"metric": name, "options": options}]
    config = {"datasets": {"d": {"source": source}}, "models": {"m": {"id": "m"}}, "metrics": metrics}
    study, family = Study.model_validate(config | {"evaluation": evaluation}), METRICS.get(name)
    alternatives = alternatives_of(study, "d", study.metrics[0])
    context, fresh = (
        Context(cases[0].example.clf, study.evaluation, 0, REFERENCES),
        [replace(c, answers={}) for c in cases],
    )
    values = [{} for _ in range(1 + len(alternatives))]
    for number, case, key, own in judge(
        family, name, family.resolve_options(options, ""), alternatives, fresh, context
    ):
        values[number] |= {(case.record.id, key, metric): value for metric, value in own.items()}
    return alternatives, values


@pytest.fixture(scope="module")
def photo(models):
    clf = attriflow.load_image_classifier(tiny.image_folder(models, "resnet"), device="cpu")
    return cases_of(clf, tiny.picture(0), ImageExample(clf, clf.pixels(tiny.picture(0), ""), 1))


@pytest.mark.parametrize(
    ("source", "name", "count"),
    [
        *(("vader_amazon", *own) for own in (("agreement", 3), ("faithfulness", 5), ("curves", 3), ("srg", 3))),
        *(("vader_amazon", *own) for own in (("normalised", 3), ("removal_error", 1), ("top_k_drop", 3))),
        *(("skimage", *own) for own in (("patch_deletion", 3), ("srg", 3), ("quantus", 1))),
    ],
)
def test_each_standard_alternative_equals_an_evaluation_of_its_own(load, photo, source, name, count):
    clf, options = load(), OPTIONS.get(name, {})
    cases = photo if source == "skimage" else cases_of(clf, TEXT, TextExample(clf, TEXT, 1))
    alternatives, (main, *others) = judged(source, name, cases, options, alternatives="standard")
    assert len(alternatives) == count and main == judged(source, name, cases, options)[1][0]
    for alternative, values in zip(alternatives, others, strict=True):
        change = {alternative.setting: alternative.value}
        is_setting = alternative.setting in Evaluation.model_fields
        alone = judged(source, name, cases, options | ({} if is_setting else change), **change if is_setting else {})[
            1
        ][0]
        assert values == pytest.approx(alone, abs=1e-4) and values != main


@pytest.mark.parametrize("name", ["faithfulness", "srg", "normalised", "removal_error"])
def test_no_perturbed_text_is_asked_twice(load, monkeypatch, name):
    clf, asked = load(), Counter()
    cases, run = cases_of(clf, TEXT, TextExample(clf, TEXT, 1))[:1], clf.run
    monkeypatch.setattr(clf, "run", lambda batch, size: asked.update(one.text for one in batch) or run(batch, size))
    judged("vader_amazon", name, cases, OPTIONS.get(name, {}), alternatives="standard")
    assert len(asked) > 10 and max(asked.values()) == 1


@pytest.mark.parametrize("baseline", ["minimum", "blur"])
def test_a_removed_patch_becomes_the_baseline(photo, baseline):
    example, scores = photo[0].example, np.zeros(photo[0].example.shape)
    scores[8:16, 8:16] = 1
    case = replace(photo[0], explanations={("x", "main"): replace(photo[0].explanations["x", "main"], scores=scores)})
    options = {"patch": 8, "fractions": [0.01], "perturb_baseline": baseline}
    (ours,) = judged("skimage", "patch_deletion", [case], options)[1][0].values()
    pixels, changed = example.pixels, example.pixels.clone()
    stand_in = (
        gaussian_blur(pixels, 15, pixels.shape[1] / 20) if baseline == "blur" else torch.full_like(pixels, pixels.min())
    )
    changed[:, 8:16, 8:16] = stand_in[:, 8:16, 8:16]
    before, after = softmax(example.clf.query([pixels, changed]), axis=1)[:, 1]
    assert ours == pytest.approx(before - after, rel=0.01) and abs(ours) > 1e-6


@pytest.mark.parametrize(
    ("rationale", "is_lost"),
    [
        (Rationale(marked=[(0, 3)]), False),
        (Rationale(marked=[(0, 3), (906, 912)]), True),
        (Rationale(graded=[(906, 912, 0.0)]), False),
        (Rationale(graded=[(906, 912, 0.5)]), True),
        (Rationale(ranked=["awful"]), False),
        (Rationale(ranked=["awful", "broken"]), True),
    ],
)
def test_evidence_beyond_a_cut_is_noticed(load, rationale, is_lost):
    text = "awful " + "the phone " * 90 + "broken awful"
    (outline,) = attriflow.explain(load(), [text], method="random")
    assert loses_evidence(rationale, outline, Record("a", 0, text)) == is_lost
