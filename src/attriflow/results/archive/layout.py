"""Which of the user's files go into an archive, and where each lies there.

A file within the project keeps its relative path. Any other file goes below `inputs/` or `code/`.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from attriflow.cache.finished import FinishedJobs
from attriflow.errors import AttriflowError
from attriflow.files import portable
from attriflow.methods.stored.config import PLACEHOLDER, filled
from attriflow.models.config import SEED
from attriflow.models.loading.adapters import is_adapter_alone, read_card
from attriflow.plugins import imported_user_modules
from attriflow.results.unpacking import CRATE, RECORDED
from attriflow.study.config.stored_scores import runs_of
from attriflow.study.config.study import Study

CONFIG = "study.yaml"
README = "README.md"
LOCK = "requirements.lock"
_RESERVED_NAMES = (CONFIG, README, LOCK, CRATE, RECORDED, "results", "inputs", "code")


@dataclass(frozen=True)
class ExportOptions:
    """The options of `attriflow export` that decide what an archive holds."""

    anonymous: bool = False
    """Whether to take out the names of users and hosts, absolute paths and commits."""
    with_texts: bool = False
    """Whether to add the data sets and the explanations. It is off by default, since much data must not be shared."""
    with_weights: bool = False
    """Whether to add the trained weights. It is off by default, since a model's licence may forbid sharing them."""
    with_files: tuple[Path, ...] = ()
    """Further files to add, such as a plug-in's word list. No such file goes in unasked: it may hold a key or texts."""


class ArchiveLayout:
    """Sorts a study's local files into data, models, code and withheld files, and gives each a path in the archive."""

    def __init__(self, study: Study, finished: FinishedJobs, extra_files: tuple[Path, ...]) -> None:
        plugins = [Path(plugin) for plugin in study.plugins]
        self._plugin_folders = [plugin.parent for plugin in plugins]
        self.data = _data_paths(study)
        self.models = [path for path in _local_paths(study) if path not in (*self.data, *plugins)]
        templates = [path for path in self.models if SEED in str(path)]
        self.models = [Path(str(path).replace(SEED, str(seed))) for path in self.models for seed in study.seeds]
        self.bases = _local_bases(self.models, study)
        """Maps each local PEFT adapter's folder to its base model's local folder, if only the adapter names that."""
        self.models = list(dict.fromkeys([*self.models, *self.bases.values()]))
        # A plug-in may import through `its_folder/../elsewhere`.
        modules = [Path(os.path.normpath(file)) for plugin in plugins for file in imported_user_modules(plugin)]
        self._plugin_by_file = _files_read_by_plugins(finished)
        inputs = (*self.data, *self.models)
        for file in extra_files:
            if any(map(file.is_relative_to, inputs)):
                raise AttriflowError(
                    f"--with-file names {portable(str(file))}, which belongs to a data set or a model. "
                    "--with-texts adds the data; a reader brings a local model."
                )
        read = [file for file in sorted(self._plugin_by_file) if not any(map(file.is_relative_to, inputs))]
        self.code = list(dict.fromkeys([*plugins, *filter(self._is_code, [*modules, *read]), *extra_files]))
        """The files to copy: the plug-ins, their Python modules, and the files that the user has asked for."""
        self.withheld = [file for file in dict.fromkeys([*modules, *read]) if file not in self.code]
        """The files that the plug-ins read and that stay out of the archive, since they may hold keys or texts."""
        self.places: dict[str, str] = {}
        """The path within the archive of each local file or folder, by its path on this machine."""
        for template in templates:
            place = self._choose_place(template)
            place += "" if SEED in place else f"-{SEED}"
            for seed in (SEED, *map(str, study.seeds)):
                self.places[str(template).replace(SEED, seed)] = place.replace(SEED, seed)
        for path in (*self.data, *self.models, *self.code, *self.withheld):
            self.places.setdefault(str(path), self._choose_place(path))
        config = study.model_dump_json()  # A path that stands in an option is rewritten, so its file is found.
        moved = [file for file in read if self.places[str(file)].startswith("inputs/")]
        self.moved = [file for file in moved if str(file) not in config]
        """The files that plug-ins read, and that lie elsewhere in the archive than where the plug-ins look for them."""
        self._place_stored_scores(study)

    def _place_stored_scores(self, study: Study) -> None:
        """Place each path of stored scores that holds `{model}` or the like, and the files that it stands for."""
        for number, (template, runs) in enumerate(_stored_scores(study).items(), 1):
            if placeholder := PLACEHOLDER.search(template):
                place = self._choose_place(Path(template))
                if place.startswith("inputs/"):
                    place = f"inputs/scores-{number}/{template[template.rindex(os.sep, 0, placeholder.start()) + 1 :]}"
                self.places |= {template: place} | {filled(template, *run): filled(place, *run) for run in runs}

    def _is_code(self, file: Path) -> bool:
        """Whether a file that a plug-in reads is Python code, which goes into the archive unasked.

        A hidden Python file, or one in a hidden folder, does not count: it is more likely to hold settings and keys.
        """
        folders = (*self._plugin_folders, Path.cwd())
        base = next((folder for folder in folders if file.is_relative_to(folder)), Path(file.anchor))
        return file.suffix == ".py" and not any(part.startswith(".") for part in file.relative_to(base).parts)

    def _choose_place(self, path: Path) -> str:
        """Choose the path within the archive for a local file or folder."""
        if path.is_relative_to(Path.cwd()) and Path.cwd().name:
            parts = path.relative_to(Path.cwd()).parts
            if parts and parts[0] not in _RESERVED_NAMES:
                return "/".join(parts)
        if path in (*self.code, *self.withheld):
            # A plug-in finds its helpers relative to its own folder, so that folder keeps its structure.
            for number, folder in enumerate(self._plugin_folders, 1):
                if path.is_relative_to(folder):
                    return f"code/{number}/{path.relative_to(folder).as_posix()}"
        if place := self._beside_its_importer(path):
            return place
        is_free = f"inputs/{path.name}" not in self.places.values()
        return f"inputs/{path.name}" if is_free else f"inputs/{len(self.places)}/{path.name}"

    def _beside_its_importer(self, file: Path) -> str | None:
        """The path in the archive for a module from outside the project: beside the plug-in that imports it.

        A plug-in can import whatever lies in its own folder. Returns None for another file, or if that path is taken.
        """
        plugin_place = self.places.get(str(self._plugin_by_file.get(file)))
        if file.suffix != ".py" or not plugin_place or not (import_root := _import_root(file)):
            return None
        place = Path(plugin_place).parent / file.relative_to(import_root)
        is_taken = place.as_posix() in self.places.values() or file.relative_to(import_root).parts[0] in _RESERVED_NAMES
        return None if is_taken else place.as_posix()


def _import_root(module: Path) -> Path | None:
    """The nearest folder above `module` that is on `sys.path`, or None. Folders that plug-ins have added count too."""
    folders = {Path(folder).resolve() for folder in sys.path}
    return next((parent for parent in module.parents if parent in folders), None)


def _local_bases(models: list[Path], study: Study) -> dict[Path, Path]:
    """Map each folder in `models` that holds only a PEFT adapter to the local folder of its base model.

    An adapter is left out if its base model is not local, or if the config names the base model itself.
    """
    checkpoints = [model.for_seed(seed) for model in study.models.values() for seed in study.seeds]
    with_named_base = {Path(model.adapter) for model in checkpoints if model.adapter}
    adapters = [folder for folder in models if folder not in with_named_base and is_adapter_alone(folder)]
    bases = {adapter: read_card(adapter)["base"] for adapter in adapters}
    return {adapter: Path(base).resolve() for adapter, base in bases.items() if base and Path(base).is_dir()}


def _data_paths(study: Study) -> list[Path]:
    paths = [dataset.path for dataset in study.datasets.values()]
    paths += [reference.path for dataset in study.datasets.values() for reference in dataset.references.values()]
    # Stored scores count as data, since they spell out the texts.
    paths += [filled(template, *run) for template, runs in _stored_scores(study).items() for run in runs]
    return list(dict.fromkeys(Path(path) for path in paths if path))


def _stored_scores(study: Study) -> dict[str, list[tuple[str, str, int]]]:
    """Each `path` of stored scores as the config has it, with the data sets, models and seeds that it is read for."""
    runs: dict[str, list[tuple[str, str, int]]] = {}
    for choice in study.methods:
        for template in choice.paths().values():
            runs.setdefault(template, []).extend(runs_of(study, choice))
    return runs


def _local_paths(study: Study) -> list[Path]:
    """A config's local paths, but for stored scores. Dumping a config passes each path to the `context` function."""
    paths: dict[Path, None] = {}

    def note(path: str) -> str:
        paths[Path(path)] = None
        return path

    study.model_dump(context=note, exclude={"methods"})
    return list(paths)


def _files_read_by_plugins(finished: FinishedJobs) -> dict[Path, Path | None]:
    """Map each file that plug-ins have read to the file of the first plug-in that did.

    The value is None if that plug-in comes from an installed package.
    """
    readers: dict[Path, Path | None] = {}
    for job in finished.select():
        plugin = Path(job.provenance.read_from[0]).absolute() if job.provenance.read_from else None
        for name, digest in job.provenance.opened.items():
            if digest and (file := Path(name).resolve()).is_file():
                readers.setdefault(file, plugin)
    return readers
