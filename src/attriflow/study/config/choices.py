"""The settings under which a metric family judges a data set, and the "alternatives" that test their influence.

A choice is a key of the config's `evaluation`, such as `rank_by`, or an option of the metric family. An alternative
repeats the evaluation with one choice changed, to show whether a conclusion depends on that choice.
"""

from collections.abc import Iterable

from attriflow.metrics.alternatives import Alternative, baseline_name
from attriflow.metrics.quantus_catalogue import takes_baseline
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.study.config.study import MetricChoice, Study


def evaluation_of(study: Study, dataset: str, names: Iterable[str]) -> Options:
    """The values of the config's `evaluation` under the keys `names`. A data set's own `k` replaces the study's `k`."""
    k = study.datasets[dataset].k
    evaluation = study.evaluation.model_dump() | ({"k": k} if k else {})
    return {name: evaluation[name] for name in names}


def combined_choices(family: str, evaluation: Options, options: Options) -> Options:
    """Merge a metric family's `evaluation` settings and its options into one mapping.

    Quantus's `perturb_baseline` gets the name that an `Alternative` uses for that baseline, so the two can be compared.
    """
    if family == "quantus" and takes_baseline(options["metric"]):
        # Only a stored job from when zero was the default names no baseline.
        return evaluation | options | {"perturb_baseline": baseline_name(options.get("perturb_baseline", "zero"))}
    return evaluation | options


def _configured_choices(study: Study, dataset: str, choice: MetricChoice) -> Options:
    family = METRICS.get(choice.metric)
    options = family.resolve_options(choice.options, choice.label)
    return combined_choices(family.name, evaluation_of(study, dataset, family.settings), options)


def alternatives_of(study: Study, dataset: str, choice: MetricChoice) -> list[Alternative]:
    """The alternative settings, such as another `rank_by`, under which this metric family judges the data set again.

    An alternative whose value is the configured one is left out.
    """
    configured = _configured_choices(study, dataset, choice)
    return [
        alternative
        for alternative in _applicable_alternatives(study, dataset, choice)
        if alternative.value != configured[alternative.setting]
    ]


def skipped_alternatives(study: Study, dataset: str) -> list[str]:
    """For each of the config's `evaluation.alternatives` that does not apply to the data set, a sentence on why."""
    inputs = study.datasets[dataset].inputs
    applicable = []
    for choice in study.metrics_for(dataset):
        applicable += _applicable_alternatives(study, dataset, choice)
    sentences = []
    for alternative in study.evaluation.alternatives.for_inputs(inputs):
        if alternative in applicable:
            continue
        if alternative.fits(inputs):
            reason = "no metric of this data set has that choice"
        else:
            reason = f"it is not for {inputs} data"
        sentences.append(f"The alternative '{alternative.name}' does not apply, since {reason}.")
    return sentences


def _applicable_alternatives(study: Study, dataset: str, choice: MetricChoice) -> list[Alternative]:
    """Those of the config's `evaluation.alternatives` that concern a setting which this metric family has.

    They include an alternative whose value is the configured one.
    """
    family = METRICS.get(choice.metric)
    inputs = study.datasets[dataset].inputs
    if family.plugin or not family.takes_alternatives:
        return []
    configured = _configured_choices(study, dataset, choice)
    fitting = [
        alternative
        for alternative in study.evaluation.alternatives.for_inputs(inputs)
        if alternative.fits(inputs) and alternative.setting in configured
    ]
    # Quantus sets pixels to a number, and has no blur.
    return [alternative for alternative in fitting if (family.name, alternative.value) != ("quantus", "blur")]
