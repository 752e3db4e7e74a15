"""Where each of the user's files and folders lies in an archive: as in the project, if it lies in that."""

from pathlib import Path

from attriflow.errors import AttriflowError
from attriflow.files import portable
from attriflow.plugins import own_modules
from attriflow.stored.unpacking import CRATE, RECORDED
from attriflow.study.config.study import Study
from attriflow.study.records.finished import Finished

CONFIG, README, LOCK = "study.yaml", "README.md", "requirements.lock"
_TAKEN = (CONFIG, README, LOCK, CRATE, RECORDED, "results", "inputs", "code")


class Layout:
    def __init__(self, study: Study, finished: Finished, asked_for: tuple[Path, ...]) -> None:
        plugins = [Path(plugin) for plugin in study.plugins]
        self._homes = [plugin.parent for plugin in plugins]
        self.data = _data_paths(study)
        self.models = [path for path in _local_paths(study) if path not in (*self.data, *plugins)]
        modules = [file for plugin in plugins for file in own_modules(plugin)]
        inputs = (*self.data, *self.models)
        for file in asked_for:
            if any(map(file.is_relative_to, inputs)):
                raise AttriflowError(
                    f"--with-file names {portable(str(file))}, which belongs to a data set or a model. "
                    "--with-texts adds the data; a reader brings a local model."
                )
        read = [file for file in _files_read(finished) if not any(map(file.is_relative_to, inputs))]
        self.code = list(dict.fromkeys([*plugins, *filter(self._is_code, [*modules, *read]), *asked_for]))
        """The plug-ins, their Python modules, and the files that the user has asked for."""
        self.withheld = [file for file in dict.fromkeys([*modules, *read]) if file not in self.code]
        """The other files that the plug-ins read."""
        self.places: dict[str, str] = {}
        for path in (*self.data, *self.models, *self.code, *self.withheld):
            self.places[str(path)] = self._place_of(path)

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
        is_free = f"inputs/{path.name}" not in self.places.values()
        return f"inputs/{path.name}" if is_free else f"inputs/{len(self.places)}/{path.name}"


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


def _files_read(finished: Finished) -> list[Path]:
    names = {name for job in finished.select() for name, found in job.record.opened.items() if found}
    return sorted(file for name in names if (file := Path(name).resolve()).is_file())
