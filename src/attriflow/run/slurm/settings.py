"""The user's `cluster.yaml`: the SLURM account, the partitions, their limits, and the time and memory of each rule."""

import re
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from attriflow.settings import Settings, validate
from attriflow.study.config.loading import merged
from attriflow.study.config.yamlfile import read_yaml

FILE = Path("cluster.yaml")
"""The user's cluster settings. The file lies in the working directory, and holds for all the studies that run there."""
MAY_FIT = "fit_{}"
"""The name of a Snakemake resource, `fit_runtime` or `fit_mem_mb`, that serves as a flag. It is 1 while a rule's time
or memory is only our profile's guess, which a trial run's measurement may replace. It is 0 once the user has set it."""
_SET = "--set-resources"
_ONE_SIZE = re.compile(r"(\w+):(mem_mb|runtime)=")
_SubmittedRule = Literal[
    "prepare",
    "rank",
    "finetune",
    "predict",
    "calibrate",
    "explain",
    "explain_without_model",
    "evaluate",
    "evaluate_without_model",
    "synthetic_experiment",
    "aggregate",
    "report",
]


class Limits(Settings):
    """The memory and the time that each job of one rule asks SLURM for."""

    mem_mb: PositiveInt | None = None
    runtime: PositiveInt | None = None
    """The time limit in minutes. For jobs that run one after another in one SLURM job, the limits are added up."""


class Cluster(Settings):
    """The content of `cluster.yaml`. For a key that is missing, SLURM uses its default."""

    account: str | None = None
    cpu_partition: str | None = None
    gpu_partition: str | None = None
    gpu_model: str | None = None
    constraint: str | None = None
    """The features that the node of a job with a GPU must have, as for `sbatch --constraint`."""
    qos: str | None = None
    jobs: PositiveInt | None = None
    """The most SLURM jobs that a run has in the queue at once, waiting or running."""
    max_runtime: PositiveInt | None = None
    """The most minutes that one SLURM job may ask for, where a QOS or an account allows fewer than the partition."""
    rules: dict[_SubmittedRule, Limits] = {}
    """For each rule, the memory and time that replace those of our Snakemake profile."""

    def resources(self, gpu: bool) -> dict[str, str]:
        """The account and partition for a rule with or without a GPU, under the SLURM plug-in's resource names."""
        resources = {
            "slurm_account": self.account,
            "slurm_partition": self.gpu_partition if gpu else self.cpu_partition,
            "gpu_model": self.gpu_model if gpu else None,
            "constraint": self.constraint if gpu else None,
            "qos": self.qos,
        }
        return {name: value for name, value in resources.items() if value}


def read_cluster() -> Cluster:
    return validate(Cluster, read_yaml(FILE, may_be_empty=True), str(FILE)) if FILE.exists() else Cluster()


def job_limit_options(profile: Path) -> list[str]:
    """Snakemake's options for the key `jobs` of `cluster.yaml`, if it is set and this profile submits to SLURM."""
    jobs, file = read_cluster().jobs, profile / "config.yaml"
    return ["--jobs", str(jobs)] if jobs and file.exists() and read_yaml(file).get("executor") == "slurm" else []


def with_changed_resources(options: list[str], profile: Path) -> list[str]:
    """Add the memory and time limits from `cluster.yaml` to Snakemake's command-line options, as `--set-resources`.

    That option replaces the profile's whole list, GPUs included, so the profile's entries are repeated in it.
    """
    changes = {str(rule): limits.model_dump(exclude_none=True) for rule, limits in read_cluster().rules.items()}
    if not (changes or _SET in options) or not (profile / "config.yaml").exists():
        return options
    resources = read_yaml(profile / "config.yaml").get("set-resources") or {}
    if not isinstance(resources, dict):
        return options  # A profile of the user's sizes, in Snakemake's list notation.
    resources = merged(resources, changes)
    listed = [f"{rule}:{name}={value}" for rule, sizes in resources.items() for name, value in sizes.items()]
    listed += [f"{rule}:{MAY_FIT.format(name)}=0" for rule, name in _sizes_chosen(changes, options)]
    if _SET not in options:
        position = options.index("--workflow-profile")
        return [*options[:position], _SET, *listed, *options[position:]] if listed else options
    position = options.index(_SET) + 1
    return [*options[:position], *listed, *options[position:]]


def _sizes_chosen(changes: dict[str, dict[str, int]], options: list[str]) -> list[tuple[str, str]]:
    """The limits that the user has set in `cluster.yaml` or on the command line, such as `("finetune", "mem_mb")`."""
    chosen = [(rule, name) for rule, sizes in changes.items() for name in sizes]
    return chosen + [(match[1], match[2]) for option in options if (match := _ONE_SIZE.match(option))]
