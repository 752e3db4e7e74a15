"""`attriflow run`: start Snakemake on the packaged workflow, from any folder."""

import os
import signal
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from attriflow.limits import require_file
from attriflow.run import cancelling, study_source, workflow_folder
from attriflow.run.slurm.settings import job_limit_options, with_changed_resources
from attriflow.run.slurm.slurm_cli import has_accounting, has_slurm
from attriflow.run.stopping import LAUNCHER


def main(arguments: Namespace) -> int:
    config = arguments.config or default_config()
    require_file(config)
    cancelling.ignore_earlier_requests()
    command = _announce_and_build_command(config, arguments.snakemake, arguments.rehearse)
    # Snakemake takes this process's place, so that signals reach it.
    os.execv(command[0], command)


def default_config() -> Path:
    """The config to use if none is named: `study.yaml` in the working directory, else `config/config.yaml`."""
    return Path("study.yaml") if Path("study.yaml").exists() else study_source.default_config(workflow_folder())


def run_study(config: Path, options: list[str], rehearse: bool) -> int:
    """Run Snakemake on one study until it ends, and return its exit status."""
    return _wait_for(
        subprocess.Popen(
            _announce_and_build_command(config, options, rehearse), env=os.environ | {LAUNCHER: str(os.getpid())}
        )
    )


def _announce_and_build_command(config: Path, options: list[str], rehearse: bool) -> list[str]:
    print(f"{'Rehearsal' if rehearse else 'Study'}: {config}", file=sys.stderr, flush=True)
    return snakemake_command(config, options, rehearse=rehearse)


def _wait_for(snakemake: subprocess.Popen[bytes]) -> int:
    """Wait for Snakemake's exit status. After Ctrl-C or SIGTERM, let it cancel its jobs, and raise KeyboardInterrupt.

    Ctrl-C reaches Snakemake by itself, and SIGTERM is passed on to it.
    """
    received_signals = []

    def stop(number: int, frame: object) -> None:
        received_signals.append(number)
        if number == signal.SIGTERM:
            snakemake.terminate()

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    status = snakemake.wait()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if received_signals:
        raise KeyboardInterrupt
    return status


def has_option(options: list[str], *names: str) -> bool:
    """Whether the command-line words `options` include one of `names`, alone or as `name=value`."""
    return any(option.partition("=")[0] in names for option in options)


def is_dry_run(options: list[str]) -> bool:
    return has_option(options, "-n", "-np", "-nq", "--dry-run", "--dryrun")


def snakemake_command(config: Path, options: list[str], rehearse: bool = False, **paths: Path) -> list[str]:
    """The command line that runs Snakemake on a study, with the user's `options`.

    `paths` become entries of Snakemake's `--config`, and so does the path `config`, as `study_file`. It is not passed
    as `--configfile`, so that attriflow reads the file and words any error about it.
    """
    options = _with_packaged_profiles(options)
    our_options = ["--snakefile", str(workflow_folder() / "Snakefile")]
    if "--workflow-profile" in options[:-1]:
        profile = Path(options[options.index("--workflow-profile") + 1])
        options = with_changed_resources(options, profile)
        our_options += job_limit_options(profile)  # A `--jobs` of the user's comes later, and so overrides it.
    on_slurm = any(Path(option.rpartition("=")[2]).name == "slurm" for option in options)
    if on_slurm and has_slurm() and not has_option(options, "--slurm-status-command") and not has_accounting():
        our_options += ["--slurm-status-command", "squeue"]
    if not any(
        option.startswith(("--cores", "-c", "--jobs", "-j", "--workflow-profile", "--profile")) for option in options
    ):
        our_options += ["--cores", "all"]
    values = [f"{key}={path.resolve().as_uri()}" for key, path in {"study_file": config, **paths}.items()]
    if rehearse:
        values.append("rehearse=1")
    # A second --config would replace ours, so our values join the user's.
    if flag := next((flag for flag in ("--config", "-C") if flag in options), None):
        start = options.index(flag) + 1
        options = [*options[:start], *values, *options[start:]]
    else:
        our_options = ["--config", *values, *our_options]
    return [sys.executable, "-P", "-m", "snakemake", *our_options, *options]


def _with_packaged_profiles(options: list[str]) -> list[str]:
    """Point a `--workflow-profile` that names no existing folder, such as `slurm`, at our profile of that name."""
    options = list(options)
    for index, option in enumerate(options[:-1]):
        profile = Path(options[index + 1])
        if option == "--workflow-profile" and not profile.exists():
            packaged = workflow_folder() / "workflow" / "profiles" / profile.name
            if packaged.exists():
                options[index + 1] = str(packaged)
    return options
