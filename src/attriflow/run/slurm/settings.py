"""Where a cluster's jobs go, from `cluster.yaml`."""

import re
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from attriflow.settings import Settings, validate
from attriflow.study.config.loading import merged
from attriflow.study.config.yamlfile import read_yaml

FILE = Path("cluster.yaml")
"""In the working directory, for all the studies that run there."""
TURN = "turn"
"""A resource of which each allocation has one, so that it is sized for one of its jobs at a time."""
MAY_FIT = "fit_{}"
"""A resource that is 1 where the profile's memory or time is only a guess, which measurements may replace."""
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
    """What each job of one rule asks for."""

    mem_mb: PositiveInt | None = None
    runtime: PositiveInt | None = None
    """In minutes. Jobs that share an allocation add up."""


class Cluster(Settings):
    """The names that only this cluster's admins know. Whatever is missing takes SLURM's default."""

    account: str | None = None
    cpu_partition: str | None = None
    gpu_partition: str | None = None
    gpu_model: str | None = None
    qos: str | None = None
    rules: dict[_SubmittedRule, Limits] = {}
    """Changes to the profile's memory and time."""

    def resources(self, gpu: bool) -> dict[str, str]:
        """A rule's resources, as Snakemake's SLURM plugin names them."""
        wanted = {
            "slurm_account": self.account,
            "slurm_partition": self.gpu_partition if gpu else self.cpu_partition,
            "gpu_model": self.gpu_model if gpu else None,
            "qos": self.qos,
        }
        return {name: value for name, value in wanted.items() if value}


def read_cluster() -> Cluster:
    return validate(Cluster, read_yaml(FILE, may_be_empty=True), str(FILE)) if FILE.exists() else Cluster()


def with_changed_resources(options: list[str], profile: Path) -> list[str]:
    """Snakemake's --set-resources replaces the profile's whole list, GPUs included, so a change must repeat it."""
    changes = {str(rule): limits.model_dump(exclude_none=True) for rule, limits in read_cluster().rules.items()}
    if not (changes or _SET in options) or not (profile / "config.yaml").exists():
        return options
    resources = read_yaml(profile / "config.yaml").get("set-resources") or {}
    if not isinstance(resources, dict):
        return options  # A profile of the user's own, in Snakemake's list notation.
    resources = merged(resources, changes)
    listed = [f"{rule}:{name}={value}" for rule, own in resources.items() for name, value in own.items()]
    listed += [f"{rule}:{MAY_FIT.format(name)}=0" for rule, name in _sizes_chosen(changes, options)]
    if _SET not in options:
        at = options.index("--workflow-profile")
        return [*options[:at], _SET, *listed, *options[at:]] if listed else options
    at = options.index(_SET) + 1
    return [*options[:at], *listed, *options[at:]]


def _sizes_chosen(changes: dict[str, dict[str, int]], options: list[str]) -> list[tuple[str, str]]:
    """The rules whose memory or time the user has set, in `cluster.yaml` or on the command line."""
    chosen = [(rule, name) for rule, own in changes.items() for name in own]
    return chosen + [(found[1], found[2]) for option in options if (found := _ONE_SIZE.match(option))]
