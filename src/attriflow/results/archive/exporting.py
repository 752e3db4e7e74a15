"""Writing a finished study's archive: a zip file in the RO-Crate format, which lists each file with its hash."""

import mimetypes
import mmap
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from shutil import copyfileobj

from packaging.utils import canonicalize_name

from attriflow.cache.finished import FinishedJobs
from attriflow.cache.freshness import assess
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path, sha256_file, write_text
from attriflow.results.archive.identity import AuthorIdentity
from attriflow.results.archive.layout import CONFIG, LOCK, README, ArchiveLayout, ExportOptions
from attriflow.results.archive.project import ProjectWriter
from attriflow.results.archive.readme import readme
from attriflow.results.archive.recorded import ResultsWriter
from attriflow.results.archive.scrubbing import FILL_IN, Scrubber, secret_options
from attriflow.results.origins import Origins
from attriflow.results.unpacking import RECORDED, require_within_limits
from attriflow.stages.aggregate import aggregated_jobs
from attriflow.study.config.study import Study
from attriflow.study.plan.stage_settings import SummarySettings
from attriflow.study.plan.study_plan import Plan


def export(plan: Plan, output: Path, options: ExportOptions, lock: Path, hosts: list[str]) -> list[str]:
    """Write the archive of a finished study to `output`, and return the notes that its author should read.

    `lock` is attriflow's `requirements.lock`. `hosts` are the machines that ran the study, which an anonymous archive
    hides.
    """
    state = assess(plan)
    tables = state.current.get("aggregate")
    if not tables:
        fault = "is out of date" if (plan.root / "aggregate").exists() else "has not finished"
        raise AttriflowError(
            "\n".join([f"The study '{plan.study.name}' {fault}. Run it to its end.", *state.changes()])
        )
    jobs_in_tables = aggregated_jobs(plan.root, tables)
    current_jobs = FinishedJobs(state.current.values())
    layout = ArchiveLayout(plan.study, current_jobs, options.with_files)
    recorded_names = [*hosts, *_recorded_names(plan.study, current_jobs)]
    identity = AuthorIdentity.find(layout.places, recorded_names) if options.anonymous else AuthorIdentity([], [])
    scrubber = Scrubber(
        layout.places, _endpoints(plan.study), identity.names, options.anonymous, secret_options(plan.study)
    )
    with atomic_path(output) as partial, tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as scratch:
        folder = Path(scratch)
        project = ProjectWriter(folder, layout, scrubber, options)
        project.write(plan.study, current_jobs)
        settings = plan.settings("aggregate", SummarySettings)
        results = ResultsWriter(
            folder / RECORDED, settings, jobs_in_tables, scrubber, options, project.altered, set(layout.withheld)
        )
        origins = results.write(tables)
        lock_text = _with_plugin_packages(lock.read_text("utf-8"), origins)
        write_text(folder / LOCK, lock_text)
        write_text(folder / README, readme(origins, project, lock_text))
        _write_crate(folder, origins)
        _require_no_secret(folder, scrubber.distinctive_secrets)
        _pack(folder, partial, str(output))
    return list(_notes(project, identity))


def _recorded_names(study: Study, finished: FinishedJobs) -> Iterator[str]:
    """Yield further names for an anonymous archive to hide.

    They are the git commits that the study's jobs ran at, and the hosts of the language-model APIs that the config
    names for ranking words.
    """
    yield from {job.provenance.commit.removesuffix("-dirty") for job in finished.select() if job.provenance.commit}
    yield from (address.split("/")[2].partition(":")[0] for address in _endpoints(study))


def _endpoints(study: Study) -> list[str]:
    references = (reference for dataset in study.datasets.values() for reference in dataset.references.values())
    return [reference.endpoint for reference in references if reference.endpoint]


def _with_plugin_packages(lock: str, origins: Origins) -> str:
    """`lock`, the text of `requirements.lock`, plus a pin for each package that the jobs used and that it lacks.

    Those are the packages that plug-ins import. If jobs used different versions, the latest job's version counts.
    """
    locked = {canonicalize_name(line.partition("==")[0]) for line in lock.splitlines()}
    jobs = sorted(origins.jobs.values(), key=lambda job: job.started)
    versions = {name: version for job in jobs for name, version in job.packages.items() if name not in locked}
    pins = [f"{name}=={version}\n" for name, version in sorted(versions.items())]
    return "".join([lock, "# What the plug-ins import.\n", *pins]) if pins else lock


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _require_no_secret(folder: Path, secrets: list[str]) -> None:
    """Raise an error if a file in `folder` still holds one of `secrets`, such as an API key.

    Data files and binary files are copied unaltered, and may hold one.
    """
    if not secrets:
        return
    for file in _files(folder):
        if not file.stat().st_size:
            continue  # An empty file cannot be mapped into memory.
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if any(content.find(secret.encode()) >= 0 for secret in secrets):
                raise AttriflowError(
                    f"{file.relative_to(folder)} holds the value of a secret option, and cannot be altered. "
                    "Take the secret out of it, or export without that file."
                )


def _write_crate(folder: Path, origins: Origins) -> None:
    """Write the RO-Crate metadata, which lists each file in `folder` with its hash."""
    from rocrate.model import ContextEntity
    from rocrate.rocrate import ROCrate

    crate = ROCrate()
    crate.name = f"The attriflow study {origins.config['name']}"
    crate.license = "Its authors have stated no licence."
    crate.description = f"A comparison of attribution methods. {README} says how to check and repeat it."
    for file in _files(folder):
        properties = {"name": file.name, "sha256": sha256_file(file), "contentSize": str(file.stat().st_size)}
        properties["encodingFormat"] = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
        crate.add_file(file, file.relative_to(folder), properties=properties)
    tool = {"@type": "SoftwareApplication", "name": "attriflow", "version": origins.jobs["aggregate"].attriflow}
    run = crate.add_action(
        crate.add(ContextEntity(crate, "#attriflow", tool)),
        "#run",
        object=[crate.get(CONFIG)],
        result=[crate.get(f"{RECORDED}/{name}") for name in origins.files],
    )
    crate.root_dataset["mentions"] = run
    crate.metadata.write(folder)


def _pack(folder: Path, archive: Path, place: str) -> None:
    """Zip the folder, without the files' times, which would tell the author's time zone."""
    files = _files(folder)
    require_within_limits(len(files), sum(file.stat().st_size for file in files), place)
    with zipfile.ZipFile(archive, "w") as packed:
        for file in files:
            member = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            member.compress_type = zipfile.ZIP_DEFLATED
            member.external_attr = 0o100644 << 16  # A regular file that everyone may read.
            member.file_size = file.stat().st_size
            with file.open("rb") as source, packed.open(member, "w") as destination:
                copyfileobj(source, destination)


def _notes(project: ProjectWriter, identity: AuthorIdentity) -> Iterator[str]:
    """The lines that tell the author what the archive holds and lacks, and what to read before sharing it."""
    options = project.options
    if project.copied:
        yield f"Plug-ins, their modules, and the files that you named: {', '.join(project.copied)}."
    if project.secret_places:
        yield f"Secrets were removed, and a reader must replace each {FILL_IN}: {', '.join(project.secret_places)}."
    if project.with_secrets_removed:
        yield f"Their values were removed from {', '.join(project.with_secrets_removed)} too."
    if project.lacking:
        yield f"Not in it, so that a reader must bring them: {', '.join(project.lacking)}."
    if project.layout.withheld:
        yield "Of what the plug-ins read, only code goes in. `--with-file FILE` adds a file that holds no secret."
    if project.lacking_pictures:
        yield f"Nor are the pictures in it that lie outside the folders of {', '.join(project.lacking_pictures)}."
    if project.with_absolute_paths:
        files = ", ".join(project.with_absolute_paths)
        yield f"Warning: {files} names a whole path of this machine, which a reader must mend."
    if options.with_texts or options.with_weights:
        yield "Check that the licences of the data and the models let you share them."
    if project.altered and options.anonymous:
        yield f"A name or a path was replaced in {', '.join(project.altered)}. Check that the study still runs so."
        yield "A data set, model or method with such a name is renamed in the results too."
    yield "What cannot be judged, and is yours to read:"
    yield f"  - {CONFIG}: the options of methods and metrics, where a secret is known only by its option's name"
    if project.copied:
        yield f"  - the plug-ins' code and files, with any key that is written there: {', '.join(project.copied)}"
    if not options.anonymous:
        return
    yield f"  - {CONFIG}: the names, descriptions, prompts and Hub ids in it; and the examples' ids and labels"
    yield from (f"  - {place}: its name, its comments and any other text in it" for place in project.copied)
    if options.with_texts:
        yield "  - the data sets' texts, and the model's responses"
    if options.with_weights:
        yield "  - the tokenizer beside the weights"
    if identity.ordinary:
        yield f"  - {', '.join(map(repr, identity.ordinary))}: an ordinary word, which is taken only out of paths"
