"""A job's provenance: the file beside its outputs that says what they were made from, and what their hashes are."""

import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from attriflow import __version__
from attriflow.cache.code_hashes import PACKAGE
from attriflow.cache.file_hashes import HashFile
from attriflow.cache.packages import installed_packages
from attriflow.cache.page_notice import differs_only_by_notice
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json

FORMAT_VERSION = 2
PROVENANCE_FILE = "provenance.json"
Spec = dict[str, Any]
"""The settings that decide a job's result, as JSON. Any release may have written a stored spec, so its keys are not
fixed."""


class Coordinates(BaseModel):
    """The data set, model, seed and so on that a job belongs to. A field that does not apply to the job is empty."""

    dataset: str = ""
    model: str = ""
    seed: int | None = None
    method: str = ""
    metric: str = ""
    split: str = ""
    reference: str = ""
    experiment: str = ""

    @property
    def run(self) -> tuple[str, str, int | None]:
        """The data set, model and seed, which together name one folder below `runs/`."""
        return self.dataset, self.model, self.seed

    def is_at(self, **coordinates: object) -> bool:
        """Whether each of the named fields has the given value."""
        return all(getattr(self, name) == value for name, value in coordinates.items())


class Portion(BaseModel):
    """Hashes of only that part of its inputs that a job uses, such as its 250 of the test examples.

    See `portions.py`.
    """

    shared: str
    """The hash of all that the job uses of its inputs, apart from the methods' explanations."""
    explanations: dict[str, str] = {}
    """For an evaluate job, the hash of each method's explanations, by the method's name."""


class Observations(BaseModel):
    """What a job measures or finds out while it runs, such as its device and its times.

    It goes into `provenance.json`.
    """

    compute_seconds: float = 0.0
    """The time spent in models, methods and metrics, without loading and bookkeeping."""
    training_seconds: float = 0.0
    """The part of `compute_seconds` that went into the steps of training, without their set-up."""
    drawable: int = 0
    """For a job that draws a split, how many examples the data set has available for that split."""
    deterministic: bool = True
    """False if training used an operation whose result can differ from run to run."""
    warnings: list[str] = []
    model_id: str | None = None
    model_revision: str | None = None
    device: str | None = None
    peak_gpu_memory_mb: int | None = None
    method_code: list[str] = []
    """For an evaluate job whose metric runs methods itself, the code hash of each method that it ran."""
    cpu_capability: str | None = None
    """The instructions that torch uses on this processor, such as AVX2. They decide how its sums are rounded."""


class Provenance(Observations, Coordinates):
    """The content of a job's `provenance.json`: the settings, inputs and software that made its folder's files."""

    format_version: int
    stage: str
    spec: Spec
    former_spec: Spec | None = None
    """The job's settings as they were first stored, if `spec` has since been converted to today's form. None
    otherwise."""
    inputs: dict[str, str]
    """The hash of each input job's files, by that job's key, such as `data/sst2/test`."""
    portion: Portion | None = None
    outputs: dict[str, str]
    """The SHA-256 of each file in the folder."""
    published: dict[str, str]
    """The SHA-256 of each file that the job puts at the top of the study's folder, such as `summary.csv`."""
    opened: dict[str, str | None] = {}
    """The hashes of the user's files that the job's plug-ins have read, by path. A file that was absent has None."""
    data_files: dict[str, str | None] | None = None
    """The hashes of the files that a split was read from and that lie outside its data set's `path`, such as pictures.
    The field is None if the job read no local data set, and in older releases, which did not note these files."""
    variables: dict[str, str | None] | None = None
    """The hashes of the environment variables that the job's plug-ins have read. None in older releases."""
    read_from: list[str] = []
    """The paths of the job's plug-ins or local data set. After a move, the relative paths in them may lead to other
    files."""
    has_plugins: bool = False
    code_files: dict[str, str] = {}
    """For a costly job such as training: the hash of each of attriflow's source files that it ran. An edit to these
    files is reported, but does not make the job run again."""
    accepted: list[str] = []
    """The changes of code and libraries since the job ran that the user has accepted, such as `torch 2.7.0 to
    2.8.0`."""
    device_asked: str | None = None
    """The config's `device`, such as `auto`, for a job that runs a model. `device` says what the job got."""
    reused_from: str | None = None
    """If this result is a copy, the folder below `results/` of the job that computed it."""
    attriflow: str
    commit: str | None
    python: str
    packages: dict[str, str]
    processor: str | None = None
    threads: int
    started: float
    seconds: float
    peak_memory_mb: int

    @property
    def first_spec(self) -> Spec:
        """The job's settings as first stored, before any conversion to a later release's form.

        They identify its MLflow runs.
        """
        return self.former_spec or self.spec

    @property
    def digest(self) -> str:
        """A short hash of all that the job wrote."""
        return sha256_json([self.outputs, self.published] if self.published else self.outputs)[:16]

    def save(self, folder: Path) -> None:
        write_json(folder / PROVENANCE_FILE, self.model_dump(exclude_unset=True))

    def damage(self, folder: Path, hash_file: HashFile = sha256_file) -> str | None:
        """Say which of the job's files in `folder` is missing or altered. None if all are as the job wrote them."""
        expected = {folder / name: sha256 for name, sha256 in self.outputs.items()}
        expected |= {folder.parent / name: sha256 for name, sha256 in self.published.items()}
        for path, sha256 in expected.items():
            if not path.is_file():
                return f"{path} is missing"
            if hash_file(path) != sha256 and not differs_only_by_notice(path, sha256):
                return f"{path} differs from what its job wrote"
        return None


def read_provenance(folder: Path) -> Provenance:
    """Read the provenance in a job's folder, and raise if it is missing or damaged."""
    try:
        return Provenance.model_validate(read_json(folder / PROVENANCE_FILE))
    except ValidationError:
        raise AttriflowError(f"{folder / PROVENANCE_FILE} is damaged. Run the study again to rebuild it.") from None


def find_provenance(folder: Path) -> Provenance | None:
    """The provenance in a job's folder, or None if `provenance.json` is missing or damaged."""
    try:
        return read_provenance(folder)
    except AttriflowError:
        return None


def verified_provenance(folder: Path) -> Provenance:
    """Read the provenance in a job's folder, and raise if any file there is not as the job wrote it."""
    provenance = read_provenance(folder)
    if damage := provenance.damage(folder):
        raise AttriflowError(f"{damage}. Run the study again to rebuild it.")
    return provenance


def require_known_format(version: int, place: str) -> None:
    """Refuse a study or an archive that a newer attriflow wrote. `place` names it in the message."""
    if version > FORMAT_VERSION:
        raise AttriflowError(f"{place} has the format version {version}, from a newer attriflow. Upgrade to open it.")


def hash_outputs(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file in a folder, by the file's path relative to that folder."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in files}


def software() -> dict[str, object]:
    """The fields of a provenance that describe this installation and this processor."""
    versions = {"attriflow": __version__, "commit": _commit(), "python": platform.python_version()}
    return versions | {"packages": installed_packages(), "processor": _processor()}


def _processor() -> str:
    """The processor's model. On Linux it is read from /proc, since `platform` gives only the architecture there."""
    with suppress(OSError):
        if model := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()


def _commit() -> str | None:
    """The git commit of attriflow itself, or None if it does not run from a clone."""
    checkout = PACKAGE.parents[1]
    if not (checkout / "Snakefile").exists() or not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
