"""The checks that keep a user's own Snakemake rules and targets from meeting missing or outdated files of the study."""

from collections.abc import Container
from pathlib import Path

from snakemake.workflow import Workflow

from attriflow.errors import AttriflowError, suggest
from attriflow.run import snakemake_patches


def refuse_writers_of_inputs(workflow: Workflow, outputs: Container[str], read_paths: set[Path]) -> None:
    """Raise if a job of the user's will write at `read_paths`, the user's files and folders that the study reads.

    The study was planned from their present content, so its results would be out of date and count as current.
    """
    for job in snakemake_patches.users_jobs(workflow, outputs):
        for output in job.output:
            written = Path(output).resolve()
            if any(written.is_relative_to(path) or path.is_relative_to(written) for path in read_paths):
                raise AttriflowError(
                    f"The rule '{job.rule.name}' writes {output}, which the study reads before any job starts. "
                    f"Run Snakemake with the target {output} first, and then run the study."
                )


def require_requested_files(workflow: Workflow, outputs: Container[str], pending: Container[str]) -> None:
    """Raise if a target or a user's input is missing from the study's folder that should hold it, such as `figures/`.

    `pending` has the outputs that are still to be written, of which nothing can be said yet.
    """
    for file in map(Path, sorted(snakemake_patches.requested_files(workflow, outputs))):
        folder = snakemake_patches.output_with(file.as_posix(), outputs)
        if folder and folder not in pending and not file.exists():
            names = [other.name for other in file.parent.glob("[!.]*")]
            raise AttriflowError(f"The study makes no {file}. {suggest(file.name, names)}")
