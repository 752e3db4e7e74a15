"""The installed packages behind a result: the libraries that attriflow computes with, and those of the plug-ins."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from attriflow.cache.code_hashes import plugin_files
from attriflow.cache.python_source import summarise_source
from attriflow.registry import Entry

_LIBRARIES = (
    "torch transformers peft timm datasets captum quantus pydmd zennit numpy scipy scikit-learn snakemake mlflow "
    "icu4py sentencex tokenizers torchvision pillow scikit-image"
).split()


@cache
def installed_version(package: str) -> str | None:
    """The version of an installed package, or None if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def installed_packages() -> dict[str, str]:
    """The versions of the libraries that attriflow computes with, which every job notes in its provenance."""
    return {name: metadata.version(name) for name in _LIBRARIES}


def plugin_packages(entries: Iterable[Entry], also_imported: Iterable[str] = ()) -> dict[str, str]:
    """The versions of the packages that these plug-ins come from or import, and of those packages' requirements.

    `also_imported` adds modules that the plug-ins imported dynamically. The libraries of `installed_packages` are left
    out.
    """
    modules = set(also_imported)
    for entry in entries:
        if entry.plugin:
            modules.add(entry.plugin.__module__)
            modules.update(name for file in plugin_files(entry) for name in summarise_source(file.read_bytes()).imports)
    top_modules = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - set(_LIBRARIES)
    # `packages_distributions` reads every installed package, so it is called only for modules that may come from one.
    top_modules = {name for name in top_modules if name != "attriflow" and not name.startswith("attriflow_plugin_")}
    providers = metadata.packages_distributions() if top_modules else {}
    return _with_requirements(package for name in top_modules for package in providers.get(name, [name]))


def _with_requirements(packages: Iterable[str]) -> dict[str, str]:
    """The versions of these packages, and of all the installed packages that they require."""
    versions: dict[str, str] = {}
    to_visit = [Requirement(name) for name in packages if installed_version(name)]
    visited = set()
    while to_visit:
        required = to_visit.pop()
        name, extras = canonicalize_name(required.name), frozenset({"", *required.extras})
        if (name, extras) in visited or name in (*_LIBRARIES, "attriflow") or not (version := installed_version(name)):
            continue
        visited.add((name, extras))
        versions[name] = version
        for requirement in map(Requirement, metadata.requires(name) or ()):
            if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
                to_visit.append(requirement)
    return dict(sorted(versions.items()))
