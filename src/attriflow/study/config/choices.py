"""The choices under which a metric family judges a data set: those of the config, and the alternatives that apply.

A choice is a key of `evaluation` or an option of the metric family, such as `rank_by`. An alternative changes one.
"""

from collections.abc import Iterable

from attriflow.metrics.alternatives import Alternative, baseline_name
from attriflow.metrics.quantus_catalogue import takes_baseline
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.study.config.study import MetricChoice, Study


def evaluation_of(study: Study, dataset: str, names: Iterable[str]) -> Options:
    """The keys `names` of the study's `evaluation`, with the data set's `k` in place of the study's if it has one."""
    k = study.datasets[dataset].k
    evaluation = study.evaluation.model_dump() | ({"k": k} if k else {})
    return {name: evaluation[name] for name in names}


def combined_choices(family: str, evaluation: Options, options: Options) -> Options:
    """A metric family's evaluation settings and options in one mapping, with values spelt as alternatives spell
    them."""
    if family == "quantus" and takes_baseline(options["metric"]):
        # Only a stored job from when zero was the default names no baseline.
        return evaluation | options | {"perturb_baseline": baseline_name(options.get("perturb_baseline", "zero"))}
    return evaluation | options


def _configured_choices(study: Study, dataset: str, choice: MetricChoice) -> Options:
    family = METRICS.get(choice.metric)
    options = family.resolve_options(choice.options, choice.label)
    return combined_choices(family.name, evaluation_of(study, dataset, family.settings), options)


def alternatives_of(study: Study, dataset: str, choice: MetricChoice) -> list[Alternative]:
    """The alternatives under which this metric family judges the data set again: those that change one of its
    choices."""
    configured = _configured_choices(study, dataset, choice)
    return [
        alternative
        for alternative in _applicable_alternatives(study, dataset, choice)
        if alternative.value != configured[alternative.setting]
    ]


def skipped_alternatives(study: Study, dataset: str) -> list[str]:
    """A sentence for each alternative that no metric family of the data set can take, which says why."""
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
    """The study's alternatives that set a choice which this metric family has, if only to the value that it has
    already."""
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
