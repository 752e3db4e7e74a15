"""Writing the part of an archive that a reader needs to run the study again: its config, plug-ins and data."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from attriflow.cache.finished import FinishedJobs
from attriflow.cache.provenance import Spec
from attriflow.errors import AttriflowError
from attriflow.files import portable, write_text
from attriflow.methods.registry import CONTROLS
from attriflow.models.config import SEED
from attriflow.results.archive.layout import CONFIG, ArchiveLayout, ExportOptions
from attriflow.results.archive.scrubbing import Scrubber
from attriflow.results.unpacking import require_within_limits
from attriflow.study.config.study import Study


@dataclass
class ProjectWriter:
    """Copies a study's config, plug-ins and data into an archive's `folder`, and lists what it left out or altered.

    The lists name files by their paths within the archive. The README and the notes to the author are made from them.
    """

    folder: Path
    layout: ArchiveLayout
    scrubber: Scrubber
    options: ExportOptions
    lacking: list[str] = field(default_factory=list)
    """The inputs that are not in the archive, and that a reader must bring."""
    copied: list[str] = field(default_factory=list)
    """The plug-ins, modules and further files that were copied into the archive."""
    altered: list[str] = field(default_factory=list)
    """The files in which a name, a path or a secret was replaced."""
    with_absolute_paths: list[str] = field(default_factory=list)
    """The copied files that still name an absolute path of this machine."""
    with_secrets_removed: list[str] = field(default_factory=list)
    """The copied files that held the value of a secret option."""
    lacking_pictures: list[str] = field(default_factory=list)
    """The names of the data sets whose tables list pictures outside the data set's folder. Those are not copied."""
    missing_rankings: list[str] = field(default_factory=list)
    """Each set of word rankings that was bought from a GPT model and is not in the archive, as `DATASET-REFERENCE`.

    A reader would have to buy these rankings again.
    """

    def write(self, study: Study, finished: FinishedJobs) -> None:
        self._write_config(study, finished)
        for file in self.layout.code:
            self._copy_code(file)
        for path in self.layout.data:
            self._copy_data(path)
        self.lacking += map(self._place, (*self.layout.models, *self.layout.withheld))
        splits = [job.provenance for job in finished.select("prepare") if job.provenance.data_files]
        self.lacking_pictures = sorted({self.scrubber.text(split.dataset) for split in splits})

    @property
    def secret_places(self) -> list[str]:
        """Where each removed secret stood in the config, such as `headers.Authorization of my_method`."""
        return list(dict.fromkeys(self.scrubber.text(secret.place) for secret in self.scrubber.secrets))

    @property
    def moved(self) -> list[str]:
        """The archive's paths of the files that plug-ins read, and will not find there unless their code is edited."""
        return list(map(self._place, self.layout.moved))

    @property
    def bases(self) -> dict[str, str]:
        """{PEFT adapter: its base model}, as paths in the archive, for the base models that are local folders."""
        return {self._place(adapter): self._place(base) for adapter, base in self.layout.bases.items()}

    def _place(self, path: Path) -> str:
        """The path within the archive for one of the user's files or folders, with names and secrets replaced."""
        return self.scrubber.text(self.layout.places[str(path)])

    def _write_config(self, study: Study, finished: FinishedJobs) -> None:
        """Write the config as `study.yaml`, without private paths, names and secrets, and with model revisions pinned.

        The MLflow settings are left out, and so are the control methods, which every study adds by itself.
        """
        config = study.model_dump(mode="json", exclude_unset=True, exclude={"tracking"})
        config["methods"] = [
            choice for choice in config["methods"] if (choice.get("name") or choice["method"]) not in CONTROLS
        ]
        for job in finished.select("download_model"):
            model = config["models"].get(job.provenance.model)
            weights = job.read("model.json")
            if (
                model
                and weights["revision"]
                and weights["id"] == model["id"]
                and SEED not in (model.get("revision") or "")
            ):
                model["revision"] = weights["revision"]
        for job in finished.select("label"):
            reference = config["datasets"][job.provenance.dataset]["references"][job.provenance.reference]
            words = job.read("rankings.json")["words"] if "rankings.json" in job.provenance.outputs else None
            self._make_reference_shareable(reference, f"{job.provenance.dataset}-{job.provenance.reference}", words)
        writer = YAML(typ="safe", pure=True)
        writer.default_flow_style = None
        writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        writer.dump(self.scrubber.json(config), self.folder / CONFIG)
        names = [text for text in _strings(config) if not Path(text).is_absolute()]
        if any(self.scrubber.text(text) != self.scrubber.without_secrets(text) for text in names):
            self.altered.append(CONFIG)

    def _make_reference_shareable(self, reference: Spec, name: str, words: dict[str, list[str]] | None) -> None:
        """Edit `reference`, the config entry that asks a GPT model to rank words, so that a reader's run buys nothing.

        `submit_batch` goes because the author's consent to pay is not the reader's, and `endpoint` because it names a
        host. `words` has the ranked words of each example, or None if no rankings were bought. With `--with-texts` they
        are saved in the archive, and the entry points at that file.
        """
        reference.pop("submit_batch", None)
        reference.pop("endpoint", None)
        if words is not None and self.options.with_texts:
            reference["path"] = self.scrubber.text(f"./inputs/{name}.jsonl")
            rows = (
                json.dumps({"id": key, "words": ranked}, ensure_ascii=False) + "\n" for key, ranked in words.items()
            )
            write_text(self.folder / reference["path"], "".join(rows))
        elif words is not None:
            self.missing_rankings.append(self.scrubber.text(name))

    def _copy_code(self, file: Path) -> None:
        """Copy a plug-in, a module or a `--with-file` file into the archive, with the secrets in its text replaced.

        An anonymous archive also replaces names and paths, and leaves a binary file out.
        """
        place = self._place(file)
        text = _read_if_text(file)
        if text is None and self.options.anonymous:
            self.lacking.append(place)
            return
        self.copied.append(place)
        if text is None:
            _copy(file, self.folder / place)
            return
        scrubbed = self.scrubber.text(text)
        without_secrets = self.scrubber.without_secrets(text)
        shared = scrubbed if self.options.anonymous else without_secrets
        (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / place).write_bytes(shared.encode())
        if shared != text:
            self.altered.append(place)
        if shared != scrubbed:
            self.with_absolute_paths.append(place)
        if without_secrets != text:
            self.with_secrets_removed.append(place)

    def _copy_data(self, path: Path) -> None:
        """With `--with-texts`, copy a data file or folder into the archive. If it is not copied, list it in `lacking`.

        Data are never altered, or they would no longer give the stored results. So for an anonymous archive, data that
        hold an author's name raise an error, and data with a binary file are left out.
        """
        files = list(_data_files(path)) if self.options.with_texts else []
        require_within_limits(len(files), sum(file.stat().st_size for file in files), portable(str(path)))
        if self.options.anonymous:
            for file in files:
                text = _read_if_text(file)
                if text is None:
                    files = []  # A spreadsheet or a photo can name its author where we do not look.
                    break
                require_no_name(f"{file.relative_to(path)} {text}", portable(str(file)), self.scrubber)
        for file in files:
            _copy(file, self.folder / self._place(path) / file.relative_to(path))
        if not files:
            self.lacking.append(self._place(path))


def require_no_name(text: str, place: str, scrubber: Scrubber) -> None:
    """Refuse to export data that hold one of the author's names. The error calls the data `place`."""
    if name := scrubber.name_in(text):
        raise AttriflowError(f"{place} has '{name}' in it, and data are never altered. Export without --with-texts.")


def _data_files(path: Path) -> Iterator[Path]:
    for file in [path] if path.is_file() else sorted(path.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.is_file() and not is_hidden and not file.is_relative_to(Path("results").resolve()):
            yield file


def _strings(value: object) -> Iterator[str]:
    """Every string in a JSON value, its keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)


def _read_if_text(file: Path) -> str | None:
    """The content of a file, or None if that is not UTF-8 text."""
    try:
        text = file.read_bytes().decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
