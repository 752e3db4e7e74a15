"""The record that each job leaves beside its outputs, and checking files against it."""

import platform
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from attriflow import __version__
from attriflow.cache.code_hashes import PACKAGE
from attriflow.cache.packages import installed_packages
from attriflow.errors import AttriflowError
from attriflow.files import read_json, sha256_file, sha256_json, write_json

FORMAT_VERSION = 2
PROVENANCE_FILE = "provenance.json"
Spec = dict[str, Any]
"""All that decides a job's result besides its inputs, as JSON. Stored ones come from any release, so it has no type."""


class Coordinates(BaseModel):
    """Where a job stands in the study's grid. What does not apply to it is left empty."""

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
        return self.dataset, self.model, self.seed

    def is_at(self, **coordinates: object) -> bool:
        return all(getattr(self, name) == value for name, value in coordinates.items())


class Portion(BaseModel):
    """Hashes of what a job takes from its inputs."""

    shared: str
    explanations: dict[str, str] = {}
    """For an evaluate job, by method."""


class Observations(BaseModel):
    """What a stage finds out while it runs."""

    compute_seconds: float = 0.0
    training_seconds: float = 0.0
    drawable: int = 0
    """How many examples the source offers for a split."""
    deterministic: bool = True
    warnings: list[str] = []
    model_id: str | None = None
    model_revision: str | None = None
    device: str | None = None
    peak_gpu_memory_mb: int | None = None
    rounds: list[list[str]] = []
    """The methods that an evaluate job has scored in shared batches, which shows in the last digits."""
    method_code: list[str] = []
    """The code hashes of the methods that an evaluate job has run again, as its explanations' specs give them."""
    cpu_capability: str | None = None
    """The instructions that torch uses on this processor, such as AVX2. They decide how its sums are rounded."""


class Provenance(Observations, Coordinates):
    """What made a job's folder, and what it holds."""

    format_version: int
    stage: str
    spec: Spec
    former_spec: Spec | None = None
    """What an earlier release wrote, if that hashed local files in another way."""
    inputs: dict[str, str]
    """The digest of each input job, by its key."""
    portion: Portion | None = None
    outputs: dict[str, str]
    """The SHA-256 of each file in the folder."""
    published: dict[str, str]
    """The same for the files that the job puts at the top of the study."""
    opened: dict[str, str | None] = {}
    """The hashes of the user's files that its plug-ins have read."""
    data_files: dict[str, str | None] | None = None
    """The same for a split's files that the hash of its `path` does not cover. Older records do not say."""
    variables: dict[str, str | None] | None = None
    """The hashes of the environment variables that its plug-ins have read. Older records do not say."""
    read_from: list[str] = []
    """Where the plug-ins or the data lay that found those files. From another place, they may find others."""
    has_plugins: bool = False
    code_files: dict[str, str] = {}
    """The hashes of attriflow's own files, where the spec holds no hash of them."""
    accepted: list[str] = []
    """The changes of code and libraries in spite of which the user has chosen to keep the result."""
    device_asked: str | None = None
    reused_from: str | None = None
    """The folder in `results/` of the job that did the work, if that was another."""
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
        """The spec as the job wrote it, by which MLflow's runs know it."""
        return self.former_spec or self.spec

    @property
    def digest(self) -> str:
        """A short hash of all that the job wrote."""
        return sha256_json([self.outputs, self.published] if self.published else self.outputs)[:16]

    def save(self, folder: Path) -> None:
        write_json(folder / PROVENANCE_FILE, self.model_dump(exclude_unset=True))

    def damage(self, folder: Path, hash_file: Callable[[Path], str] = sha256_file) -> str | None:
        """Name the first file that is not as the job wrote it."""
        expected = {folder / name: sha256 for name, sha256 in self.outputs.items()}
        expected |= {folder.parent / name: sha256 for name, sha256 in self.published.items()}
        for path, sha256 in expected.items():
            if not path.is_file():
                return f"{path} is missing"
            if hash_file(path) != sha256:
                return f"{path} differs from what its job wrote"
        return None


def read_provenance(folder: Path) -> Provenance:
    try:
        record = Provenance.model_validate(read_json(folder / PROVENANCE_FILE))
    except ValidationError:
        raise AttriflowError(f"{folder / PROVENANCE_FILE} is damaged. Run the study again to rebuild it.") from None
    return record


def find_provenance(folder: Path) -> Provenance | None:
    """The folder's record, or None if it has no whole one."""
    try:
        return read_provenance(folder)
    except AttriflowError:
        return None


def verified_provenance(folder: Path) -> Provenance:
    """The folder's record, once every file in it is as its job wrote it."""
    record = read_provenance(folder)
    if damage := record.damage(folder):
        raise AttriflowError(f"{damage}. Run the study again to rebuild it.")
    return record


def require_known_format(version: int, place: str) -> None:
    if version > FORMAT_VERSION:
        raise AttriflowError(f"{place} has the format version {version}, from a newer attriflow. Upgrade to open it.")


def hash_outputs(folder: Path) -> dict[str, str]:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in files}


def software() -> dict[str, object]:
    versions = {"attriflow": __version__, "commit": _commit(), "python": platform.python_version()}
    return versions | {"packages": installed_packages(), "processor": _processor()}


def _processor() -> str:
    """On Linux, Python itself knows only the architecture."""
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def _commit() -> str | None:
    checkout = PACKAGE.parents[1]
    if not (checkout / "Snakefile").exists() or not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
