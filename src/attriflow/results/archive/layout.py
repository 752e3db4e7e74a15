"""Where each of the user's files and folders lies in an archive: as in the project, if it lies in that."""

import os
import sys
from pathlib import Path

from attriflow.cache.finished import FinishedJobs
from attriflow.errors import AttriflowError
from attriflow.files import portable
from attriflow.models.loading.adapters import is_adapter_alone, read_card
from attriflow.plugins import imported_user_modules
from attriflow.results.unpacking import CRATE, RECORDED
from attriflow.study.config.study import Study

CONFIG, README, LOCK = "study.yaml", "README.md", "requirements.lock"
_TAKEN = (CONFIG, README, LOCK, CRATE, RECORDED, "results", "inputs", "code")


class Layout:
    def __init__(self, study: Study, finished: FinishedJobs, asked_for: tuple[Path, ...]) -> None:
        plugins = [Path(plugin) for plugin in study.plugins]
        self._homes = [plugin.parent for plugin in plugins]
        self.data = _data_paths(study)
        self.models = [path for path in _local_paths(study) if path not in (*self.data, *plugins)]
        self.bases = _local_bases(self.models, study)
        """By the folder of an adapter, that of its base model, which the config does not name."""
        self.models = list(dict.fromkeys([*self.models, *self.bases.values()]))
        # A plug-in may import through `its_folder/../elsewhere`.
        modules = [Path(os.path.normpath(file)) for plugin in plugins for file in imported_user_modules(plugin)]
        self._readers = _readers(finished)
        inputs = (*self.data, *self.models)
        for file in asked_for:
            if any(map(file.is_relative_to, inputs)):
                raise AttriflowError(
                    f"--with-file names {portable(str(file))}, which belongs to a data set or a model. "
                    "--with-texts adds the data; a reader brings a local model."
                )
        read = [file for file in sorted(self._readers) if not any(map(file.is_relative_to, inputs))]
        self.code = list(dict.fromkeys([*plugins, *filter(self._is_code, [*modules, *read]), *asked_for]))
        """The plug-ins, their Python modules, and the files that the user has asked for."""
        self.withheld = [file for file in dict.fromkeys([*modules, *read]) if file not in self.code]
        """The other files that the plug-ins read."""
        self.places: dict[str, str] = {}
        for path in (*self.data, *self.models, *self.code, *self.withheld):
            self.places[str(path)] = self._place_of(path)
        config = study.model_dump_json()  # A path in an option is rewritten.
        moved = [file for file in read if self.places[str(file)].startswith("inputs/")]
        self.moved = [file for file in moved if str(file) not in config]
        """The files that plug-ins read, and will not find by themselves in the archive."""

    def _is_code(self, file: Path) -> bool:
        """A hidden Python file, or one in a hidden folder, is more likely to hold settings and keys."""
        top = next((top for top in (*self._homes, Path.cwd()) if file.is_relative_to(top)), Path(file.anchor))
        return file.suffix == ".py" and not any(part.startswith(".") for part in file.relative_to(top).parts)

    def _place_of(self, path: Path) -> str:
        below = path.relative_to(Path.cwd()).parts if path.is_relative_to(Path.cwd()) and Path.cwd().name else ()
        if below and below[0] not in _TAKEN:
            return "/".join(below)
        # A plug-in finds its helpers from its own folder.
        for number, home in enumerate(self._homes if path in (*self.code, *self.withheld) else (), 1):
            if path.is_relative_to(home):
                return f"code/{number}/{path.relative_to(home).as_posix()}"
        if place := self._beside_its_importer(path):
            return place
        is_free = f"inputs/{path.name}" not in self.places.values()
        return f"inputs/{path.name}" if is_free else f"inputs/{len(self.places)}/{path.name}"

    def _beside_its_importer(self, file: Path) -> str | None:
        """The place for a module from outside the project. A plug-in can import whatever lies in its own folder."""
        plugin_place = self.places.get(str(self._readers.get(file)))
        if file.suffix != ".py" or not plugin_place or not (import_root := _import_root(file)):
            return None
        place = Path(plugin_place).parent / file.relative_to(import_root)
        is_taken = place.as_posix() in self.places.values() or file.relative_to(import_root).parts[0] in _TAKEN
        return None if is_taken else place.as_posix()


def _import_root(module: Path) -> Path | None:
    """The nearest folder above the module that is on Python's path, as the loaded plug-ins have left that."""
    folders = {Path(folder).resolve() for folder in sys.path}
    return next((parent for parent in module.parents if parent in folders), None)


def _local_bases(models: list[Path], study: Study) -> dict[Path, Path]:
    given_a_base = {Path(model.adapter) for model in study.models.values() if model.adapter}
    adapters = [folder for folder in models if folder not in given_a_base and is_adapter_alone(folder)]
    bases = {adapter: read_card(adapter)["base"] for adapter in adapters}
    return {adapter: Path(base).resolve() for adapter, base in bases.items() if base and Path(base).is_dir()}


def _data_paths(study: Study) -> list[Path]:
    paths = [dataset.path for dataset in study.datasets.values()]
    paths += [reference.path for dataset in study.datasets.values() for reference in dataset.references.values()]
    return list(dict.fromkeys(Path(path) for path in paths if path))


def _local_paths(study: Study) -> list[Path]:
    """Dumping a config passes each of its local paths through the context."""
    paths: dict[Path, None] = {}

    def note(path: str) -> str:
        paths[Path(path)] = None
        return path

    study.model_dump(context=note)
    return list(paths)


def _readers(finished: FinishedJobs) -> dict[Path, Path | None]:
    """Each file that a plug-in has read, with the first such plug-in. An installed one has no path."""
    readers: dict[Path, Path | None] = {}
    for job in finished.select():
        plugin = Path(job.provenance.read_from[0]).absolute() if job.provenance.read_from else None
        for name, digest in job.provenance.opened.items():
            if digest and (file := Path(name).resolve()).is_file():
                readers.setdefault(file, plugin)
    return readers
