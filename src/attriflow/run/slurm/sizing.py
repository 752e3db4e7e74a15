"""How much time and memory each SLURM job ("allocation") asks for. It runs one or more of the study's jobs in turn.

The first of these that applies is used. The margins are our own choice.

- A limit in `cluster.yaml` is used as given.
- In a rehearsal, which is a small trial run, the jobs that run a model get 10 minutes, plus 3 for each job.
- If such jobs were rehearsed with today's settings and code, they get that time plus twice their projected time. They
  get twice their peak memory, or 8 GB above the peak if that is more.
- Otherwise, the guess in our Snakemake profile is used.

All but the first are cut to the partition's limits, and to `max_runtime` in `cluster.yaml`.
"""

import math
from dataclasses import asdict, fields, replace
from typing import TypeAlias

from snakemake.common.tbdstring import TBDString
from snakemake.jobs import GroupJob, Job

from attriflow.run.slurm import slurm_cli
from attriflow.run.slurm.settings import MAY_FIT, read_cluster
from attriflow.run.slurm.slurm_cli import Request
from attriflow.study.plan.projection import measured_costs
from attriflow.study.plan.study_plan import Plan

Allocation: TypeAlias = Job | GroupJob
_MARGIN = 2
_START_MINUTES = 10
"""The minutes allowed for Snakemake to start on the node, and for reading a model from a busy file system."""
_JOB_MINUTES = 3
"""The minutes allowed for each job's imports. In a trial run, they also cover the job's handful of examples."""
_SPARE_MB = 8000


class Sizing:
    """Works out the time, memory and GPUs to request for each SLURM job ("allocation") of a study."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._costs = plan, measured_costs(plan)
        self._max_runtime = read_cluster().max_runtime

    def keys(self, allocation: Allocation) -> list[str]:
        """The keys of the study's jobs that run in this SLURM job.

        Empty if it runs a Snakemake rule that the user added.
        """
        outputs = (str(output) for job in _members(allocation) for output in job.output[:1])
        keys = (output.removeprefix(f"{self.plan.root.as_posix()}/") for output in outputs)
        return [key for key in keys if key in self.plan.jobs]

    def request(self, allocation: Allocation) -> Request:
        """What this SLURM job asks for.

        A time or memory that is only our guess is replaced by a trial run's measurement if there is one, and is capped
        at the partition's limit and at `max_runtime`.
        """
        request_fields = {field.name for field in fields(Request)} - {"threads"}
        resources = {name: value for name, value in allocation.resources.items() if not isinstance(value, TBDString)}
        request = Request(
            threads=allocation.threads, **{name: resources[name] for name in request_fields & resources.keys()}
        )
        keys = self.keys(allocation)
        measured = {"runtime": self._minutes(keys), "mem_mb": self._megabytes(keys)}
        sizes = {}
        for name, limit in asdict(slurm_cli.ceiling(request.slurm_partition).within(self._max_runtime)).items():
            is_guess = all(job.resources.get(MAY_FIT.format(name)) for job in _members(allocation))
            size, measured_size = getattr(request, name), measured[name]
            if size and is_guess and measured_size:
                size = measured_size * allocation.attempt
            # A size that the user chose is refused before any job if it is too large, and not cut quietly.
            if size and limit and (is_guess or allocation.attempt > 1):
                size = min(size, limit)
            sizes[name] = size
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
        """Whether all these jobs run a model, and were measured in a small trial run.

        Jobs without a model never count as measured: they grow with the whole study in ways that a trial does not show.
        """
        return self._run_models(keys) and all(key in self._costs for key in keys)


def _members(allocation: Allocation) -> list[Job]:
    return list(allocation.jobs) if allocation.is_group() else [allocation]
