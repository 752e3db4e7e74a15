"""Loading a plug-in, a user's Python file that adds methods or metrics, and finding the local modules it imports."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from attriflow.errors import AttriflowError
from attriflow.registry import LOADING, blaming

_PACKAGE = Path(__file__).resolve().parent
_plugin_folders: set[Path] = set()
"""The folders of the plug-ins that this process has loaded."""


def load_plugin(path: Path) -> None:
    """Run a plug-in file, whose decorators register its methods and metrics. It can import the modules beside it."""
    if not path.is_file():
        raise AttriflowError(f"The plug-in {path} does not exist. Check its path.")
    folder = path.resolve().parent
    source = path.read_bytes()
    _plugin_folders.add(folder)
    # The folder goes last on the import path, so that a user's `random.py` hides nothing.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    sys.dont_write_bytecode = True  # The user's folder is not ours to write to.
    name = "attriflow_plugin_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    module = ModuleType(name)
    sys.modules[name] = module
    module.__file__ = str(path)
    loading = LOADING.set(str(path))
    try:
        with blaming("The plug-in", str(path)):
            exec(compile(source, str(path), "exec"), module.__dict__)
    finally:
        LOADING.reset(loading)


def imported_user_modules(plugin: Path) -> list[Path]:
    """The files in or below a loaded plug-in's folder that it imports, directly or not."""
    plugin = plugin.resolve()
    reached, waiting = {plugin}, [plugin]
    while waiting:
        for imported in _imported_paths(waiting.pop(), plugin.parent):
            files = set(imported.rglob("*.py")) if imported.is_dir() else {imported}
            waiting += files - reached
            reached |= files
    return sorted(reached - {plugin})


def _imported_paths(file: Path, folder: Path) -> Iterator[Path]:
    """The files and package folders in or below `folder` that `file` imports, also inside its functions."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return  # The job that imports it will say so.
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            yield file.parents[node.level - 1]
        elif isinstance(node, ast.ImportFrom | ast.Import):
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (location for name in names for location in _user_module_paths(name.partition(".")[0], folder))


def _user_module_paths(name: str, folder: Path) -> Iterator[Path]:
    """The file or folders of the top-level module `name`, if it is the user's code in or below the plug-in's `folder`.

    Raises an error if another plug-in's folder has a module of the same name, which Python would import in its place.
    """
    spec = None if name == _PACKAGE.name else PathFinder.find_spec(name)
    for location in map(Path, (spec.submodule_search_locations or [spec.origin or ""]) if spec else ()):
        is_installed = folder.name == "site-packages" or "site-packages" in location.parts[len(folder.parts) :]
        if location.absolute().is_relative_to(folder) and not is_installed and name not in sys.stdlib_module_names:
            yield location.absolute()
        elif location.parent in _plugin_folders and (folder / location.name).exists() and not is_installed:
            raise AttriflowError(f"The plug-ins in {folder} and {location.parent} both import a '{name}'. Rename one.")
