"""The choices under which a metric family judges, and the description of the metrics that it has yielded.

A choice is a setting of the evaluation, such as `rank_by`, or an option of the metric family. An alternative repeats
the evaluation with one choice changed, to show whether a conclusion depends on that choice.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from attriflow.declarations.metric import Metric, diagnostic, find_declaration, matches_main_metric, with_main_metric
from attriflow.errors import AttriflowError, suggest
from attriflow.metrics.alternatives import Alternative, baseline_name
from attriflow.metrics.quantus_catalogue import takes_baseline
from attriflow.metrics.registry import MetricFamily
from attriflow.registry import Options


def combined_choices(family: str, evaluation: Options, options: Options) -> Options:
    """Merge a metric family's `evaluation` settings and its options into one mapping.

    Quantus's `perturb_baseline` gets the name that an `Alternative` uses for that baseline, so the two can be compared.
    """
    if family == "quantus" and takes_baseline(options["metric"]):
        # Only a stored job from when zero was the default names no baseline.
        return evaluation | options | {"perturb_baseline": baseline_name(options.get("perturb_baseline", "zero"))}
    return evaluation | options


def applicable_alternatives(
    family: MetricFamily, choices: Options, alternatives: Iterable[Alternative], inputs: str
) -> list[Alternative]:
    """Those of the `alternatives` that concern one of the family's `choices`, on `inputs` ("text" or "image").

    They include an alternative whose value is the chosen one.
    """
    if family.plugin or not family.takes_alternatives:
        return []
    return [
        alternative
        for alternative in alternatives
        if alternative.fits(inputs)
        and alternative.setting in choices
        and (family.name, alternative.value) != ("quantus", "blur")  # Quantus sets pixels to a number, and has no blur.
    ]


def alternatives_to_run(
    family: MetricFamily, choices: Options, alternatives: Iterable[Alternative], inputs: str
) -> list[Alternative]:
    """The applicable alternatives that change something, under which the metric family therefore judges again."""
    applicable = applicable_alternatives(family, choices, alternatives, inputs)
    return [alternative for alternative in applicable if alternative.value != choices[alternative.setting]]


def metric_suffix(family: MetricFamily, name: str) -> str:
    """The ending of the metrics' names, such as "/strict", where a built-in metric family runs under another `name`."""
    return "" if family.plugin or name == family.name else f"/{name}"


def described_by_family(family: MetricFamily, name: str, yielded: Iterable[str]) -> list[Metric]:
    """The descriptions of those `yielded` metrics that the registry does not list, since options decide on them."""
    metrics = sorted(metric.removesuffix(metric_suffix(family, name)) for metric in yielded)
    undeclared = [metric for metric in metrics if not find_declaration(metric, family.metrics_named(name))]
    return [family.load().describe(metric) for metric in undeclared]


def has_unknown_metrics(family: MetricFamily, name: str) -> bool:
    """Whether the names of a family's metrics are known only once it has run under `name`, as Quantus's are."""
    return bool(family.check_options) and name != family.name


def require_main_metric(
    key: str, main_metric: str | None, families: Sequence[tuple[MetricFamily, str, Sequence[int], Sequence[str]]]
) -> None:
    """Refuse a `main_metric` by which these metric families cannot rank methods. `key` is the setting that names it.

    Each family comes with its name in the results, its values of k, and the names of the references.
    """
    if main_metric is None or any(has_unknown_metrics(family, name) for family, name, _, _ in families):
        return
    known = {  # A `*` stands for a part that is known only once the metric has run.
        metric.name.format(k=k, reference=reference, kind="*") + metric_suffix(family, name)
        for family, name, sizes, references in families
        for metric, k, reference in product(family.metrics_named(name), sizes, references or [""])
        if metric.can_lead
    }
    if not any(
        matches_main_metric(name, main_metric) or name == f"{main_metric.partition('/')[0]}/*" for name in known
    ):
        raise AttriflowError(f"'{key}' is '{main_metric}', which ranks no methods here. {suggest(main_metric, known)}")


@dataclass(frozen=True)
class FamilyRun:
    """What one run of a metric family has yielded, and under which choices."""

    name: str
    """The metric family's name in the results."""
    metrics: list[str]
    described: list[Metric]
    """What `described_by_family` gives for those metrics."""
    choices: Options


def describe_metrics(
    names: Iterable[str], declared: Sequence[Metric], runs: Sequence[FamilyRun], main_metric: str | None
) -> tuple[dict[str, Metric], dict[str, Options]]:
    """For each metric in `names`, its description, such as its direction, and the choices that it was computed under.

    A name that neither `declared` nor the `runs` describe is taken for a diagnostic, such as the run time. Raises an
    error if two metric families yield the same name, since the values of one would pass for the other's.
    """
    owners: dict[str, FamilyRun] = {}
    for run in runs:
        for name in run.metrics:
            if owners.setdefault(name, run).name != run.name:
                both = f"'{owners[name].name}' and '{run.name}'"
                raise AttriflowError(f"The metrics {both} both yield '{name}'. Give one of them another 'name'.")
    known = [*declared, *(metric for run in runs for metric in run.described)]
    descriptions = {name: find_declaration(name, known) or diagnostic(name, name, "") for name in names}
    choices = {}
    for name, run in owners.items():
        if name in descriptions:
            # Of the evaluation's list of k, a metric has at most one.
            choices[name] = run.choices | {"k": descriptions[name].k_in(name) or None}
            if run.choices.get("official_quirks"):
                descriptions[name] = descriptions[name].model_copy(update={"skips_undefined": True})
    return with_main_metric(descriptions, main_metric), choices
