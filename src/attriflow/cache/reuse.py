"""Finding a job's result under another name in `results/`: that of a model, a data set, a method or a study."""

import glob
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow.parquet as pq

from attriflow.cache.provenance import Provenance, find_provenance
from attriflow.files import plain, sha256_file
from attriflow.stages import result_files
from attriflow.study.plan.stage_settings import StageSettings

_NAMES = re.compile(r"^(runs/[^/]+|data|references|downloads/\w+)/[^/]+")
_METHOD = re.compile(r"(?<=/seed-)(\d+/(?:explain|calibrate))/[^/]+")
_COSTLY = ("runs", "ranking")
"""In these folders, two levels of names come first. The jobs elsewhere are cheap, or have a cache of their own."""


def copy_twin(
    settings: StageSettings,
    inputs: dict[str, str],
    holds: Callable[[Provenance], bool],
    root: Path,
    key: str,
    out: Path,
) -> tuple[Path, Provenance] | None:
    """Copy a result that was made from the same settings and content into `out`. Returns its place and its record.

    `holds` says whether the files and methods that a job came upon while it ran are still as they were.
    """
    spec = plain(settings.spec())
    for folder in _namesakes(root, key):
        record = find_provenance(folder)
        if not record or record.spec != spec or _roles(record.inputs) != _roles(inputs):
            continue
        # A plug-in can depend on what no record shows, such as a server, so a new study runs it anew.
        if record.has_plugins and not folder.is_relative_to(root):
            continue
        # Two studies that differ only in their device are there to compare the devices.
        if record.device_asked not in (None, settings.model_device()) or not holds(record):
            continue
        try:
            shutil.copytree(folder, out, copy_function=shutil.copyfile)
            if not record.damage(out):
                return folder, _under_own_name(record, settings.at.method, out)
        except OSError:
            pass  # Its own study has just replaced it.
        shutil.rmtree(out, ignore_errors=True)
    return None


def _namesakes(root: Path, key: str) -> Iterator[Path]:
    top, *below = key.split("/")
    if top in _COSTLY:
        pattern = _METHOD.sub(r"\1/*", "/".join([top, "*", "*", *map(glob.escape, below[2:])]))
        yield from (folder for folder in sorted(root.parent.glob(f"*/{pattern}")) if folder != root / key)


def _roles(inputs: dict[str, str]) -> list[tuple[str, str]]:
    """Each input's digest, with its key less the names of the data set, the model and the method."""
    return sorted((_METHOD.sub(r"\1", _NAMES.sub("", key)), digest) for key, digest in inputs.items())


def _under_own_name(record: Provenance, method: str, out: Path) -> Provenance:
    """Of a method's files, only the values have its name in them."""
    if record.method == method or result_files.VALUES not in record.outputs:
        return record
    result_files.write_values(
        out, (row | {"method": method} for row in pq.read_table(out / result_files.VALUES).to_pylist())
    )
    return record.model_copy(
        update={"outputs": record.outputs | {result_files.VALUES: sha256_file(out / result_files.VALUES)}}
    )
