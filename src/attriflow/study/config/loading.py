"""Reading a study's YAML file, and checking it before any job starts."""

import re
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any

from attriflow.data.names import LocalPath
from attriflow.declarations.metric import find_declaration
from attriflow.errors import AttriflowError, at_place, suggest
from attriflow.methods.registry import CONTROLS, METHODS, controls_for
from attriflow.metrics.choices import has_unknown_metrics, require_main_metric
from attriflow.metrics.registry import METRICS
from attriflow.plugins import load_plugin
from attriflow.seeding import repeat_names
from attriflow.settings import Settings, validate
from attriflow.study.config.study import MethodChoice, MetricChoice, Study
from attriflow.study.config.sweeps import expand_sweeps
from attriflow.study.config.yamlfile import read_yaml


class _Plugins(Settings):
    """A config's `plugins`, which are read first, since other keys may name what the plug-ins register."""

    plugins: list[LocalPath]


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. Nested mappings are merged key by key, and other values are replaced."""
    combined = base | changes
    for key, value in changes.items():
        if isinstance(base.get(key), dict) and isinstance(value, dict):
            combined[key] = merged(base[key], value)
    return combined


def load_config(path: Path, overrides: dict[str, Any] | None = None) -> Study:
    """Read the config file `path`, with `overrides` laid over it, and check every key, name and option.

    This also imports the plug-ins, expands each list of values to try into one model or method for each value, and adds
    the control methods, such as random scores.
    """
    return study_from(merged(read_yaml(path), overrides or {}), path)


def study_from(values: dict[str, Any], path: Path) -> Study:
    """Do the work of `load_config` on values that are read already, as if they were the content of the file `path`."""
    default_name = re.sub(r"[^A-Za-z0-9_.-]+", "-", path.stem).strip("-_.") or "study"
    values = {"name": default_name} | values
    context = {"folder": path.resolve().parent}
    for plugin in validate(_Plugins, {"plugins": values.get("plugins", [])}, str(path), context).plugins:
        load_plugin(Path(plugin))
    study = validate(Study, expand_sweeps(values, str(path)), str(path), context)
    for dataset in study.datasets.values():
        if dataset.origin.manual and not dataset.path and dataset.origin.manual_folder.exists():
            dataset.path = str(dataset.origin.manual_folder)
    with at_place(str(path)):
        _add_controls(study)
        METHODS.refuse_hidden_plugins(choice.method for choice in study.methods)
        METRICS.refuse_hidden_plugins(choice.metric for choice in study.metrics)
    for method_choice in study.methods:
        _check_method(method_choice, path)
    for metric_choice in study.metrics:
        _check_metric(metric_choice, path)
    with at_place(str(path)):
        _check_display_names(study)
        _check_ours(study)
        _check_main_metric(study)
    return study


def _add_controls(study: Study) -> None:
    """Append the control methods that fit the study's data, such as random scores.

    Controls that the config lists are replaced.
    """
    most_repeats = max((choice.repeats for choice in study.methods), default=1)
    for choice in study.methods:
        if choice.label in CONTROLS and choice.method != choice.label:
            raise AttriflowError(f"'{choice.label}' is the name of a control. Give the method another 'name'.")
        if choice.label in CONTROLS and choice.max_seeds:
            raise AttriflowError(f"'{choice.label}' is a control, and runs under every seed. Remove its 'max_seeds'.")
    study.methods = [choice for choice in study.methods if choice.label not in CONTROLS]
    has_structure = any(dataset.has_structure for dataset in study.datasets.values())
    inputs = {dataset.inputs for dataset in study.datasets.values()}
    for control in controls_for(inputs, has_structure):
        # The random control is repeated too, since it shows how alike two draws are by chance.
        study.methods.append(MethodChoice(method=control.name, repeats=most_repeats if control.name == "random" else 1))


def _check_method(choice: MethodChoice, path: Path) -> None:
    """Refuse an unknown method, a wrong option, and an entry of `variants` with a reserved name, such as `main`."""
    place = f"{path}, method '{choice.label}'"
    with at_place(str(path)):
        method = METHODS.get(choice.method)
    if "main" in choice.variants:
        raise AttriflowError(f"{place}: 'main' is the name of the default variant. Choose another.")
    for name in repeat_names(choice.repeats):
        if name in choice.variants:
            raise AttriflowError(f"{place}: '{name}' is the name of one of its repeats. Choose another.")
    for candidate, changes in product(choice.candidates() or [{}], ({}, *choice.variants.values())):
        method.resolve_options(choice.options | candidate | changes, place)


def _check_metric(choice: MetricChoice, path: Path) -> None:
    """Refuse an unknown metric family, a wrong option, and a name that the family cannot take."""
    with at_place(str(path)):
        family = METRICS.get(choice.metric)
    family.checked_options(choice.options, choice.label, f"{path}, metric '{choice.label}'")


def _check_display_names(study: Study) -> None:
    """Refuse a display name for something that is not in the study, and one that two methods would share."""
    if not study.display_names:
        return
    members = [model.swept for model in study.models.values()] + [choice.swept for choice in study.methods]
    sweeps = [swept.of for swept in members if swept]
    known = [*study.datasets, *study.models, *(choice.label for choice in study.methods), *sweeps]
    metrics = [metric for choice in study.metrics for metric in METRICS.get(choice.metric).metrics_named(choice.label)]
    has_unknown_names = any(has_unknown_metrics(METRICS.get(choice.metric), choice.label) for choice in study.metrics)
    for name in study.display_names:
        if not (name in known or find_declaration(name, metrics) or has_unknown_names):
            nearest = suggest(name, [*known, *(metric.name for metric in metrics)])
            raise AttriflowError(f"'display_names' has '{name}', which is not in the study. {nearest}")
    methods_per_name = Counter(study.shown(choice.label) for choice in study.methods)
    for name in study.display_names.values():
        if methods_per_name[name] > 1:
            raise AttriflowError(f"'display_names' makes two methods '{name}'. Rename one.")


def _check_ours(study: Study) -> None:
    """Refuse the config's key `ours` if it names no method of the study, or a control such as random scores."""
    if study.ours is not None and (study.our_method is None or study.ours in CONTROLS):
        known = {choice.swept.of if choice.swept else choice.label for choice in study.methods} - set(CONTROLS)
        raise AttriflowError(f"'ours' is '{study.ours}', which is not in 'methods'. {suggest(study.ours, known)}")


def _check_main_metric(study: Study) -> None:
    """Refuse an `evaluation.lead` that names no metric by which this study can rank methods."""
    families = [
        (METRICS.get(choice.metric), choice.label, dataset.k or study.evaluation.k, list(dataset.references))
        for name, dataset in study.datasets.items()
        for choice in study.metrics_for(name)
    ]
    require_main_metric("evaluation.lead", study.evaluation.lead, families)
