"""Checking the keys that refer to a study's methods and metrics by name."""

from collections import Counter
from itertools import product

from attriflow.declarations.metric import Metric, declaration, is_named
from attriflow.errors import AttriflowError, suggest
from attriflow.methods.registry import CONTROLS
from attriflow.metrics.registry import METRICS
from attriflow.study.config.study import Study


def check_names(study: Study) -> None:
    if study.display_names:
        _check_display_names(study)
    if study.ours is not None and (study.own_method is None or study.ours in CONTROLS):
        known = {one.swept.of if one.swept else one.label for one in study.methods} - set(CONTROLS)
        raise AttriflowError(f"'ours' is '{study.ours}', which is not in 'methods'. {suggest(study.ours, known)}")
    if (lead := study.evaluation.lead) is not None and not _is_open(study):
        known = _possible_leads(study)
        if not any(is_named(name, lead) or name == f"{lead.partition('/')[0]}/*" for name in known):
            raise AttriflowError(f"'evaluation.lead' is '{lead}', which ranks no methods here. {suggest(lead, known)}")


def _is_open(study: Study) -> bool:
    """Whether a family's metrics are named by its options, which only its job can read."""
    return any(METRICS.get(choice.metric).check_options and choice.label != choice.metric for choice in study.metrics)


def _possible_leads(study: Study) -> set[str]:
    names = set()
    for name, dataset in study.datasets.items():
        for choice in study.metrics_for(name):
            family = METRICS.get(choice.metric)
            ending = "" if family.plugin or choice.label == family.name else f"/{choice.label}"
            metrics: list[Metric] = [metric for metric in family.metrics_named(choice.label) if metric.can_lead]
            for metric, k, reference in product(metrics, dataset.k or study.evaluation.k, dataset.references or [""]):
                names.add(metric.name.format(k=k, reference=reference, kind="*") + ending)
    return names


def _check_display_names(study: Study) -> None:
    members = [model.swept for model in study.models.values()] + [choice.swept for choice in study.methods]
    sweeps = [swept.of for swept in members if swept]
    known = [*study.datasets, *study.models, *(choice.label for choice in study.methods), *sweeps]
    families = [(METRICS.get(choice.metric), choice.label) for choice in study.metrics]
    metrics = [metric for family, label in families for metric in family.metrics_named(label)]
    for name in study.display_names:
        if not (name in known or declaration(name, metrics) or _is_open(study)):
            nearest = suggest(name, [*known, *(metric.name for metric in metrics)])
            raise AttriflowError(f"'display_names' has '{name}', which is not in the study. {nearest}")
    shown = Counter(study.shown(choice.label) for choice in study.methods)
    for name in (name for name in study.display_names.values() if shown[name] > 1):
        raise AttriflowError(f"'display_names' makes two methods '{name}'. Rename one.")
