"""The installed packages behind a result: the libraries that attriflow computes with, and those of the plug-ins."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from attriflow.cache.code_hashes import plugin_files
from attriflow.cache.python_source import meaning_of
from attriflow.registry import Entry

_LIBRARIES = (
    "torch transformers peft timm datasets captum quantus pydmd zennit numpy scipy scikit-learn snakemake mlflow "
    "icu4py sentencex tokenizers torchvision pillow scikit-image"
).split()


@cache
def installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


@cache
def installed_packages() -> dict[str, str]:
    """The versions of the libraries that every job records."""
    return {name: metadata.version(name) for name in _LIBRARIES}


def are_installed(packages: dict[str, str]) -> bool:
    """Whether each of these packages still has this version."""
    return all(installed_version(name) == version for name, version in packages.items())


def plugin_packages(entries: Iterable[Entry], also_imported: Iterable[str] = ()) -> dict[str, str]:
    """The versions of the packages that these plug-ins come from or import, and of all that those require.

    `also_imported` names modules that no import line shows. The libraries that every job records are left out.
    """
    modules = set(also_imported)
    for entry in entries:
        if entry.plugin:
            modules.add(entry.plugin.__module__)
            modules.update(name for file in plugin_files(entry) for name in meaning_of(file.read_bytes()).imports)
    tops = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - set(_LIBRARIES)
    # Finding the package behind a module reads every installed one, so it is spared where it cannot find any.
    tops = {name for name in tops if name != "attriflow" and not name.startswith("attriflow_plugin_")}
    providers = metadata.packages_distributions() if tops else {}
    return _with_requirements(package for name in tops for package in providers.get(name, [name]))


def _with_requirements(packages: Iterable[str]) -> dict[str, str]:
    versions: dict[str, str] = {}
    waiting = [Requirement(name) for name in packages if installed_version(name)]
    visited = set()
    while waiting:
        wanted = waiting.pop()
        name, extras = canonicalize_name(wanted.name), frozenset({"", *wanted.extras})
        if (name, extras) in visited or name in (*_LIBRARIES, "attriflow") or not (version := installed_version(name)):
            continue
        visited.add((name, extras))
        versions[name] = version
        for requirement in map(Requirement, metadata.requires(name) or ()):
            if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
                waiting.append(requirement)
    return dict(sorted(versions.items()))
