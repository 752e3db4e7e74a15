"""How much time and memory an allocation asks for: the profile's guess, or what a rehearsal has measured.

Sizes in `cluster.yaml` stand as given. A rehearsal's model jobs get 10 minutes, and 3 for each job. Those that were
rehearsed with today's settings and code get twice their projected time on top, and twice their peak memory, or 8 GB
above it if that is more. The margins are our own choice.
"""

import math
from dataclasses import asdict, fields, replace
from typing import TypeAlias

from snakemake.common.tbdstring import TBDString
from snakemake.jobs import GroupJob, Job

from attriflow.run.slurm import slurm_cli
from attriflow.run.slurm.settings import MAY_FIT
from attriflow.run.slurm.slurm_cli import Request
from attriflow.study.plan.projection import measured_costs
from attriflow.study.plan.study_plan import Plan

Allocation: TypeAlias = Job | GroupJob
_MARGIN = 2
_START_MINUTES = 10
"""The time allowed for Snakemake to start on the node, and for reading a model from a busy file system."""
_JOB_MINUTES = 3
"""The time allowed for each job's imports. In a rehearsal, it also covers the job's handful of examples."""
_SPARE_MB = 8000


class Sizing:
    """Works out what each allocation of one run asks SLURM for."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._costs = plan, measured_costs(plan)

    def keys(self, allocation: Allocation) -> list[str]:
        """The keys of the study's jobs in this allocation. An allocation for one of the user's own rules has none."""
        outputs = (str(output) for job in _members(allocation) for output in job.output[:1])
        keys = (output.removeprefix(f"{self.plan.root.as_posix()}/") for output in outputs)
        return [key for key in keys if key in self.plan.jobs]

    def request(self, allocation: Allocation) -> Request:
        """The allocation's resources, with guesses replaced by measurements and capped at the partition's limits."""
        known = {field.name for field in fields(Request)} - {"threads"}
        resources = {name: value for name, value in allocation.resources.items() if not isinstance(value, TBDString)}
        request = Request(threads=allocation.threads, **{name: resources[name] for name in known & resources.keys()})
        keys = self.keys(allocation)
        needs = {"runtime": self._minutes(keys), "mem_mb": self._megabytes(keys)}
        sizes = {}
        for name, limit in asdict(slurm_cli.ceiling(request.slurm_partition)).items():
            is_guess = all(job.resources.get(MAY_FIT.format(name)) for job in _members(allocation))
            if (size := getattr(request, name)) and is_guess and (need := needs[name]):
                size = need * allocation.attempt
            # A size that the user chose is refused before any job if it is too large, and not cut quietly.
            sizes[name] = min(size, limit) if size and limit and (is_guess or allocation.attempt > 1) else size
        return replace(request, **sizes)

    def _minutes(self, keys: list[str]) -> int | None:
        overhead = _START_MINUTES + _JOB_MINUTES * len(keys)
        if self.plan.rehearses and self._run_models(keys):
            return overhead
        if not self._are_measured(keys):
            return None
        return overhead + math.ceil(_MARGIN * sum(self._costs[key].seconds for key in keys) / 60)

    def _megabytes(self, keys: list[str]) -> int | None:
        if not self._are_measured(keys):
            return None
        peak = max(self._costs[key].rehearsed.peak_memory_mb for key in keys)
        return max(_MARGIN * peak, peak + _SPARE_MB)

    def _run_models(self, keys: list[str]) -> bool:
        return bool(keys) and all(self.plan.jobs[key].settings.model_device() for key in keys)

    def _are_measured(self, keys: list[str]) -> bool:
        """Whether a rehearsal has measured all these jobs. It measures only jobs on a model, since the others grow
        with the whole study in ways that a rehearsal does not show.
        """
        return self._run_models(keys) and all(key in self._costs for key in keys)


def _members(allocation: Allocation) -> list[Job]:
    return list(allocation.jobs) if allocation.is_group() else [allocation]
