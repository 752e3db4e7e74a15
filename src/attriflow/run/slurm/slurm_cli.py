"""Calling SLURM's commands: to test a request, read a partition's limits, and list or cancel the study's jobs."""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from attriflow.errors import AttriflowError
from attriflow.run.slurm import reasons
from attriflow.run.slurm.settings import FILE, read_cluster

_DURATION = re.compile(r"(?:(\d+)-)?(\d+):(\d+):\d+")


@dataclass(frozen=True)
class Request:
    """What one kind of job asks of SLURM. The fields are named as Snakemake's resources are."""

    gpu: int = 0
    threads: int = 1
    mem_mb: int | None = None
    runtime: int | None = None
    slurm_account: str | None = None
    slurm_partition: str | None = None
    gpu_model: str | None = None
    gres: str | None = None
    qos: str | None = None
    constraint: str | None = None

    def options(self) -> list[str]:
        """The whole request, as options of `sbatch`."""
        place = _options(
            account=self.slurm_account, partition=self.slurm_partition, qos=self.qos, constraint=self.constraint
        )
        return [*place, *self.size_options(), f"--cpus-per-task={self.threads}"]

    def size_options(self) -> list[str]:
        """The request's GPUs, memory and time, as options of `sbatch`."""
        gpus = f"{self.gpu_model}:{self.gpu or 1}" if self.gpu_model else self.gpu
        return _options(gpus=gpus, gres=self.gres, mem=self.mem_mb, time=self.runtime)


@dataclass(frozen=True)
class Ceiling:
    """The most minutes and memory that a partition gives one job. A field is None where there is no limit."""

    runtime: int | None = None
    mem_mb: int | None = None

    def within(self, minutes: int | None) -> "Ceiling":
        """These limits, with a time of at most `minutes`."""
        return replace(self, runtime=_lowest([self.runtime, minutes]))


@dataclass(frozen=True)
class Pending:
    """A SLURM job that waits in the queue."""

    slurm_id: str
    partitions: str
    """The partitions in which it may run, separated by commas."""
    reason: str


def _options(**values: str | int | None) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value]


def _call(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=120)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _cause(failed: subprocess.CompletedProcess[str]) -> str:
    """All that a command said of its failure, on one line. `sbatch` names a limit before its last, general line."""
    lines = [line.removeprefix("sbatch: ").removeprefix("error: ") for line in failed.stderr.splitlines()]
    return "; ".join(line.rstrip(". ") for line in lines if line.strip()) or "no reason given"


def has_slurm() -> bool:
    return shutil.which("sbatch") is not None


def has_accounting() -> bool:
    """Whether `sacct` works. Without SLURM's accounting database, Snakemake would wait for ever for a job's status."""
    return _call("sacct", "--noheader", "--starttime=now").returncode == 0


def largest(requests: Iterable[Request]) -> set[Request]:
    """Among requests that differ only in time and memory, keep those with the most time and with the most memory.

    Only these need testing, since SLURM accepts the smaller requests if it accepts these.
    """
    by_kind = defaultdict(list)
    for request in requests:
        by_kind[replace(request, runtime=None, mem_mb=None)].append(request)
    longest = {max(alike, key=lambda request: request.runtime or 0) for alike in by_kind.values()}
    return longest | {max(alike, key=lambda request: request.mem_mb or 0) for alike in by_kind.values()}


def refusal(request: Request) -> str | None:
    """Why SLURM would refuse this request, with the remedy, or None if it would accept it. Nothing is submitted.

    SLURM's test passes a job that it would accept and then never start, so `max_runtime` is checked here too. A queue
    that the user's other jobs have filled is no reason, since the run waits for room.
    """
    kind, key = ("GPU", "gpu_partition") if request.gpu else ("CPU", "cpu_partition")
    max_runtime = read_cluster().max_runtime
    if request.runtime and max_runtime and request.runtime > max_runtime:
        return (
            f"A {kind} job asks for {request.runtime} minutes, but 'max_runtime' in {FILE.resolve()} is {max_runtime}. "
            "Lower its time under 'rules' there. The times of jobs that share one SLURM job add up."
        )
    trial = _call("sbatch", "--test-only", *request.options(), "--wrap=true")
    if trial.returncode == 0 or (reasons.is_full_queue(trial.stderr) and not user_has_no_jobs()):
        return None
    refused = f"SLURM refuses a {kind} job with {' '.join(request.options())} ({_cause(trial)})."
    if remedy := reasons.remedy(trial.stderr):
        return f"{refused} {remedy}"
    listed = [line.split(maxsplit=1) for line in _call("sinfo", "--noheader", "--format=%R %G").stdout.splitlines()]
    fitting = sorted({name for name, devices in listed if "gpu" in devices or not request.gpu})
    return (
        f"{refused} Set '{key}' and 'account' "
        f"in {FILE.resolve()}; the partitions for such jobs are: {', '.join(fitting) or 'none'}. "
        "If it asks for too much, lower that under 'rules' there, or lower the study's 'threads'."
    )


@cache
def ceiling(partitions: str | None) -> Ceiling:
    """The most time and memory that one job may have in a partition. None stands for the default partition.

    For several partitions, as in `"short,gpu"`, the result has the lowest time limit and the lowest memory limit.
    """
    ceilings = []
    for line in _call("scontrol", "--oneliner", "--all", "show", "partition").stdout.splitlines():
        fields = dict(re.findall(r"(\w+)=(\S*)", line))
        name = fields.get("PartitionName", "")
        is_chosen = name in partitions.split(",") if partitions else fields.get("Default") == "YES"
        if is_chosen:
            ceilings.append(_ceiling_of(name, fields.get("MaxTime", ""), fields.get("MaxMemPerNode", "")))
    return Ceiling(_lowest(limits.runtime for limits in ceilings), _lowest(limits.mem_mb for limits in ceilings))


def _ceiling_of(partition: str, max_time: str, max_memory: str) -> Ceiling:
    nodes = _call("sinfo", "--noheader", "--exact", f"--partition={partition}", "--format=%m").stdout
    largest_node = max(map(int, re.findall(r"\d+", nodes)), default=None)
    memory = _lowest([largest_node, int(max_memory) if max_memory.isdecimal() else None])
    if not (duration := _DURATION.fullmatch(max_time)):
        return Ceiling(None, memory)
    days, hours, minutes = (int(part or 0) for part in duration.groups())
    return Ceiling(60 * (24 * days + hours) + minutes, memory)


def _lowest(limits: Iterable[int | None]) -> int | None:
    return min(filter(None, limits), default=None)


def queue(name: str) -> set[str]:
    """The ids of the jobs of this name that wait or run."""
    states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED"
    listing = _call("squeue", "--noheader", "--all", states, f"--name={name}", "--format=%i")
    if listing.returncode:
        raise AttriflowError(f"SLURM cannot be asked about the study's jobs ({_cause(listing)}).")
    return set(listing.stdout.split())


def pending(name: str) -> list[Pending]:
    """The jobs of this name that wait in the queue. Empty if SLURM does not answer."""
    listing = _call("squeue", "--noheader", "--all", "--states=PENDING", f"--name={name}", "--format=%i|%P|%r")
    return [Pending(*line.split("|", 2)) for line in listing.stdout.splitlines() if line.count("|") >= 2]


def user_has_no_jobs() -> bool:
    """Whether SLURM answers that it holds no job of this user, from any run or program."""
    listing = _call("squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i")
    return listing.returncode == 0 and not listing.stdout.strip()


def withdraw(slurm_id: str) -> bool:
    """Cancel one SLURM job, and return whether SLURM took the order."""
    return _call("scancel", slurm_id).returncode == 0


def cancel(name: str, only_waiting: bool = False) -> None:
    """Cancel the SLURM jobs of this name: all of them, or only those that still wait in the queue."""
    states = ["--state=PENDING"] if only_waiting else []
    _call("scancel", f"--name={name}", *states)
