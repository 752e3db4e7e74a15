"""Loading a user's Python file, and finding the modules of theirs that it imports."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from attriflow.errors import AttriflowError
from attriflow.registry import LOADING, blaming

_PACKAGE = Path(__file__).resolve().parent
_folders: set[Path] = set()
"""Of the plug-ins that this process has loaded."""


def load_plugin(path: Path) -> None:
    """Run the file, whose decorators register what it defines. It can import the modules beside it."""
    if not path.is_file():
        raise AttriflowError(f"The plug-in {path} does not exist. Check its path.")
    folder, source = path.resolve().parent, path.read_bytes()
    _folders.add(folder)
    # Last, so that a user's `random.py` hides nothing.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    sys.dont_write_bytecode = True  # The user's folder is not ours to write to.
    name = "attriflow_plugin_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    module = sys.modules[name] = type(sys)(name)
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
    found, waiting = {plugin}, [plugin]
    while waiting:
        for imported in _imported(waiting.pop(), plugin.parent):
            files = set(imported.rglob("*.py")) if imported.is_dir() else {imported}
            waiting += files - found
            found |= files
    return sorted(found - {plugin})


def _imported(file: Path, folder: Path) -> Iterator[Path]:
    """The modules and whole packages that this file names, also inside functions."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return  # The job that imports it will say so.
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level:
            yield file.parents[node.level - 1]
        elif isinstance(node, ast.ImportFrom | ast.Import):
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            yield from (place for name in names for place in _places(name.partition(".")[0], folder))


def _places(name: str, folder: Path) -> Iterator[Path]:
    spec = None if name == _PACKAGE.name else PathFinder.find_spec(name)
    for place in map(Path, (spec.submodule_search_locations or [spec.origin or ""]) if spec else ()):
        is_installed = folder.name == "site-packages" or "site-packages" in place.parts[len(folder.parts) :]
        if place.absolute().is_relative_to(folder) and not is_installed and name not in sys.stdlib_module_names:
            yield place.absolute()
        elif place.parent in _folders and (folder / place.name).exists() and not is_installed:
            raise AttriflowError(f"The plug-ins in {folder} and {place.parent} both import a '{name}'. Rename one.")
