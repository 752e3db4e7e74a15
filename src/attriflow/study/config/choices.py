"""The settings under which a study's metric families judge each data set, and the alternatives to those settings."""

from collections.abc import Iterable

from attriflow.metrics.alternatives import Alternative
from attriflow.metrics.choices import alternatives_to_run, applicable_alternatives, combined_choices
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.study.config.study import MetricChoice, Study


def evaluation_of(study: Study, dataset: str, names: Iterable[str]) -> Options:
    """The values of the config's `evaluation` under the keys `names`. A data set's own `k` replaces the study's `k`."""
    k = study.datasets[dataset].k
    evaluation = study.evaluation.model_dump() | ({"k": k} if k else {})
    return {name: evaluation[name] for name in names}


def _configured_choices(study: Study, dataset: str, choice: MetricChoice) -> Options:
    family = METRICS.get(choice.metric)
    options = family.resolve_options(choice.options, choice.label)
    return combined_choices(family.name, evaluation_of(study, dataset, family.settings), options)


def alternatives_of(study: Study, dataset: str, choice: MetricChoice) -> list[Alternative]:
    """The alternative settings, such as another `rank_by`, under which this metric family judges the data set again."""
    inputs = study.datasets[dataset].inputs
    asked_for = study.evaluation.alternatives.for_inputs(inputs)
    return alternatives_to_run(
        METRICS.get(choice.metric), _configured_choices(study, dataset, choice), asked_for, inputs
    )


def skipped_alternatives(study: Study, dataset: str) -> list[str]:
    """For each of the config's `evaluation.alternatives` that does not apply to the data set, a sentence on why."""
    inputs = study.datasets[dataset].inputs
    asked_for = study.evaluation.alternatives.for_inputs(inputs)
    applicable = []
    for choice in study.metrics_for(dataset):
        configured = _configured_choices(study, dataset, choice)
        applicable += applicable_alternatives(METRICS.get(choice.metric), configured, asked_for, inputs)
    sentences = []
    for alternative in asked_for:
        if alternative in applicable:
            continue
        if alternative.fits(inputs):
            reason = "no metric of this data set has that choice"
        else:
            reason = f"it is not for {inputs} data"
        sentences.append(f"The alternative '{alternative.name}' does not apply, since {reason}.")
    return sentences
