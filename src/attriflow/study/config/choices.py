"""The choices under which a family of metrics judges a data set: the study's own, and the alternatives that apply."""

from collections.abc import Iterable

from attriflow.metrics.alternatives import Alternative, baseline_name
from attriflow.metrics.quantus_catalogue import takes_baseline
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.study.config.study import MetricChoice, Study


def evaluation_of(study: Study, dataset: str, names: Iterable[str]) -> Options:
    """These keys of the study's `evaluation`, with the data set's own k."""
    k = study.datasets[dataset].k
    evaluation = study.evaluation.model_dump() | ({"k": k} if k else {})
    return {name: evaluation[name] for name in names}


def as_choices(family: str, evaluation: Options, options: Options) -> Options:
    """A family's settings and options together, with values written as an alternative writes them."""
    if family == "quantus" and takes_baseline(options["metric"]):
        # Only a stored job from when zero was the default names no baseline.
        return evaluation | options | {"perturb_baseline": baseline_name(options.get("perturb_baseline", "zero"))}
    return evaluation | options


def _choices_of(study: Study, dataset: str, choice: MetricChoice) -> Options:
    family = METRICS.get(choice.metric)
    options = family.resolve_options(choice.options, choice.label)
    return as_choices(family.name, evaluation_of(study, dataset, family.settings), options)


def alternatives_of(study: Study, dataset: str, choice: MetricChoice) -> list[Alternative]:
    """Those that change something for this family."""
    own = _choices_of(study, dataset, choice)
    return [one for one in _applying(study, dataset, choice) if one.value != own[one.setting]]


def skipped_alternatives(study: Study, dataset: str) -> list[str]:
    """For each that none of the data set's metrics can take, the reason."""
    inputs = study.datasets[dataset].inputs
    taken = [one for choice in study.metrics_for(dataset) for one in _applying(study, dataset, choice)]
    return [
        f"The alternative '{one.name}' does not apply, since "
        + ("no metric of this data set has that choice." if one.fits(inputs) else f"it is not for {inputs} data.")
        for one in study.evaluation.alternatives.for_inputs(inputs)
        if one not in taken
    ]


def _applying(study: Study, dataset: str, choice: MetricChoice) -> list[Alternative]:
    family, inputs = METRICS.get(choice.metric), study.datasets[dataset].inputs
    if family.plugin or not family.takes_alternatives:
        return []
    own = _choices_of(study, dataset, choice)
    asked = [one for one in study.evaluation.alternatives.for_inputs(inputs) if one.fits(inputs) and one.setting in own]
    # Quantus sets pixels to a number, and has no blur.
    return [one for one in asked if (family.name, one.value) != ("quantus", "blur")]
