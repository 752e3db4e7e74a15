"""The files, environment variables and packages that a job turns out to use, and that planning could not foresee."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from attriflow.cache.code_hashes import plugin_files
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.job import StageSettings
from attriflow.cache.packages import plugin_packages
from attriflow.cache.reads.data_files import noting_data_files
from attriflow.cache.reads.hooks import imported_modules
from attriflow.cache.reads.plugin_files import Opened, named_files, noting_reads
from attriflow.cache.reads.variables import Variables, noting_variables
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS


@dataclass
class Dependencies:
    """What one job has used while it ran. Each field becomes the field of the same name in the job's provenance."""

    opened: Opened
    variables: Variables
    data_files: Opened | None = None
    has_plugins: bool = False
    packages: dict[str, str] = field(default_factory=dict)


@contextmanager
def noting_dependencies(settings: StageSettings, root: Path) -> Iterator[Callable[[], Dependencies]]:
    """Note the files, environment variables and packages that the job uses in the block.

    Yields a function that gives those used so far. It can also be called after the block.
    """
    started, data = time.time(), settings.local_data()

    def used_so_far() -> Dependencies:
        dependencies = Dependencies(files_so_far(), variables_so_far(), data_files)
        # A job's process loads only the plug-ins that the job needs.
        plugins = [*METHODS.loaded_plugins(), *METRICS.loaded_plugins()]
        if plugins and settings.at.seed is not None:
            code = {file for entry in plugins for file in plugin_files(entry)}
            options = [settings.spec().get(name) for name in ("options", "variants")]
            dependencies.opened = named_files(code, options, older_than=started) | dependencies.opened
            dependencies.has_plugins = True
            dependencies.packages = plugin_packages(plugins, imported_modules)
        return dependencies

    with (
        noting_reads(root.parent) as files_so_far,
        noting_variables() as variables_so_far,
        noting_data_files(Path(data), FileHashes(root)) if data else nullcontext() as data_files,
    ):
        yield used_so_far
