"""The checks that keep a user's own Snakemake rules and targets from meeting missing or outdated files of the study."""

import glob
import re
from collections.abc import Container
from pathlib import Path

from snakemake.workflow import Workflow

from attriflow.errors import AttriflowError, suggest
from attriflow.run import snakemake_patches
from attriflow.study.config.study import Study


def refuse_writers_of_inputs(workflow: Workflow, outputs: Container[str], study: Study) -> None:
    """Raise if a job of the user's will write a file that the study's config names.

    The study was planned from that file's present content, so its results would be out of date and count as current.
    """
    named_paths: list[Path] = []

    def note(path: str) -> str:
        named_paths.append(Path(path))
        return path

    study.model_dump(context=note)
    for job in snakemake_patches.users_jobs(workflow, outputs):
        for output in job.output:
            written = Path(output).resolve()
            if any(_overlap(written, path) for path in named_paths):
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


def _overlap(written: Path, named: Path) -> bool:
    """Whether one path is the other or lies in it. `named` may hold a placeholder, such as `{seed}`."""
    return named.is_relative_to(written) or any(
        path.match(re.sub(r"\{\w+\}", "*", glob.escape(str(named)))) for path in (written, *written.parents)
    )
