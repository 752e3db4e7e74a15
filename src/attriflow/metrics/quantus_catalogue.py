"""Which of Quantus's metrics we offer, what each one means, and why the others are refused.

Nothing here imports torch or Quantus. tests/metrics/test_planted_quantus.py checks whether higher or lower is better
for each metric, on a model whose true explanation is known.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from attriflow.declarations.metric import Direction, Metric, Role
from attriflow.errors import AttriflowError, suggest

Judges = Literal["truth", "sizes", "zeros", "concentration", "steadiness", "dependence"]
"""What a Quantus metric judges about a map. `_CAVEATS` spells out each choice."""
_ROLES: dict[Judges, Role] = {
    "truth": "headline",
    "sizes": "headline",
    # Where most values have no effect alone, any map that is nearly empty does well.
    "zeros": "property",
    "concentration": "property",
    "steadiness": "property",
    # Noise depends on everything, so a better value is no better map.
    "dependence": "check",
}
_CAVEATS: dict[Judges, str] = {
    "truth": "",
    "sizes": " It judges the scores' sizes, and not their signs.",
    "zeros": " It judges where a map is zero, and not whether its scores are true.",
    "concentration": " It judges how concentrated a map is, and not whether it is true.",
    "steadiness": " It judges how steady a method is, and not whether its maps are true.",
    "dependence": " It judges whether a map depends on what it explains, and not whether it is true.",
}
_SHARE, _SIGNED, _POSITIVE, _ANY = (0, 1), (-1, 1), (0, None), (None, None)


@dataclass(frozen=True)
class QuantusMetric:
    """The description of one Quantus metric that we offer. We call it with one image, and one score for each pixel."""

    label: str
    judges: Judges
    direction: Direction
    """Whether a higher or a lower value, as we compute it, is better. Quantus's `score_direction` is not always
    right."""
    range: tuple[float | None, float | None]
    meaning: str
    """What the metric measures, as a phrase for the report."""
    baseline: str | None = None
    """Quantus's default for `perturb_baseline`, under our name for it. None if that option has no effect on the
    metric."""
    needs: Mapping[str, object] = field(default_factory=dict)
    """The options that must keep these values, because any other value gives a meaningless number."""
    bound: float = 0.0
    """For a metric that a method passes or fails, such as a randomisation test, the threshold. A method passes if its
    whole confidence interval lies on the better side."""


_BY_SIZE = {"abs": True}
_SIMILARITY_BOUND = 0.5
"""The similarity below which a randomisation check is passed. It lies halfway between a map that ignores the model or
the class, with a similarity of 1, and an unrelated map, with 0."""
# fmt: off
_MPRT = QuantusMetric("MPRT", "dependence", "lower", _SIGNED, "the map's mean rank correlation as layers are redrawn",
    bound=_SIMILARITY_BOUND)
OFFERED = {
    "FaithfulnessCorrelation": QuantusMetric("correlation", "truth", "higher", _SIGNED,
        "how summed scores correlate with the logit's fall on random changes", baseline="minimum"),
    "FaithfulnessEstimate": QuantusMetric("Faithfulness Estimate", "truth", "higher", _SIGNED,
        "how scores correlate with the logit's fall when their values alone are replaced", baseline="minimum"),
    "PixelFlipping": QuantusMetric("Pixel-Flipping", "truth", "lower", _POSITIVE,
        "the probability that is left as values are replaced, best first", baseline="minimum"),
    "RegionPerturbation": QuantusMetric("Region-Perturbation", "truth", "higher", _SIGNED,
        "the mean fall in probability as patches are replaced, best first", baseline="minimum"),
    "Selectivity": QuantusMetric("Selectivity", "truth", "lower", _SHARE,
        "the mean probability that is left as patches are replaced, best first", baseline="minimum"),
    "IROF": QuantusMetric("IROF", "truth", "higher", _ANY,
        "the area over the curve of relative probability as superpixels are replaced, best first", baseline="mean"),
    "ROAD": QuantusMetric("ROAD", "truth", "lower", _SHARE,
        "how often the prediction survives when the best pixels are filled in from their neighbours"),
    "MonotonicityCorrelation": QuantusMetric("Monotonicity Correlation", "sizes", "higher", _SIGNED,
        "the rank correlation of the scores with the squared change in probability", baseline="uniform",
        needs=_BY_SIZE),
    "NonSensitivity": QuantusMetric("Non-Sensitivity", "zeros", "lower", _POSITIVE,
        "how many values have a score but no effect, or an effect but no score", baseline="minimum",
        needs=_BY_SIZE | {"features_in_step": 1}),
    "Sparseness": QuantusMetric("Sparseness", "concentration", "higher", _SHARE, "the map's Gini index",
        needs=_BY_SIZE),
    "Complexity": QuantusMetric("Complexity", "concentration", "lower", _POSITIVE, "the map's entropy", needs=_BY_SIZE),
    "EffectiveComplexity": QuantusMetric("Effective Complexity", "concentration", "lower", _POSITIVE,
        "how many pixels have a score", needs=_BY_SIZE),
    "MaxSensitivity": QuantusMetric("Max-Sensitivity", "steadiness", "lower", _POSITIVE,
        "the map's largest relative change under noise"),
    "AvgSensitivity": QuantusMetric("Avg-Sensitivity", "steadiness", "lower", _POSITIVE,
        "the map's mean relative change under noise"),
    "LocalLipschitzEstimate": QuantusMetric("Local Lipschitz Estimate", "steadiness", "lower", _POSITIVE,
        "the map's largest change over the image's, under noise"),
    # It accepts `perturb_baseline`, but always fills with the image's minimum.
    "Continuity": QuantusMetric("Continuity", "steadiness", "lower", _POSITIVE,
        "the map's largest change over the image's, as the image is shifted"),
    "RelativeInputStability": QuantusMetric("Relative Input Stability", "steadiness", "lower", _POSITIVE,
        "the map's largest relative change over the image's, under noise"),
    "RelativeOutputStability": QuantusMetric("Relative Output Stability", "steadiness", "lower", _POSITIVE,
        "the map's largest relative change over the logits' change, under noise"),
    "RelativeRepresentationStability": QuantusMetric("Relative Representation Stability", "steadiness", "lower",
        _POSITIVE, "the map's largest relative change over the hidden layers', under noise"),
    "MPRT": _MPRT,
    "ModelParameterRandomisation": _MPRT,
    "SmoothMPRT": QuantusMetric("Smooth MPRT", "dependence", "lower", _SIGNED,
        "the mean rank correlation of maps averaged over noise, as layers are redrawn", bound=_SIMILARITY_BOUND),
    "EfficientMPRT": QuantusMetric("Efficient MPRT", "dependence", "higher", (-1, None),
        "the relative rise in the entropy of the map's histogram once all layers are redrawn"),
    "RandomLogit": QuantusMetric("Random Logit", "dependence", "lower", _SIGNED,
        "the map's structural similarity to the map for another class", bound=_SIMILARITY_BOUND),
}
"""The Quantus metrics that a study can use, by the name of their class."""
_WORST_FIRST = "region_perturbation_lerf"
_ONE_IMAGE = "It compares images with each other, and gets one at a time"
REFUSED = {
    **dict.fromkeys(("Sufficiency", "BatchSufficiency"),
        f"{_ONE_IMAGE}, so every map would score 0. Use the metric 'patch_deletion' or 'srg'."),
    "Consistency": f"{_ONE_IMAGE}, so every map would score 0. Use MaxSensitivity.",
    "SensitivityN": f"{_ONE_IMAGE}, so its correlation is undefined. Use FaithfulnessCorrelation.",
    "Monotonicity": "It never puts the image's values back, so it does not read the map. Use PixelFlipping.",
    "Infidelity": "It takes a map for a gradient and multiplies it by the image, but our maps are contributions, "
        "so a faint random map beats the true one. Use FaithfulnessCorrelation.",
    "Completeness": "It asks that two floats be exactly equal, so even an exact map scores 0. "
        "Read 'completeness_error', which every study reports for complete methods.",
    "InputInvariance": "It works only on a bare stack of layers that starts with a convolution. Use MaxSensitivity.",
    **dict.fromkeys(("AttributionLocalisation", "AUC", "PointingGame", "RelevanceMassAccuracy",
                     "RelevanceRankAccuracy", "TopKIntersection"),
        "It needs segmentation masks, which a study does not have. Use the data set and metric 'funnybirds'."),
    "Focus": "It needs mosaics of four labelled images. Use the data set and metric 'funnybirds'.",
}
"""The Quantus metrics that a study cannot use, each with the reason and what to use instead."""
# fmt: on


def offered_metric(metric: str) -> QuantusMetric:
    """Look up a Quantus metric by the name of its class. Raises an error if it is refused or unknown."""
    if metric in REFUSED:
        raise AttriflowError(f"Quantus's {metric} cannot be used. {REFUSED[metric]}")
    if metric not in OFFERED:
        raise AttriflowError(f"Quantus has no metric '{metric}'. {suggest(metric, OFFERED)}")
    return OFFERED[metric]


def takes_baseline(metric_class_name: str) -> bool:
    """Whether the option `perturb_baseline` has an effect on this Quantus metric. False if we do not offer it."""
    return metric_class_name in OFFERED and OFFERED[metric_class_name].baseline is not None


def result_name(metric: str, arguments: Mapping[str, object]) -> str:
    """A Quantus metric's name in the results: its class's name in snake case.

    An option that reverses the metric's direction gives it another name.
    """
    if metric == "RegionPerturbation" and str(arguments.get("order")).lower() == "lerf":
        return _WORST_FIRST
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", metric).lower()


def declared_metrics() -> list[Metric]:
    """Our `Metric` description (name, range, better direction and so on) of each Quantus metric that we offer."""
    return [describe(result_name(name, {})) for name in OFFERED]


def describe(metric: str) -> Metric:
    """Our `Metric` description of the Quantus metric that has this name in the results, such as `pixel_flipping`."""
    offers = {result_name(name, {}): offer for name, offer in OFFERED.items()}
    offers[_WORST_FIRST] = replace(
        OFFERED["RegionPerturbation"],
        label="Region-Perturbation, worst first",
        direction="lower",
        meaning="the mean fall in probability as patches are replaced, worst first",
    )
    offer = offers[metric]
    description = f"Quantus: {offer.meaning}.{_CAVEATS[offer.judges]}"
    return Metric(
        name=metric,
        label=offer.label,
        direction=offer.direction,
        range=offer.range,
        description=description,
        role=_ROLES[offer.judges],
        bound=offer.bound,
    )
