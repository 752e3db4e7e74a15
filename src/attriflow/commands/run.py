"""`attriflow run`: the packaged workflow, from any folder."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from attriflow.data.textfile import require_file
from attriflow.study.workflow import workflow_folder


def main(arguments: Namespace) -> int:
    default = Path("study.yaml") if Path("study.yaml").exists() else workflow_folder() / "config" / "config.yaml"
    config = arguments.config or default
    require_file(config)
    print(f"Study: {config}", file=sys.stderr, flush=True)
    command = snakemake_command(config, arguments.snakemake)
    # Snakemake takes this process's place, so that signals reach it.
    os.execv(command[0], command)


def snakemake_command(config: Path, options: list[str], **settings: Path) -> list[str]:
    """The config goes by name and not as --configfile, so that our reader opens it and reports its faults."""
    folder, options = workflow_folder(), list(options)
    values = [f"{key}={path.resolve()}" for key, path in {"study_file": config, **settings}.items()]
    own = ["--snakefile", str(folder / "Snakefile")]
    for at, option in enumerate(options[:-1]):
        if option == "--workflow-profile" and not Path(options[at + 1]).exists():
            packaged = folder / "workflow" / "profiles" / Path(options[at + 1]).name
            options[at + 1] = str(packaged) if packaged.exists() else options[at + 1]
    if not any(
        option.startswith(("--cores", "-c", "--jobs", "-j", "--workflow-profile", "--profile")) for option in options
    ):
        own += ["--cores", "all"]
    # A second --config would replace ours, so the two are joined.
    if flag := next((flag for flag in ("--config", "-C") if flag in options), None):
        options[options.index(flag) + 1 : options.index(flag) + 1] = values
    else:
        own = ["--config", *values, *own]
    return [sys.executable, "-m", "snakemake", *own, *options]
