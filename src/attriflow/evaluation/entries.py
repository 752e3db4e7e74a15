"""Reading the arguments `methods`, `explanations` and `metrics` of `evaluate`, before any work starts."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, cast

from attriflow.declarations.task import TaskKind
from attriflow.errors import AttriflowError, UnsupportedError, require_type, suggest
from attriflow.methods.baselines.captum_options import captum_entry, with_distinct_names
from attriflow.methods.registry import CONTROLS, DEFAULT_METHODS, METHODS, Method, controls_for
from attriflow.methods.stored.in_memory import as_method
from attriflow.metrics.registry import METRICS, Evaluation, MetricFamily
from attriflow.registry import E, Options, Registry

Given = str | Callable[..., object] | Mapping[str, object]
"""A method or a metric as a user lists it: its name, its function, or a mapping that also has `name` or `options`."""


@dataclass(frozen=True)
class Chosen(Generic[E]):
    """A method or a metric family that `evaluate` runs, with its name in the results and its checked options."""

    name: str
    entry: E
    options: Options


def chosen_methods(
    methods: Sequence[Given] | None,
    explanations: Mapping[str, object] | None,
    kind: TaskKind,
    example_ids: Sequence[str],
    has_structure: bool,
    settings: Evaluation,
) -> list[Chosen[Method]]:
    """The explanations that were made elsewhere, then the methods, then the controls, such as random scores.

    In this order a fault in the given explanations shows before any costly method has run. `has_structure` says that
    an input is more than one text to classify.
    """
    require_type("explanations", explanations, Mapping | None, 'a mapping of names to scores, such as {"shap": values}')
    chosen = [
        Chosen(str(name), as_method(str(name), scores, example_ids), {})
        for name, scores in (explanations or {}).items()
    ]
    if methods is None:
        methods = [] if explanations else DEFAULT_METHODS
    for given in with_distinct_names(cast(list[Options], _listed("methods", methods))):
        name, subject, options = _parts(given, "method")
        method = _registered(subject, METHODS) or _unregistered_method(subject, name, kind)
        name = name or method.name
        if reason := method.why_not(kind):
            raise UnsupportedError(reason)
        if not (method.is_control and name == method.name):
            shared = settings.model_dump(include=set(method.shared_settings))
            chosen.append(Chosen(name, method, method.resolve_options(shared | options, f"Options of {name}")))
    if not chosen:
        raise AttriflowError("There is nothing to judge but the controls. Name a method, or give 'explanations'.")
    if taken := [method.name for method in chosen if method.name in CONTROLS]:
        raise AttriflowError(f"'{taken[0]}' is the name of a control. Give the method another 'name'.")
    _require_distinct("method", chosen)
    return chosen + [Chosen(control.name, control, {}) for control in controls_for([kind.inputs], has_structure)]


def chosen_metrics(metrics: Sequence[Given] | None, kind: TaskKind, has_references: bool) -> list[Chosen[MetricFamily]]:
    """The metric families to run. By default they are those that a study would run on such inputs."""
    suitable = [family.name for family in METRICS.built_in if family.suits(kind, has_references)]
    chosen = []
    defaults = [name for name in suitable if METRICS.get(name).by_default]
    for given in defaults if metrics is None else _listed("metrics", metrics):
        name, subject, options = _parts(given, "metric")
        family = _registered(subject, METRICS)
        if family is None:
            raise AttriflowError(
                f"The metric {_function_name(subject)} is not registered. Decorate it with @attriflow.register_metric, "
                "which says whether higher is better."
            )
        name = name or family.name
        if not has_references and family.needs_references:
            raise AttriflowError(f"The metric '{name}' compares scores with rationales. Give those as 'references'.")
        if not family.suits(kind, has_references):
            raise AttriflowError(f"The metric '{name}' does not fit this model. Choose from: {', '.join(suitable)}.")
        chosen.append(Chosen(name, family, family.checked_options(options, name, f"Options of {name}")))
    if not chosen:
        raise AttriflowError(f"'metrics' is empty. Choose from: {', '.join(suitable)}.")
    if has_references and not any(metric.entry.needs_references for metric in chosen):
        raise AttriflowError("None of the 'metrics' reads the 'references'. Add 'agreement', or leave them out.")
    _require_distinct("metric", chosen)
    return chosen


def _listed(argument: str, entries: object) -> list[object]:
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise AttriflowError(f"'{argument}' must be a list. Put a single one in brackets.")
    return list(entries)


def _parts(given: object, noun: str) -> tuple[str | None, str | Callable[..., object], Options]:
    """An entry's `name` in the results or None, the name or function of its method or metric, and its options."""
    written = given if isinstance(given, Mapping) else {noun: given}
    known = (noun, "name", "options")
    if unknown := [key for key in written if key not in known]:
        raise AttriflowError(f"A {noun} has the unknown key '{unknown[0]}'. {suggest(unknown[0], known)}")
    name, subject, options = written.get("name"), written.get(noun), written.get("options") or {}
    if not (isinstance(subject, str) or callable(subject)):
        raise AttriflowError(f"A {noun} is a name, a function, or a mapping with the key '{noun}', not {given!r:.60}.")
    require_type("name", name, str | None, "a text")
    require_type("options", options, Mapping, f"a mapping of the {noun}'s options")
    return cast(str | None, name), subject, dict(cast(Options, options))


def _registered(subject: str | Callable[..., object], registry: Registry[E]) -> E | None:
    """The entry with this name or this function. None for a function that no decorator has registered."""
    if isinstance(subject, str):
        return registry.get(subject)
    return next((entry for entry in registry.loaded_plugins() if entry.plugin is subject), None)


def _unregistered_method(function: str | Callable[..., object], name: str | None, kind: TaskKind) -> Method:
    """A bare function as a method with signed scores. It is not added to the registry."""
    assert callable(function)
    function_name = _function_name(function)
    if str(getattr(function, "__module__", "")).startswith("captum."):
        raise AttriflowError(f"Give Captum's classes by name. {captum_entry(function_name)}")
    if not (name or function_name.isidentifier()):
        raise AttriflowError('A lambda has no name for the results. Write {"method": lambda ..., "name": "mine"}.')
    method_name = function_name if function_name.isidentifier() else str(name)
    return Method(name=method_name, label=method_name, inputs=(kind.inputs,), summary="", plugin=function)


def _function_name(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _require_distinct(noun: str, chosen: Sequence[Chosen[E]]) -> None:
    for name, count in Counter(entry.name for entry in chosen).most_common(1):
        if count > 1:
            raise AttriflowError(f"Two {noun}s are called '{name}'. Remove one, or give it another 'name'.")
