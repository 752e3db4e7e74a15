"""Running a study with Snakemake: a run's life cycle, its jobs' processes, our patches to Snakemake, and SLURM."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
JOB_PROGRAM = Path(__file__).with_name("job_client.py")
"""The script that each of the study's Snakemake rules runs."""


def workflow_folder() -> Path:
    """The folder that holds the Snakefile: inside an installed package, or at the top of a checkout."""
    return _PACKAGE / "_workflow" if (_PACKAGE / "_workflow" / "Snakefile").exists() else _PACKAGE.parents[1]


SNAKEFILE = str(workflow_folder() / "workflow" / "Snakefile")
"""The installed workflow, for the `snakefile` of a Snakemake `module`."""
