"""Running one job: its inputs are checked, and its output appears whole or not at all."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TextIO, get_origin, get_type_hints

from attriflow.cache import provenance
from attriflow.cache.code_hashes import code_files
from attriflow.cache.dependencies import noting_dependencies
from attriflow.cache.finished import FinishedJob
from attriflow.cache.freshness import changed_method, changed_read, difference, read_from
from attriflow.cache.packages import are_installed, installed_packages
from attriflow.cache.portions import portion_of
from attriflow.cache.reuse import copy_twin
from attriflow.cache.watch import unchanged_files
from attriflow.files import plain
from attriflow.stages.running_job import RunningJob
from attriflow.study.plan.stage_settings import StageSettings

Given = dict[str, list[FinishedJob]]
"""A job's inputs, under the names that its rule gives them."""


def read_settings(stage: ModuleType, text: str) -> StageSettings:
    kind: type[StageSettings] = get_type_hints(stage.run)["settings"]
    return kind.model_validate_json(text)


def is_unchanged(folder: Path, settings: StageSettings, given: Given) -> bool:
    """Whether the jobs before have run again, but written just what this job's result was made from."""
    record = provenance.find_provenance(folder)
    return record is not None and not (
        difference(record, plain(settings.spec()), _digests(given))
        or not _holds(record, settings, given)
        or record.damage(folder)
    )


def _holds(record: provenance.Provenance, settings: StageSettings, given: Given) -> bool:
    """Whether the files and methods that the job came upon while it ran are still as they were."""
    return not changed_read(record, settings) and not changed_method(record, given.get("explanations", ()))


def keep(settings: StageSettings, given: Given, root: Path, key: str) -> bool:
    """Keep the job's result if its inputs have changed only outside its own portion of them."""
    if not (earlier := _earlier(settings, given, root, key)) or earlier.provenance.portion != portion_of(
        settings, given
    ):
        return False
    update = {"spec": plain(settings.spec()), "inputs": _digests(given)}
    earlier.provenance.model_copy(update=update).save(earlier.folder)
    return True


def _earlier(settings: StageSettings, given: Given, root: Path, key: str) -> FinishedJob | None:
    """The job's last result, if its settings still hold. A shard's limits do not count, since its examples do."""
    record = provenance.find_provenance(root / key)
    if not record or not record.portion or record.spec | {"rows": None} != plain(settings.spec()) | {"rows": None}:
        return None
    if not _holds(record, settings, given) or record.damage(root / key):
        return None
    return FinishedJob(key, root / key, record)


def _to_build_on(settings: StageSettings, given: Given, job: RunningJob) -> FinishedJob | None:
    """One record must stand for the old values and the new, so both need the same libraries and device."""
    if not job.portion or not job.portion.explanations:
        return None
    now = job.portion.shared, settings.model_device()
    # A plug-in's group is named after it, so its values may lie under its former name.
    own = Path(job.key)
    others = sorted((job.root / own.parents[1]).glob(f"*/{own.name}"))
    for key in (job.key, *(folder.relative_to(job.root).as_posix() for folder in others)):
        if (earlier := _earlier(settings, given, job.root, key)) and (then := earlier.provenance.portion):
            has_any = set(then.explanations.values()) & set(job.portion.explanations.values())
            if (
                has_any
                and (then.shared, earlier.provenance.device_asked) == now
                and are_installed(earlier.provenance.packages)
            ):
                return earlier
    return None


def reuse(settings: StageSettings, given: Given, root: Path, key: str) -> Path | None:
    """Take the result of a job that differs from this one only in names, and return that job's folder."""
    with _scratch(root) as scratch:
        holds = partial(_holds, settings=settings, given=given)
        if not (found := copy_twin(settings, _digests(given), holds, root, key, scratch / "out")):
            return None
        twin, record = found
        own = settings.at.model_dump(exclude_defaults=True) | {"inputs": _digests(given)}
        own["reused_from"] = record.reused_from or twin.relative_to(root.parent).as_posix()
        record.model_copy(update=own).save(scratch / "out")
        _replace(scratch / "out", root / key)
    return twin


@contextmanager
def _scratch(root: Path) -> Iterator[Path]:
    (root / ".scratch").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root / ".scratch", ignore_cleanup_errors=True) as scratch:
        yield Path(scratch)


def run_job(
    stage: ModuleType,
    settings: StageSettings,
    given: Given,
    root: Path,
    key: str,
    threads: int,
    terminal: TextIO,
    anew: bool = False,
) -> None:
    started = time.time()
    with _scratch(root) as scratch:
        job = RunningJob(root, key, scratch, terminal)
        job.portion = portion_of(settings, given)
        job.earlier = None if anew else _to_build_on(settings, given, job)
        if settings.uses_torch():
            job.facts.cpu_capability = _set_up_torch(threads)
        if job.earlier:
            job.facts.method_code = job.earlier.provenance.method_code
        with unchanged_files(settings, root), noting_dependencies(settings, root) as dependencies:
            stage.run(settings, _typed_inputs(stage, given), job)
        if settings.model_device():
            job.facts.peak_gpu_memory_mb = _peak_gpu_memory_mb()
        earlier_packages = job.earlier.provenance.packages if job.earlier else {}
        earlier_variables = job.earlier.provenance.variables if job.earlier else None
        record = {
            "format_version": provenance.FORMAT_VERSION,
            "stage": settings.stage,
            **settings.at.model_dump(exclude_defaults=True),
            "spec": plain(settings.spec()),
            "inputs": _digests(given),
            "portion": job.portion,
            "outputs": provenance.hash_outputs(job.out),
            "published": provenance.hash_outputs(job.published),
            "opened": (job.earlier.provenance.opened if job.earlier else {}) | dependencies.opened,
            "variables": (earlier_variables or {}) | dependencies.variables,
            "data_files": dependencies.data_files,
            "read_from": read_from(settings),
            "has_plugins": dependencies.has_plugins,
            "code_files": code_files(*settings.costly_code(), with_training=settings.stage == "finetune"),
            "device_asked": settings.model_device(),
            **job.facts.model_dump(exclude_unset=True),
            **provenance.software(),
            "packages": installed_packages() | earlier_packages | dependencies.packages,
            "threads": threads,
            "started": started,
            "seconds": time.time() - started,
            "peak_memory_mb": _peak_memory_mb(),
        }
        if settings.stage == "prepare":
            record |= _spec_of_the_same_split(root / key, job.out, plain(settings.spec()))
        provenance.Provenance.model_validate(record).save(job.out)
        for finished in job.published.iterdir():
            _replace(finished, root / finished.name)
        _replace(job.out, root / key)


def _spec_of_the_same_split(folder: Path, out: Path, spec: provenance.Spec) -> dict[str, provenance.Spec]:
    """MLflow's oldest runs know a split by its first spec. A split that is drawn again unchanged keeps that spec."""
    earlier = provenance.find_provenance(folder)
    if earlier and earlier.spec["dataset"] == spec["dataset"] and earlier.outputs == provenance.hash_outputs(out):
        return {"former_spec": earlier.first_spec}
    return {}


def _typed_inputs(stage: ModuleType, given: Given) -> object:
    """The stage's own dataclass of inputs. Each field is a result, an optional one, or a list of them."""
    kind = get_type_hints(stage.run)["inputs"]
    hints = get_type_hints(kind)
    return kind(
        **{name: found if get_origin(hints[name]) is list else next(iter(found), None) for name, found in given.items()}
    )


def _digests(given: Given) -> dict[str, str]:
    return {result.key: result.provenance.digest for results in given.values() for result in results}


def _replace(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination.is_dir():
        destination.rename(source.with_name(f"{source.name}.old"))
    source.replace(destination)


def _peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def _peak_gpu_memory_mb() -> int | None:
    import torch

    if not torch.cuda.is_initialized():
        return None
    return max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))) >> 20


def _set_up_torch(threads: int) -> str:
    """Returns the instructions that torch uses on this processor."""
    import torch
    from threadpoolctl import threadpool_limits

    # cuBLAS reads this at its first call, and repeats its results only with it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(threads)
    threadpool_limits(1, "blas")  # NumPy's share of the work is small, and its threads would fight torch's.
    return torch.backends.cpu.get_cpu_capability()
