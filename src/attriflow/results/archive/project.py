"""The part of an archive from which the study runs again: its config, its plug-ins, and where its inputs belong."""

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
from attriflow.results.archive.layout import CONFIG, Layout
from attriflow.results.archive.scrubbing import Scrubber
from attriflow.results.archive.wishes import ExportOptions
from attriflow.results.unpacking import require_within_limits
from attriflow.study.config.study import Study


@dataclass
class Project:
    """Writes that part, and notes what it could not."""

    folder: Path
    layout: Layout
    scrubber: Scrubber
    wishes: ExportOptions
    lacking: list[str] = field(default_factory=list)
    """The places of the inputs that a reader must bring."""
    copied: list[str] = field(default_factory=list)
    altered: list[str] = field(default_factory=list)
    with_paths: list[str] = field(default_factory=list)
    """The copied files that find another by its whole path on this machine."""
    with_blanks: list[str] = field(default_factory=list)
    """The copied files that held the value of a secret option."""
    lacking_pictures: list[str] = field(default_factory=list)
    """The data sets whose tables name files outside their own folders."""
    unbought: list[str] = field(default_factory=list)
    """The references whose rankings a reader would have to pay for."""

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
        """The options whose values were taken out."""
        return list(dict.fromkeys(self.scrubber.text(secret.place) for secret in self.scrubber.secrets))

    @property
    def moved(self) -> list[str]:
        """The places of the files that plug-ins read, and that lie elsewhere here than in the project."""
        return list(map(self._place, self.layout.moved))

    @property
    def bases(self) -> dict[str, str]:
        """By the place of each adapter whose base model is a local folder, the place of that folder."""
        return {self._place(adapter): self._place(base) for adapter, base in self.layout.bases.items()}

    def _place(self, path: Path) -> str:
        return self.scrubber.text(self.layout.places[str(path)])

    def _write_config(self, study: Study, finished: FinishedJobs) -> None:
        config = study.model_dump(mode="json", exclude_unset=True, exclude={"tracking"})
        config["methods"] = [one for one in config["methods"] if (one.get("name") or one["method"]) not in CONTROLS]
        for job in finished.select("download_model"):
            model, weights = config["models"].get(job.provenance.model), job.read("model.json")
            if model and weights["revision"] and weights["id"] == model["id"]:
                model["revision"] = weights["revision"]
        for job in finished.select("label"):
            reference = config["datasets"][job.provenance.dataset]["references"][job.provenance.reference]
            words = job.read("rankings.json")["words"] if "rankings.json" in job.provenance.outputs else None
            self._without_consent(reference, f"{job.provenance.dataset}-{job.provenance.reference}", words)
        writer = YAML(typ="safe", pure=True)
        writer.default_flow_style, writer.sort_base_mapping_type_on_output = None, False  # type: ignore[assignment]
        writer.dump(self.scrubber.json(config), self.folder / CONFIG)
        names = [text for text in _texts(config) if not Path(text).is_absolute()]
        self.altered += [CONFIG] * any(
            self.scrubber.text(text) != self.scrubber.without_secrets(text) for text in names
        )

    def _without_consent(self, reference: Spec, name: str, words: dict[str, list[str]] | None) -> None:
        """The author's consent to pay for rankings is not the reader's, and an endpoint names a host."""
        reference.pop("submit_batch", None)
        reference.pop("endpoint", None)
        if words is not None and self.wishes.with_texts:
            reference["path"] = self.scrubber.text(f"./inputs/{name}.jsonl")
            rows = (json.dumps({"id": key, "words": own}, ensure_ascii=False) + "\n" for key, own in words.items())
            write_text(self.folder / reference["path"], "".join(rows))
        elif words is not None:
            self.unbought.append(self.scrubber.text(name))

    def _copy_code(self, file: Path) -> None:
        place, text = self._place(file), _text_of(file)
        if text is None and self.wishes.anonymous:
            return self.lacking.append(place)
        if text is None:
            _copy(file, self.folder / place)
        else:
            scrubbed = self.scrubber.text(text)
            shared = scrubbed if self.wishes.anonymous else self.scrubber.without_secrets(text)
            (self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / place).write_bytes(shared.encode())
            self.altered += [place] * (shared != text)
            self.with_paths += [place] * (shared != scrubbed)
            self.with_blanks += [place] * (self.scrubber.without_secrets(text) != text)
        self.copied.append(place)

    def _copy_data(self, path: Path) -> None:
        """Data are never altered, since the numbers would no longer be theirs."""
        files = list(_files_of(path)) if self.wishes.with_texts else []
        require_within_limits(len(files), sum(file.stat().st_size for file in files), portable(str(path)))
        for file in files if self.wishes.anonymous else ():
            if (text := _text_of(file)) is None:
                files = []  # A spreadsheet or a photo can name its author where we do not look.
                break
            require_nameless(f"{file.relative_to(path)} {text}", portable(str(file)), self.scrubber)
        for file in files:
            _copy(file, self.folder / self._place(path) / file.relative_to(path))
        self.lacking += [] if files else [self._place(path)]


def require_nameless(text: str, place: str, scrubber: Scrubber) -> None:
    if name := scrubber.name_in(text):
        raise AttriflowError(f"{place} has '{name}' in it, and data are never altered. Export without --with-texts.")


def _files_of(path: Path) -> Iterator[Path]:
    for file in [path] if path.is_file() else sorted(path.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.is_file() and not is_hidden and not file.is_relative_to(Path("results").resolve()):
            yield file


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in (*value, *value.values()) if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(item)


def _text_of(file: Path) -> str | None:
    """None for a file that is not UTF-8 text."""
    try:
        text = file.read_bytes().decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, destination)
