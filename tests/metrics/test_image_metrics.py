import numpy as np
import pytest
import tiny
import torch
from scipy.special import softmax
from torchvision.transforms.functional import to_tensor

from attriflow import Explanation
from attriflow.data.config import Dataset
from attriflow.data.records import Record
from attriflow.data.sources import funnybirds as source
from attriflow.data.sources.funnybirds import PARTS
from attriflow.methods.examples import ImageExample
from attriflow.metrics import funnybirds, patch_deletion, quantus_metrics
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.registry import Evaluation
from attriflow.models.running.image_classifier import ImageClassifier, Preprocessing
from attriflow.seeding import seeded_globals


def linear(weights):
    layer = torch.nn.Linear(weights[0].numel(), len(weights), bias=False).requires_grad_(False)
    layer.weight.copy_(weights.flatten(1))
    return ImageClassifier(
        torch.nn.Sequential(torch.nn.Flatten(), layer).eval(), Preprocessing(to_tensor), "abcdef"[: len(weights)]
    )


def explanation(scores, target=0):
    return Explanation("m", True, None, None, np.asarray(scores, float), target, 0.0)


@pytest.fixture
def grey():
    """With one channel, a per-pixel map of a linear model is exact for Quantus's perturbations."""
    generator = torch.Generator().manual_seed(0)
    weights, pixels = torch.randn(2, 1, 32, 32, generator=generator) / 20, torch.randn(1, 32, 32, generator=generator)
    clf, exact = linear(weights), (weights[0] * pixels)[0].numpy()
    maps = {
        "exact": exact,
        "noise": exact[::-1].copy(),
        "zero": 0 * exact,
        "constant": 0 * exact + 1,
        "negative": -abs(exact),
    }
    case = Case(
        Record("a", 0),
        0,
        {(name, "main"): explanation(m) for name, m in maps.items()},
        example=ImageExample(clf, pixels, 0),
    )
    return case, Context(clf, Evaluation(), 0, explainer=lambda key, example: example.pixels[0].numpy()), maps


def by_method(results):
    return {key[0]: next(iter(values.values())) for _, key, values in results}


def test_quantus_scores_equal_plain_calls_and_share_their_forward_passes(grey):
    import quantus

    (case, context, maps), calls = grey, []
    context.clf.model.register_forward_hook(lambda *_: calls.append(1))
    options = {"metric": "FaithfulnessCorrelation", "nr_runs": 20, "perturb_baseline": "zero"}
    found = by_method(quantus_metrics.evaluate([case], context, **options))
    assert found["exact"] == pytest.approx(1, abs=1e-4) and len(calls) <= 22
    assert found["zero"] is found["constant"] is found["negative"] is None
    plain = quantus.FaithfulnessCorrelation(nr_runs=20, perturb_baseline=0.0, disable_warnings=True)
    with seeded_globals(int(context.rng("quantus", case).integers(2**32))):
        (expected,) = plain(
            context.clf.model, case.example.pixels[None].numpy(), np.array([0]), maps["noise"][None, None]
        )
    assert found["noise"] == pytest.approx(expected, abs=1e-5) and abs(expected) < 0.6


@pytest.mark.parametrize(
    ("name", "options", "direction"), [("Sparseness", {}, "higher"), ("MaxSensitivity", {"nr_samples": 2}, "lower")]
)
def test_other_quantus_metrics_can_be_named(grey, name, options, direction):
    _, _, values = next(quantus_metrics.evaluate([grey[0]], grey[1], metric=name, **options))
    ((metric, value),) = values.items()
    assert value > 0 and quantus_metrics.describe(metric).direction == direction


@pytest.mark.parametrize("baseline", ["black", "uniform"])
def test_faithfulness_correlation_draws_its_subsets_once_a_picture_and_equals_quantus(baseline, monkeypatch):
    import quantus

    rng, draws, choice = np.random.default_rng(0), [], np.random.choice
    clf = linear(torch.from_numpy(rng.normal(size=(2, 3, 16, 16))).float())
    cases = []
    for name in "ab":
        maps = {(method, "main"): explanation(rng.normal(size=(16, 16))) for method in "xyz"}
        pixels = torch.from_numpy(rng.normal(size=(3, 16, 16))).float()
        cases.append(Case(Record(name, 0), 0, maps, example=ImageExample(clf, pixels, 0)))
    context, options = Context(clf, Evaluation(), 0), {"nr_runs": 8, "perturb_baseline": baseline}
    monkeypatch.setattr(np.random, "choice", lambda *args, **kwargs: draws.append(1) or choice(*args, **kwargs))
    monkeypatch.setattr("attriflow.metrics.quantus_repairs._VALUES_PER_BATCH", 3 * pixels.numel())
    batch_sizes = []
    with clf.model.register_forward_hook(lambda _, inputs, output: batch_sizes.append(len(output))):
        results = list(quantus_metrics.evaluate(cases, context, metric="FaithfulnessCorrelation", **options))
    assert len(draws) == 2 * 8 and len(results) == 6 and batch_sizes == [1, 3, 3, 2] * 2
    for case, key, values in results:
        plain = quantus.FaithfulnessCorrelation(**options, disable_warnings=True)
        pixels, scores = case.example.pixels[None].numpy(), case.explanations[key].scores[None, None]
        with seeded_globals(int(context.rng("quantus", case).integers(2**32))):
            assert list(values.values()) == pytest.approx(plain(clf.model, pixels, np.array([0]), scores), abs=1e-6)


def test_patch_deletion_removes_the_best_patch(grey):
    case, context, maps = grey
    found = by_method(patch_deletion.evaluate([case], context, patch=16, fractions=[0.25]))
    row, column = np.unravel_index(maps["exact"].reshape(2, 16, 2, 16).sum((1, 3)).argmax(), (2, 2))
    deleted = case.example.pixels.clone()
    deleted[:, 16 * row : 16 * row + 16, 16 * column : 16 * column + 16] = 0
    before, after = softmax(context.clf.query([case.example.pixels, deleted]), axis=1)[:, 0]
    assert found["exact"] == pytest.approx(before - after, abs=1e-6) and found["zero"] is None


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    """A model that counts matching parts, each with its own weight, and the exact map and a wrong one for it."""
    root, weights = tiny.funnybirds_tree(tmp_path_factory.mktemp("birds")), torch.zeros(6, 3, 64, 64)
    for label, variants in enumerate(tiny.BIRD_CLASSES):
        for part, variant in enumerate(variants):
            weights[label, int(variant)][tiny.bird_region(part)] = (1 + part / 10) / 64
    clf, cases = linear(weights), []
    # With every part removed all logits tie and class 0 wins, so no deletion can change that class's prediction.
    for record in source.read(root, Dataset(source="funnybirds")).records[1:]:
        pixels = clf.pixels(record.image(), "")
        exact = {target: (weights[target] * pixels).sum(0).numpy() for target in range(6)}
        background = np.zeros((64, 64))
        background[tiny.bird_region(5)] = 10
        by_target = {
            ("oracle", "main"): {t: explanation(m, t) for t, m in exact.items()},
            ("wrong", "main"): {t: explanation(background - m, t) for t, m in exact.items()},
        }
        # The first picture's map is blank.
        by_target["lapsing", "main"] = {t: explanation(m * bool(cases), t) for t, m in exact.items()}
        cases.append(Case(record, record.label, {}, by_target, ImageExample(clf, pixels)))

    def scores(quirks):
        context, values = Context(clf, Evaluation(), 0, source=root), {}
        for _, key, found in funnybirds.evaluate(cases, context, official_quirks=quirks):
            for name, value in found.items():
                values.setdefault(key[0], {}).setdefault(name.split("/")[1], []).append(value)
        means = {m: {name: np.nanmean(v) for name, v in own.items()} for m, own in values.items()}
        return means, context.notes, values

    return root, scores


def test_the_oracle_tops_every_funnybirds_protocol_and_a_wrong_map_does_not(birds):
    found, notes, _ = birds[1](quirks=False)
    assert found["oracle"] == pytest.approx(dict.fromkeys(found["oracle"], 1)) and len(found["oracle"]) == 8
    assert max(found["wrong"].values()) <= 0.5 and notes["background_independence"] == 1
    assert birds[1](quirks=True)[0]["oracle"]["csdc"] == pytest.approx(4 / 5)


def test_the_official_code_scores_a_blank_map_and_skips_it_only_in_single_deletion(birds):
    means, _, values = birds[1](quirks=True)
    blank = {name: rows[0] for name, rows in values["lapsing"].items()}
    assert [name for name, value in blank.items() if np.isnan(value)] in (
        ["single_deletion"],
        ["single_deletion", "target_sensitivity"],  # That depends on the model, and not on the map.
    )
    # No part is important, so none is kept, deleted or distracting.
    assert [blank[name] for name in ("csdc", "preservation", "deletion", "distractibility")] == [0, 0, 0, 1]
    # Of the five pictures, one is blank, and the last class scores 0 on CSDC.
    completeness = ((3 / 5 + 4 / 5 + 4 / 5) / 3 + 1) / 2
    assert means["lapsing"]["mx"] == pytest.approx((completeness + 1 + means["lapsing"]["target_sensitivity"]) / 3)
    assert np.isnan(birds[1](quirks=False)[2]["lapsing"]["mx"][0])


def test_sufficient_sets_and_rivals(birds):
    classes = source.read_classes(birds[0])
    assert classes.sufficient_sets(5)[0] == {"beak"} and classes.sufficient_sets(1)[0] == {"beak", "foot"}
    (a, b), disjoint = classes.rivals(0)
    assert disjoint and (a, b) == (1, 2) and classes.shared(0, a) == set(PARTS[:2])


def test_combined_scores_keep_the_mean_when_images_are_skipped():
    assert funnybirds.influence(np.array([1, np.nan, 0, 1])).mean() == pytest.approx(2 / 3)
