"""Planning how a method's options are chosen on validation examples: among which values, and by which metric."""

import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from attriflow.data import pinned
from attriflow.data.config import Dataset
from attriflow.data.plain import make_plain
from attriflow.data.splits import draw_split
from attriflow.data.untested import draw_untested
from attriflow.declarations.metric import Metric, headlines, matches_main_metric, with_main_metric
from attriflow.errors import AttriflowError
from attriflow.methods.registry import METHODS
from attriflow.metrics import quantus_catalogue
from attriflow.metrics.choices import metric_suffix
from attriflow.metrics.registry import METRICS
from attriflow.registry import Options
from attriflow.study.config.choices import evaluation_of
from attriflow.study.config.study import MethodChoice, MetricChoice, Study
from attriflow.study.plan.explaining_settings import Tuning

_KINDS_IN_EVERY_ROW = ("marked", "column")
"""The kinds of reference that a data set's rows carry with them. The others are read for the test examples only."""


def is_tuned(study: Study, dataset: str) -> bool:
    """Whether some method that explains this data set has the config's key `tune`."""
    kind = study.datasets[dataset].kind
    tuned = (choice for choice in study.methods if choice.tune and choice.runs_on(dataset))
    return any(not METHODS.get(choice.method).why_not(kind) for choice in tuned)


def plan_tuning(study: Study, dataset: str, choice: MethodChoice) -> Tuning | None:
    """How a method is tuned on this data set, or None if it is not. Raises an error if it cannot be."""
    method = METHODS.get(choice.method)
    candidates = [
        {name: method.resolve_options(choice.options | candidate, choice.label)[name] for name in candidate}
        for candidate in choice.candidates()
    ]
    if not candidates:
        return None
    if not choice.tune:
        # Nobody asked for this search, so it must work whichever metrics the study has.
        evaluation = evaluation_of(study, dataset, ("fractions", "rank_by", "replacement"))
        return Tuning(candidates=candidates, family="faithfulness", label="faithfulness", evaluation=evaluation)
    refusal = f"The method '{choice.label}' cannot be tuned on '{dataset}'"
    if not method.needs_model:
        raise AttriflowError(f"{refusal}, since it does not run the model. Remove its 'tune'.")
    if study.datasets[dataset].origin.is_test_only:
        raise AttriflowError(
            f"{refusal}, whose source has no validation examples. Use a table with a 'split' column, or list the "
            "method's 'datasets'."
        )
    metric_choice, references = _main_family(study, dataset, refusal)
    family = METRICS.get(metric_choice.metric)
    return Tuning(
        candidates=candidates,
        family=family.name,
        label=metric_choice.label,
        options=family.resolve_options(metric_choice.options, metric_choice.label),
        evaluation=evaluation_of(study, dataset, family.settings),
        lead=lead_on(study, dataset),
        references=references,
    )


def lead_on(study: Study, dataset: str) -> str | None:
    """The config's `evaluation.lead`, or None if it names no metric of this data set."""
    lead = study.evaluation.lead
    names = (name for _, name, _ in _rankable_metrics(study, dataset))
    return lead if lead and any(matches_main_metric(name, lead) for name in names) else None


def _main_family(study: Study, dataset: str, refusal: str) -> tuple[MetricChoice, dict[str, str]]:
    """The metric family that holds a data set's main metric, and the kind of each reference that this metric may need.

    Raises an error that starts with `refusal` if that metric cannot be computed on validation examples.
    """
    metrics, lead = list(_rankable_metrics(study, dataset)), lead_on(study, dataset)
    ranked = headlines(with_main_metric({name: metric for _, name, metric in metrics}, lead))
    if not ranked:
        raise AttriflowError(f"{refusal}, since no metric ranks the methods there. Add one to 'metrics'.")
    choice = next(choice for choice, name, _ in metrics if name == ranked[0])
    family = METRICS.get(choice.metric)
    remedy = "Make another metric the main one with 'evaluation.lead', or remove 'tune'."
    if family.source:
        raise AttriflowError(f"{refusal}: the main metric '{ranked[0]}' exists for test examples only. {remedy}")
    needed = {
        (metric.match(name) or {}).get("reference")
        for owner, name, metric in metrics
        if owner is choice and (not lead or matches_main_metric(name, lead))
    }
    references = study.datasets[dataset].references
    kinds: dict[str, str] = {name: reference.kind for name, reference in references.items() if name in needed}
    for name, kind in kinds.items():
        if kind not in _KINDS_IN_EVERY_ROW:
            raise AttriflowError(
                f"{refusal}: the main metric needs the reference '{name}', which the validation examples lack. {remedy}"
            )
    return choice, kinds


def _rankable_metrics(study: Study, dataset: str) -> Iterator[tuple[MetricChoice, str, Metric]]:
    """Each metric that may rank the methods on a data set, as (its family's entry, name in the results, declaration).

    Some may turn out to have no values, as AUROC has none against a reference that only ranks words.
    """
    references = study.datasets[dataset].references or [""]
    kind = (study.evaluation.lead or "").partition("/")[2] or "*"
    for choice in study.metrics_for(dataset):
        family = METRICS.get(choice.metric)
        options = family.resolve_options(choice.options, choice.label)
        sizes = (evaluation_of(study, dataset, ["k"]) | ({} if family.plugin else options))["k"]
        ending = metric_suffix(family, choice.label)
        for metric, k, reference in product(_declared(choice, options), sizes, references):
            if metric.can_lead:
                yield choice, metric.name.format(k=k, reference=reference, kind=kind) + ending, metric


def _declared(choice: MetricChoice, options: Options) -> tuple[Metric, ...]:
    """The metrics that an entry of the config's `metrics` yields. For Quantus, its options say which one that is."""
    declared = METRICS.get(choice.metric).metrics_named(choice.label)
    if choice.metric != "quantus":
        return declared
    name = quantus_catalogue.result_name(options["metric"], options)
    return tuple(metric for metric in declared if metric.name == name) or (quantus_catalogue.describe(name),)


def lacking_validation(name: str, dataset: Dataset, splits_used: list[str]) -> str | None:
    """A sentence that says why a local data set has no validation examples, or None if it has some.

    It is also None where that shows only after a download, or if the data has another fault, which its job will name.
    """
    counts_tokens = dataset.origin.tokenizer or (dataset.length_buckets and dataset.length_buckets.tokenizer)
    if counts_tokens or (dataset.origin.download and not dataset.path):
        return None
    with warnings.catch_warnings(action="ignore"):  # The jobs that draw the splits give these warnings.
        try:
            corpus = dataset.origin.load().read(pinned.path_to_read(dataset.source, Path(dataset.path or ".")), dataset)
            if dataset.plain_text:
                make_plain(corpus)
            tested, _ = draw_split(corpus, dataset, "test", splits_used=splits_used)
        except AttriflowError:
            return None
        try:
            if "validation" in splits_used:
                draw_split(corpus, dataset, "validation", splits_used=splits_used)
            else:
                draw_untested(corpus, dataset, tested)
        except AttriflowError as error:
            return f"'tune' needs validation examples of '{name}'. {error}"
    return None
