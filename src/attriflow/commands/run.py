"""`attriflow run`: the packaged workflow, from any folder."""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from attriflow.data.readers.textfile import require_file
from attriflow.run import cancelling, workflow_folder
from attriflow.run.slurm.settings import with_changed_resources
from attriflow.run.slurm.slurm_cli import has_accounting, has_slurm
from attriflow.run.stopping import LAUNCHER


def main(arguments: Namespace) -> int:
    config = arguments.config or default_config()
    require_file(config)
    cancelling.ignore_earlier_requests()
    command = _announced(config, arguments.snakemake, arguments.rehearse)
    # Snakemake takes this process's place, so that signals reach it.
    os.execv(command[0], command)


def default_config() -> Path:
    return Path("study.yaml") if Path("study.yaml").exists() else workflow_folder() / "config" / "config.yaml"


def run_study(config: Path, options: list[str], rehearse: bool) -> int:
    """Run Snakemake to its end, and return its status."""
    return _wait_for(
        subprocess.Popen(_announced(config, options, rehearse), env=os.environ | {LAUNCHER: str(os.getpid())})
    )


def _announced(config: Path, options: list[str], rehearse: bool) -> list[str]:
    print(f"{'Rehearsal' if rehearse else 'Study'}: {config}", file=sys.stderr, flush=True)
    return snakemake_command(config, options, rehearse=rehearse)


def _wait_for(snakemake: subprocess.Popen[bytes]) -> int:
    """Snakemake must get to cancel its jobs. Ctrl-C reaches it by itself, and a termination is passed on."""
    stopped = []

    def stop(number: int, frame: object) -> None:
        stopped.append(number)
        if number == signal.SIGTERM:
            snakemake.terminate()

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    status = snakemake.wait()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if stopped:
        raise KeyboardInterrupt
    return status


def has_option(options: list[str], *names: str) -> bool:
    return any(option.partition("=")[0] in names for option in options)


def is_dry_run(options: list[str]) -> bool:
    return has_option(options, "-n", "-np", "-nq", "--dry-run", "--dryrun")


def snakemake_command(config: Path, options: list[str], rehearse: bool = False, **settings: Path) -> list[str]:
    """The config goes by name and not as --configfile, so that our reader opens it and reports its faults."""
    folder, options = workflow_folder(), list(options)
    values = [f"{key}={path.resolve().as_uri()}" for key, path in {"study_file": config, **settings}.items()]
    values += ["rehearse=1"] if rehearse else []
    own = ["--snakefile", str(folder / "Snakefile")]
    for at, option in enumerate(options[:-1]):
        if option == "--workflow-profile" and not Path(options[at + 1]).exists():
            packaged = folder / "workflow" / "profiles" / Path(options[at + 1]).name
            options[at + 1] = str(packaged) if packaged.exists() else options[at + 1]
    if "--workflow-profile" in options[:-1]:
        options = with_changed_resources(options, Path(options[options.index("--workflow-profile") + 1]))
    on_slurm = any(Path(option.rpartition("=")[2]).name == "slurm" for option in options)
    if on_slurm and has_slurm() and not has_option(options, "--slurm-status-command") and not has_accounting():
        own += ["--slurm-status-command", "squeue"]
    if not any(
        option.startswith(("--cores", "-c", "--jobs", "-j", "--workflow-profile", "--profile")) for option in options
    ):
        own += ["--cores", "all"]
    # A second --config would replace ours, so the two are joined.
    if flag := next((flag for flag in ("--config", "-C") if flag in options), None):
        options[options.index(flag) + 1 : options.index(flag) + 1] = values
    else:
        own = ["--config", *values, *own]
    return [sys.executable, "-P", "-m", "snakemake", *own, *options]
