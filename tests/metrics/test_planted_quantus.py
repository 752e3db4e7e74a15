"""Each Quantus metric is shown on a planted answer, or is refused."""

import gc
import inspect
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import quantus
import tiny
import torch
from torch import nn
from torchvision.transforms.functional import to_tensor

import attriflow
from attriflow import AttriflowError, Explanation
from attriflow.data.records import Record
from attriflow.methods.examples import ImageExample
from attriflow.metrics import quantus_metrics
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.quantus_catalogue import OFFERED, REFUSED, takes_baseline
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.models.running.image_classifier import ImageClassifier, Preprocessing

SIDE = 12
QUICK = {
    "nr_runs": 30,
    "subset_size": 24,
    "patch_size": 4,
    "nr_samples": 2,
    "nr_steps": 4,
    "percentages": [5, 10, 20],
    "features_in_step": 12,
}


def planted(channels=3):
    """Make a linear model and an image. One bright square speaks for class 0, one against, and the rest is idle."""
    rng = np.random.default_rng(0)
    pixels = np.tile(rng.uniform(0.2, 0.3, (SIDE, SIDE)), (channels, 1, 1))
    pixels[:, 4:8, 4:8] += 1
    weights = np.zeros((3, channels, SIDE, SIDE))
    weights[0, :, 4:8, 4:8] = rng.uniform(0.1, 0.2, (4, 4))
    weights[0, :, :4, 8:] = -rng.uniform(0.1, 0.2, (4, 4))
    weights[1:, :, 8:, :4] = rng.uniform(0.2, 0.3, (4, 4))
    layer = nn.Linear(pixels.size, 3, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor(weights / channels).flatten(1))
    clf = ImageClassifier(nn.Sequential(nn.Flatten(), layer).eval(), Preprocessing(to_tensor), "abc")
    return ImageExample(clf, torch.tensor(pixels).float(), 0)


def true(example):
    weights = example.clf.model[1].weight[example.target].reshape(example.pixels.shape)
    return (weights * example.pixels).sum(0).detach().double().numpy()


def reverse(example):
    return -true(example)


def random(example):
    """Draw other scores for each image, as the control does."""
    return np.random.default_rng(int(example.pixels.abs().sum() * 1e4)).normal(size=example.shape)


def reverse_sizes(example):
    return abs(true(example)).max() - abs(true(example))


def diffuse(example):
    return 1 + true(example)


def steady(example):
    return diffuse(example)


def noisy(example):
    return diffuse(example) + random(example)


def blind(example):
    """Give the true map of the planted model and class, whatever is asked."""
    return true(ImageExample(planted(len(example.pixels)).clf, example.pixels, 0))


RIVALS = {
    "truth": (true, reverse, random),
    "sizes": (true, reverse_sizes, random),
    "zeros": (true, reverse_sizes, random),
    "concentration": (true, diffuse, random),
    "steadiness": (steady, noisy),
    "dependence": (true, blind),
}


def values(metric, methods, example=None, **options):
    """Give each method's value, and the declaration that a study would record for them."""
    example, known = example or planted(), inspect.signature(getattr(quantus, metric)).parameters
    quick = {name: value for name, value in QUICK.items() if name in known and name not in OFFERED[metric].needs}
    explanations = {
        (str(n), "main"): Explanation("m", True, None, None, method(example), 0, 0.0)
        for n, method in enumerate(methods)
    }
    case = Case(Record("a", 0), 0, explanations, example=example)
    context = Context(example.clf, Evaluation(), 0, explainer=lambda key, other: methods[int(key[0])](other))
    rows = [row for _, _, row in quantus_metrics.evaluate([case], context, metric=metric, **quick | options)]
    (name,) = rows[0]
    return [row[name] for row in rows], quantus_metrics.describe(name)


def assert_the_first_wins(found, declared):
    least, most = declared.range
    assert all((least is None or least <= value) and (most is None or value <= most) for value in found)
    for rival in found[1:]:
        lead = found[0] - rival if declared.direction == "higher" else rival - found[0]
        assert lead > 0.01 * max(abs(found[0]), abs(rival)), found


def test_every_class_of_quantus_is_offered_or_refused():
    classes = {name for name, kind in inspect.getmembers(quantus, inspect.isclass) if issubclass(kind, quantus.Metric)}
    assert sorted(classes - {"Metric"}) == sorted([*OFFERED, *REFUSED])
    page = (Path(__file__).parents[2] / "docs/quantus.md").read_text()
    assert [name for name in classes - {"Metric"} if f"`{name}`" not in page] == []


@pytest.mark.parametrize(("metric", "channels"), [*((name, 3) for name in OFFERED), ("IROF", 1), ("ROAD", 1)])
def test_the_planted_answer_beats_its_rivals(metric, channels):
    assert_the_first_wins(*values(metric, RIVALS[OFFERED[metric].judges], planted(channels)))


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("RegionPerturbation", {"order": "lerf"}),
        ("RegionPerturbation", {"order": "LeRF", "regions_evaluation": 3}),
        ("RegionPerturbation", {"patch_size": 5}),
        ("PixelFlipping", {"return_auc_per_sample": True}),
        ("ROAD", {"return_aggregate": True, "noise": 0}),
        ("FaithfulnessCorrelation", {"normalise": False}),
        ("MPRT", {"return_last_correlation": True, "layer_order": "independent"}),
        ("EfficientMPRT", {"skip_layers": False}),
        *((name, {"perturb_baseline": to}) for name in OFFERED if takes_baseline(name) for to in ("minimum", "zero")),
    ],
)
def test_options_keep_the_direction_true(metric, options):
    assert_the_first_wins(*values(metric, RIVALS[OFFERED[metric].judges], planted(1), **options))


@pytest.mark.parametrize("metric", ["FaithfulnessCorrelation", "RegionPerturbation", "ROAD"])
def test_with_abs_a_metric_judges_sizes(metric):
    (exact, negated, *rivals), declared = values(metric, (true, reverse, reverse_sizes, random), abs=True)
    assert exact == negated
    assert_the_first_wins([exact, *rivals], declared)


@pytest.mark.parametrize("metric", OFFERED)
def test_takes_baseline_says_whether_the_baseline_has_an_effect(metric):
    has_effect = "perturb_baseline" in inspect.signature(getattr(quantus, metric)).parameters
    if has_effect:
        # Half of the bright square is 0 already, so that only another baseline changes it.
        example = planted(1)
        example.pixels[:, 4:6, 4:8] = 0
        found = [values(metric, [random], example, perturb_baseline=baseline)[0] for baseline in (0.0, 0.7)]
        has_effect = found[0] != found[1]
    assert takes_baseline(metric) == has_effect


def test_baselines_by_name():
    def value(**options):
        return values("FaithfulnessCorrelation", [random], **options)[0]

    assert value() == value(perturb_baseline="minimum") == value(perturb_baseline="black")
    assert value(perturb_baseline="zero") == value(perturb_baseline=0.0) != value()
    nested = {"perturb_func_kwargs": {"perturb_baseline": "zero"}}
    assert value(**nested) != value(**nested, perturb_baseline="minimum") == value()


@pytest.mark.parametrize("metric", list(filter(takes_baseline, OFFERED)))
def test_a_study_records_and_uses_the_baseline_that_quantus_has_by_default(metric):
    theirs = inspect.signature(getattr(quantus, metric)).parameters["perturb_baseline"].default
    options = METRICS.get("quantus").resolve_options({"metric": metric}, "")
    assert options.pop("metric") == metric and options.pop("draws") == 1
    assert options == {"perturb_baseline": theirs.replace("black", "minimum")}
    assert quantus_metrics.build_metric(metric, options).perturb_func.keywords["perturb_baseline"] == theirs


@pytest.mark.parametrize("metric", [name for name, offer in OFFERED.items() if offer.judges == "dependence"])
def test_a_map_that_ignores_the_model_and_the_class_fails_each_check(metric):
    (reading, ignoring), declared = values(metric, (true, blind))
    assert (declared.outcome(reading, reading), declared.outcome(ignoring, ignoring)) == ("passes", "fails")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"metric": name}, f"{name} cannot be used.* (Use|Read) ") for name in REFUSED),
        ({"metric": "Sparsness"}, "Did you mean 'Sparseness'"),
        ({"metric": "RegionPerturbation", "order": "random"}, "Only morf"),
        ({"metric": "Sparseness", "abs": False}, "only with true"),
        ({"metric": "MonotonicityCorrelation", "abs": False}, "only with true"),
        ({"metric": "NonSensitivity", "features_in_step": 4}, "only with 1"),
        ({"metric": "PixelFlipping", "abs": "false"}, "true or false"),
        ({"metric": "MaxSensitivity", "nr_samples": 0}, "at least 1"),
        ({"metric": "MaxSensitivity", "lower_bound": "1e-3"}, "Write a number"),
        ({"metric": "MPRT", "layer_order": "up"}, "refuses its options"),
        ({"metric": "ROAD", "percentages": [0.1, 0.5]}, "from 1 to 99"),
        ({"metric": "ROAD", "perturb_baseline": 0}, "no argument"),
        ({"perturb_baseline": "blurry"}, "zero, minimum"),
        ({"perturb_baseline": float("nan")}, "zero, minimum"),
        ({"perturb_baseline": 0, "nr_runs": 2}, "at least 3"),
        ({"similarity_func": "cosine"}, "Python function"),
    ],
)
def test_what_cannot_work_is_refused_on_loading(options, message):
    family = METRICS.get("quantus")
    with pytest.raises(AttriflowError, match=message):
        family.check_options(family.resolve_options(options, "study.yaml"))


def test_the_refused_metrics_fail_on_the_planted_answer():
    """If this fails, Quantus may have mended one, and we can offer it."""
    example = planted(1)

    def plain(metric, scores, **options):
        scorer = getattr(quantus, metric)(disable_warnings=True, **options)
        return quantus_metrics.score(scorer, quantus_metrics.Logits(example.clf, True), example.pixels, 0, scores, 0)

    for metric in ("Sufficiency", "BatchSufficiency", "Consistency", "Monotonicity", "Completeness"):
        assert plain(metric, true(example)) == plain(metric, reverse(example)), metric
    example.pixels = 3 * example.pixels
    faint, exact = (plain("Infidelity", one, perturb_baseline=0.0) for one in (random(example) / 1e3, true(example)))
    assert faint < exact


def test_mprt_leaves_out_the_map_compared_with_itself():
    (last,), _ = values("MPRT", [true], return_last_correlation=True)
    assert values("MPRT", [true])[0] == values("MPRT", [true], return_average_correlation=True)[0] == [last]


def test_road_fills_in_its_share_of_whole_pixels():
    example, seen = planted(), []
    example.clf.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    values("ROAD", [true], example, percentages=[25])
    changed = (seen[0] != example.pixels).any(0).numpy()
    assert changed.sum() == SIDE**2 / 4 and changed[4:8, 4:8].all()


def test_a_blank_map_for_a_changed_image_is_undefined():
    example = planted()
    found, _ = values("MaxSensitivity", [lambda other: true(other) * (other is example), true], example)
    assert found[0] is None and found[1] > 0


def test_a_map_is_left_as_it_was():
    scores = true(planted())
    values("MPRT", [lambda _: scores], abs=False, normalise_func=quantus.normalise_by_average_second_moment_estimate)
    assert (scores == true(planted())).all()


def test_redrawn_models_keep_the_classifiers_settings_and_are_let_go():
    example, copies = planted(), []
    example.clf.gradcam_layer = "prescribed"

    def method(other):
        assert other.clf.gradcam_layer == "prescribed"
        copies.extend([weakref.ref(other.clf.model)] if other.clf.model is not example.clf.model else [])
        return true(other)

    values("EfficientMPRT", [method], example)
    gc.collect()
    assert copies and not any(copy() for copy in copies)


def test_hidden_layers_of_a_transformer_can_be_watched(tmp_path):
    clf = attriflow.load_image_classifier(str(tiny.image_folder(tmp_path, "vit")), device="cpu")
    example = ImageExample(clf, clf.pixels(tiny.picture(0), "picture"), 0)
    with clf.ready():
        (value,), _ = values(
            "RelativeRepresentationStability", [random], example, return_nan_when_prediction_changes=False
        )
    assert value > 0


def test_planning_can_read_the_catalogue_without_torch():
    code = "import sys, attriflow.metrics.quantus_catalogue; sys.exit(bool({'torch', 'quantus'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
