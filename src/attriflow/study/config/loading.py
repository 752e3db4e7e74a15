"""Reading a study's YAML file, and checking it before any job starts."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from attriflow.data.names import LocalPath
from attriflow.errors import AttriflowError
from attriflow.methods.registry import CONTROLS, METHODS
from attriflow.metrics.registry import METRICS
from attriflow.plugins import load_plugin
from attriflow.registry import Entry, Registry
from attriflow.seeding import repeat_names
from attriflow.settings import Settings, validate
from attriflow.study.config.naming import check_names
from attriflow.study.config.study import MethodChoice, Study
from attriflow.study.config.sweeps import expand_sweeps
from attriflow.study.config.yamlfile import read_yaml

E = TypeVar("E", bound=Entry)


class _Plugins(Settings):
    plugins: list[LocalPath]


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {k: merged(base[k], v) for k, v in changes.items() if isinstance(base.get(k), dict) and isinstance(v, dict)}
    return base | changes | both


def load_config(path: Path, overrides: dict[str, Any] | None = None) -> Study:
    """The study, with its plug-ins loaded, its controls added and every option checked."""
    values = merged({"name": re.sub(r"[^A-Za-z0-9_.-]+", "-", path.stem).strip("-_.") or "study"}, read_yaml(path))
    values = merged(values, overrides or {})
    context = {"folder": path.resolve().parent}
    # Plug-ins come first, since a list is a sweep only for a built-in method.
    for plugin in validate(_Plugins, {"plugins": values.get("plugins", [])}, str(path), context).plugins:
        load_plugin(Path(plugin))
    study = validate(Study, expand_sweeps(values, str(path)), str(path), context)
    for dataset in study.datasets.values():
        if dataset.origin.manual and not dataset.path and dataset.origin.manual_folder.exists():
            dataset.path = str(dataset.origin.manual_folder)
    most_repeats = max((choice.repeats for choice in study.methods), default=1)
    study.methods = [
        choice for choice in study.methods if choice.label not in CONTROLS or choice.method != choice.label
    ]
    for name in {choice.label for choice in study.methods} & set(CONTROLS):
        raise AttriflowError(f"{path}: '{name}' is the name of a control. Give the method another 'name'.")
    has_structure = any(dataset.has_structure for dataset in study.datasets.values())
    inputs = {dataset.inputs for dataset in study.datasets.values()}
    # The random control is repeated too, since it shows how alike two draws are by chance.
    study.methods += [
        MethodChoice(method=name, repeats=most_repeats if name == "random" else 1)
        for name in CONTROLS
        if inputs & set(METHODS.get(name).inputs) and (has_structure or not METHODS.get(name).needs_structure)
    ]
    for choice in study.methods:
        place = f"{path}, method '{choice.label}'"
        method = _look_up(METHODS, choice.method, path)
        if "main" in choice.variants:
            raise AttriflowError(f"{place}: 'main' is the name of the default variant. Choose another.")
        for name in choice.variants.keys() & repeat_names(choice.repeats):
            raise AttriflowError(f"{place}: '{name}' is the name of one of its repeats. Choose another.")
        for changes in ({}, *choice.variants.values()):
            method.resolve_options(choice.options | changes, place)
    for wanted in study.metrics:
        family = _look_up(METRICS, wanted.metric, path)
        options = family.resolve_options(wanted.options, f"{path}, metric '{wanted.label}'")
        with _naming(path):
            family.metrics_named(wanted.label)
            if family.check_options:
                family.check_options(options)
    with _naming(path):
        check_names(study)
    # A plug-in that has taken a built-in's name must not be shown under that one's title.
    own = {choice.label for choice in study.methods if METHODS.get(choice.method).plugin}
    study.display_names = {one.name: one.name for one in METHODS.built_in if one.name in own} | study.display_names
    return study


def _look_up(registry: Registry[E], name: str, path: Path) -> E:
    with _naming(path):
        return registry.get(name)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except AttriflowError as error:
        raise AttriflowError(f"{path}: {error}") from None
