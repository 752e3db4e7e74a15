"""Computing one job's result, so that its folder appears whole and with its `provenance.json`, or not at all."""

import os
import resource
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import TextIO, get_origin, get_type_hints

from attriflow.cache.chunks import SavedChunks
from attriflow.cache.code_hashes import code_files
from attriflow.cache.edits_during_run import refusing_edits
from attriflow.cache.finished import JobInputs, digests_by_key
from attriflow.cache.job import StageSettings
from attriflow.cache.packages import installed_packages
from attriflow.cache.portions import portion_of
from attriflow.cache.provenance import FORMAT_VERSION, Provenance, find_provenance, hash_outputs, software
from attriflow.cache.reads.dependencies import noting_dependencies
from attriflow.cache.scratch import replace_output, scratch_folder
from attriflow.cache.staleness import starting_paths
from attriflow.files import plain
from attriflow.run.activity import Activity
from attriflow.stages.common.running_job import RunningJob


def read_settings(stage: ModuleType, settings_json: str) -> StageSettings:
    """Read a job's settings into the class that the stage's `run` function is annotated with."""
    settings_class: type[StageSettings] = get_type_hints(stage.run)["settings"]
    return settings_class.model_validate_json(settings_json)


def run_stage(
    stage: ModuleType, settings: StageSettings, inputs: JobInputs, root: Path, key: str, threads: int, terminal: TextIO
) -> None:
    """Compute the result of the job with this key, and put it into the study at `root`."""
    started, spec = time.time(), plain(settings.spec())

    def provenance_of(folder: Path) -> Provenance:
        """The job's provenance so far, with the files in `folder` as its outputs."""
        refuse_edits()
        dependencies = dependencies_so_far()
        if settings.model_device():
            job.facts.peak_gpu_memory_mb = _peak_gpu_memory_mb()
        return Provenance.model_validate(
            {
                "format_version": FORMAT_VERSION,
                "stage": settings.stage,
                **settings.at.model_dump(exclude_defaults=True),
                "spec": spec,
                "inputs": digests_by_key(inputs),
                "portion": portion_of(settings, inputs),
                "outputs": hash_outputs(folder),
                "published": hash_outputs(job.published),
                "opened": dependencies.opened,
                "variables": dependencies.variables,
                "data_files": dependencies.data_files,
                "read_from": starting_paths(settings),
                "has_plugins": dependencies.has_plugins,
                "code_files": code_files(*settings.costly_code(), with_training=settings.stage == "finetune"),
                "device_asked": settings.model_device(),
                **job.facts.model_dump(exclude_unset=True),
                **software(),
                "packages": installed_packages() | dependencies.packages,
                "threads": threads,
                "started": started,
                "seconds": time.time() - started,
                "peak_memory_mb": _peak_memory_mb(),
            }
        )

    chunks = SavedChunks(root, key, settings, inputs, provenance_of, is_forced=key in Activity(root).forced_jobs())
    with scratch_folder(root) as scratch:
        job = RunningJob(root, key, scratch, terminal, chunks)
        if settings.uses_torch():
            job.facts.cpu_capability = _set_up_torch(threads)
        with refusing_edits(settings, root) as refuse_edits, noting_dependencies(settings, root) as dependencies_so_far:
            stage.run(settings, _typed_inputs(stage, inputs), job)
        provenance = chunks.with_earlier_attempts(provenance_of(job.out))
        if settings.stage == "prepare":
            _keep_first_spec_of_unchanged_split(provenance, find_provenance(root / key))
        provenance.save(job.out)
        for published in job.published.iterdir():
            replace_output(published, root / published.name)
        replace_output(job.out, root / key)
    chunks.delete()


def _keep_first_spec_of_unchanged_split(split: Provenance, earlier: Provenance | None) -> None:
    """If a split was drawn again with the same settings and files, keep the settings as they were first stored.

    The MLflow runs that the oldest releases made are identified by that form.
    """
    if earlier and earlier.spec["dataset"] == split.spec["dataset"] and earlier.outputs == split.outputs:
        split.former_spec = earlier.first_spec


def _typed_inputs(stage: ModuleType, inputs: JobInputs) -> object:
    """Build the `inputs` argument of the stage's `run` function, which is a dataclass of finished jobs.

    A field whose type is a list gets all the jobs of that name. Any other field gets the first, or None.
    """
    inputs_class = get_type_hints(stage.run)["inputs"]
    hints = get_type_hints(inputs_class)
    fields = {
        name: jobs if get_origin(hints[name]) is list else next(iter(jobs), None) for name, jobs in inputs.items()
    }
    return inputs_class(**fields)


def _peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def _peak_gpu_memory_mb() -> int | None:
    import torch

    if not torch.cuda.is_initialized():
        return None
    return max(map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))) >> 20


def _set_up_torch(threads: int) -> str:
    """Make torch repeatable on this many threads, and return the instruction set that it uses, such as AVX2."""
    import torch
    from threadpoolctl import threadpool_limits

    # cuBLAS reads this at its first call, and repeats its results only with it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    torch.set_num_threads(threads)
    threadpool_limits(1, "blas")  # NumPy's share of the work is small, and its threads would fight torch's.
    return torch.backends.cpu.get_cpu_capability()
