"""Giving a job a stored result in place of computing it. The code calls this "taking over" the result.

A job can take over two kinds of result that were made with its settings:

- its own earlier result, if its inputs have changed only in parts that it does not use, such as other examples;
- the result of a "twin", which is the same job under another name of a model, a data set, a method or a study.

Both are looked for before any job starts. A job whose inputs had to be computed first looks again when its turn comes.
"""

import glob
import hashlib
import io
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from attriflow.cache.file_hashes import HashFile
from attriflow.cache.finished import FinishedJob, JobInputs, digests_by_key
from attriflow.cache.job import StageSettings
from attriflow.cache.page_notice import set_notice
from attriflow.cache.portions import VALUES_PATTERN, explanation_hashes, portion_of, taken_whole
from attriflow.cache.provenance import Portion, Provenance, find_provenance
from attriflow.cache.scratch import replace_output, scratch_folder
from attriflow.cache.staleness import changed_dependency
from attriflow.cache.upgrade import upgrade_spec
from attriflow.errors import AttriflowError
from attriflow.files import plain, sha256_file

_TWIN_FOLDERS = {
    # A new study downloads the latest revision and draws its splits with today's code, so these stay within a study.
    "download_model": "{study}/downloads/models/*",
    "prepare": "{study}/data/*/{last}",
    "rank": "*/ranking/*/*",
    "finetune": "*/runs/*/*/seed-{seed}/model",
    "predict": "*/runs/*/*/seed-{seed}/predict",
    "calibrate": "*/runs/*/*/seed-{seed}/calibrate/*",
    "explain": "*/runs/*/*/seed-{seed}/explain/*/{last}",
    "evaluate": "*/runs/*/*/seed-{seed}/evaluate/{metric}/*/{last}",
}
"""For each stage, a glob below `results/` for the jobs that may be the same job under other names. `last` is the end of
the job's own folder: a split's name, or the number of a shard of the test examples."""
_DATASET_AND_MODEL = re.compile(r"^(runs/[^/]+|data|references|downloads/\w+)/[^/]+")
_METHOD = re.compile(r"^(/seed-\d+/(?:explain|calibrate))/[^/]+")


class SourceChangedError(AttriflowError):
    """A result changed between the moment when it was chosen for reuse and the moment when it was copied."""


@dataclass(frozen=True)
class Reuse:
    """The stored result that one job gets in place of computing it, and what must be done to put it in place."""

    source: FinishedJob
    """The result to reuse. Its `folder` is where the files lie now, while its `key` and `provenance` are the receiving
    job's."""
    needs_copy: bool
    """False if the files are in the job's own folder already, and only its provenance has to be saved."""
    rewritten: dict[str, bytes] = field(default_factory=dict)
    """If methods were renamed: the new content of each `values*.parquet` table, by the file's name."""


class ReuseFinder:
    """Finds stored results that the jobs of one study can reuse, in that study or in the others beside it.

    It reads the provenance of other jobs only once.
    """

    def __init__(self, root: Path, hash_file: HashFile) -> None:
        self._root, self._hash_file = root, hash_file
        self._twins: dict[str, list[tuple[Path, Provenance]]] = {}

    def find(self, key: str, settings: StageSettings, inputs: JobInputs) -> Reuse | None:
        """An intact stored result that equals what this job would compute, or None if there is none. Writes nothing."""
        if not settings.IS_REUSABLE:
            return None
        job = _JobToDo(key, settings, inputs)
        for folder, provenance in self._candidates(key, settings):
            is_twin = folder != self._root / key
            upgrade_spec(provenance, job.spec, folder)
            if (
                job.has_settings_of(provenance)
                and (new_names := job.method_names_for(provenance, is_twin)) is not None
                and not changed_dependency(provenance, settings, inputs, self._hash_file)
                and not provenance.damage(folder, self._hash_file)
            ):
                rewritten = _values_with_new_names(folder, provenance, new_names)
                taken_over = job.provenance_from(provenance, rewritten)
                if is_twin:
                    taken_over.reused_from = provenance.reused_from or folder.relative_to(self._root.parent).as_posix()
                needs_copy = is_twin or bool(rewritten)
                return Reuse(FinishedJob(key, folder, taken_over), needs_copy, rewritten)
        return None

    def _candidates(self, key: str, settings: StageSettings) -> Iterator[tuple[Path, Provenance]]:
        """The job's own earlier result, and then the results that may be those of the same job under other names."""
        if earlier := find_provenance(self._root / key):
            yield self._root / key, earlier
        for folder, provenance in self._results_at(key, settings):
            # A plug-in can depend on what no provenance shows, such as a server, so a new study runs it anew.
            is_another_studys_plugin = provenance.has_plugins and not folder.is_relative_to(self._root)
            # Two studies that differ only in their device are there to compare the devices.
            has_same_device = provenance.device_asked in (None, settings.model_device())
            if folder != self._root / key and has_same_device and not is_another_studys_plugin:
                yield folder, provenance

    def _results_at(self, key: str, settings: StageSettings) -> list[tuple[Path, Provenance]]:
        if settings.stage not in _TWIN_FOLDERS:
            return []
        names = {"study": self._root.name, "metric": settings.at.metric, "last": Path(key).name}
        escaped = {placeholder: glob.escape(name) for placeholder, name in names.items()}
        pattern = _TWIN_FOLDERS[settings.stage].format(seed=settings.at.seed, **escaped)
        if pattern not in self._twins:
            folders = sorted(self._root.parent.glob(pattern))
            self._twins[pattern] = [(folder, stored) for folder in folders if (stored := find_provenance(folder))]
        return self._twins[pattern]


class _JobToDo:
    """A job that has no up-to-date result. Stored results are compared with it, to find one that it can reuse."""

    def __init__(self, key: str, settings: StageSettings, inputs: JobInputs) -> None:
        self.key, self.settings, self.inputs = key, settings, inputs
        self.spec, self.digests = plain(settings.spec()), digests_by_key(inputs)

    @cached_property
    def portion(self) -> Portion | None:
        """Hashes of the part of its inputs that the job uses, or None if it uses all.

        Lazy, since this reads the examples.
        """
        return portion_of(self.settings, self.inputs)

    def has_settings_of(self, stored: Provenance) -> bool:
        """Whether the stored result was made with this job's settings.

        The setting `rows` may differ if the result has a hash of its examples, since that hash is compared instead.
        """
        if stored.portion:
            return stored.spec | {"rows": None} == self.spec | {"rows": None}
        return stored.spec == self.spec

    def method_names_for(self, stored: Provenance, is_twin: bool) -> dict[str, str] | None:
        """Map the methods' names in a stored result to their names in this job, or return None if it cannot be reused.

        It cannot if it was made from other inputs, or if a renamed method is named in a file that cannot be rewritten.
        An empty mapping means that it can be reused as it is. `is_twin` is true for a result in another job's folder.
        """
        own_method = {stored.method: self.settings.at.method} if stored.method else {}
        has_same_inputs = (
            _by_role(stored.inputs) == _by_role(self.digests) if is_twin else stored.inputs == self.digests
        )
        if has_same_inputs and stored.spec == self.spec:
            return own_method
        if not stored.portion or not taken_whole(self.inputs) <= set(stored.inputs.values()):
            return None
        evaluated_methods = _paired_by_hash(stored.portion.explanations, explanation_hashes(self.inputs))
        if evaluated_methods is None or not self.portion or self.portion.shared != stored.portion.shared:
            return None
        is_renamed = any(old != new for old, new in evaluated_methods.items())
        if is_renamed and not self.settings.names_methods_only_in_values():
            return None
        return own_method | evaluated_methods

    def provenance_from(self, stored: Provenance, rewritten: dict[str, bytes]) -> Provenance:
        """The provenance that this job gets by reusing `stored`: a copy with the job's names, settings and inputs."""
        changes = {name: value for name, value in self.settings.at if getattr(stored, name) != value}
        # An equal spec stays as it was written: JSON tells 16 from 16.0, and MLflow's runs are known by its hash.
        changes |= {"spec": stored.spec if stored.spec == self.spec else self.spec, "inputs": self.digests}
        changes["outputs"] = stored.outputs | {name: hashlib.sha256(new).hexdigest() for name, new in rewritten.items()}
        if stored.portion:
            changes["portion"] = Portion(shared=stored.portion.shared, explanations=explanation_hashes(self.inputs))
        return stored.model_copy(update=changes)


def _by_role(digests: dict[str, str]) -> list[tuple[str, str]]:
    """Sorted pairs of each input job's role and hash, by which the inputs of renamed jobs can be compared.

    A role is a key without the names of the data set, the model and the method: `data/sst2/test` gives `/test`.
    """
    return sorted((_METHOD.sub(r"\1", _DATASET_AND_MODEL.sub("", key)), digest) for key, digest in digests.items())


def _paired_by_hash(old_hashes: dict[str, str], new_hashes: dict[str, str]) -> dict[str, str] | None:
    """Map each old name to the new name that has the same hash. None unless both sides hold the same hashes."""
    if sorted(old_hashes.values()) != sorted(new_hashes.values()):
        return None
    old_names = sorted(old_hashes, key=lambda name: (old_hashes[name], name))
    new_names = sorted(new_hashes, key=lambda name: (new_hashes[name], name))
    return dict(zip(old_names, new_names, strict=True))


def _values_with_new_names(folder: Path, provenance: Provenance, new_names: dict[str, str]) -> dict[str, bytes]:
    """The new content of each of a result's `values*.parquet` tables, with the methods renamed.

    Empty if no name changes. No other file of a reusable result holds the name under which the config lists a method.
    """
    if all(old == new for old, new in new_names.items()):
        return {}
    import pyarrow as pa
    import pyarrow.parquet as pq

    rewritten = {}
    for file in filter(VALUES_PATTERN.fullmatch, provenance.outputs):
        values, content = pq.read_table(folder / file), io.BytesIO()
        methods = pa.array([new_names[name] for name in values["method"].to_pylist()], pa.string())
        pq.write_table(values.set_column(values.schema.get_field_index("method"), "method", methods), content)
        rewritten[file] = content.getvalue()
    return rewritten


def reuse_if_possible(
    root: Path, key: str, settings: StageSettings, inputs: JobInputs, hash_file: HashFile = sha256_file
) -> str | None:
    """Put a matching stored result into the job's folder, and return a phrase for the terminal, such as "unchanged".

    Return None if there is no such result, so that the job must be computed.
    """
    try:
        reuse = ReuseFinder(root, hash_file).find(key, settings, inputs)
        if reuse is None:
            return None
        take_over([reuse], root)
    except (OSError, SourceChangedError):  # The source's own study has just replaced it.
        return None
    source = reuse.source.folder
    return "unchanged" if source == root / key else f"copied from {source}, which has the same settings and inputs"


def take_over(reuses: Sequence[Reuse], root: Path) -> list[FinishedJob]:
    """Put the reused results into their jobs' folders in the study at `root`, and return those jobs."""
    finished = [FinishedJob(reuse.source.key, root / reuse.source.key, reuse.source.provenance) for reuse in reuses]
    with scratch_folder(root) as scratch:
        # All are copied before any is replaced, since two models that swap their names are each other's source.
        copies = [_copy(reuse, scratch / str(n)) if reuse.needs_copy else None for n, reuse in enumerate(reuses)]
        for job, copy in zip(finished, copies, strict=True):
            if copy:
                replace_output(copy, job.folder)
            else:
                job.provenance.save(job.folder)
                set_notice((root / name for name in job.provenance.published), is_out_of_date=False)
    return finished


def _copy(reuse: Reuse, destination: Path) -> Path:
    source = reuse.source
    shutil.copytree(source.folder, destination, copy_function=shutil.copyfile)
    for file, content in reuse.rewritten.items():
        (destination / file).write_bytes(content)
    if source.provenance.damage(destination):
        raise SourceChangedError(f"{source.folder} changed while it was copied. Run the study again.")
    source.provenance.save(destination)
    return destination
