"""What the Snakefile needs: each rule's inputs and params, and what happens at a run's start and end."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from snakemake.common.tbdstring import TBDString
from snakemake.jobs import Job as ScheduledJob
from snakemake.logging import logger

from attriflow import gpus
from attriflow.errors import AttriflowError, describe_os_error
from attriflow.files import canonical_json, read_json
from attriflow.stages import warm
from attriflow.study import cluster
from attriflow.study.fingerprints import PACKAGE
from attriflow.study.grid import build_plan
from attriflow.study.jobs import PLAN_FILE, Job, Plan, require_known_format
from attriflow.study.loading import load_study, merged
from attriflow.study.preflight import missing_access, missing_device, missing_files
from attriflow.study.rehearsal import rehearsal_plan
from attriflow.study.yamlfile import read_yaml
from attriflow.tracking import store

FOLDER_NOTE = "ATTRIFLOW_FOLDER_NOTE"
"""Names a file into which the workflow writes the study's folder, for the command that started it."""
_LAUNCHER = str(PACKAGE / "stages" / "__main__.py")


def workflow_folder() -> Path:
    """Where the Snakefile is: inside an installed package, or at the top of a checkout."""
    return PACKAGE / "_workflow" if (PACKAGE / "_workflow" / "Snakefile").exists() else PACKAGE.parents[1]


def _stop(error: Exception) -> SystemExit:
    message = describe_os_error(error) if isinstance(error, OSError) else str(error)
    print(f"Error: {message}", file=sys.stderr)
    return SystemExit(2)


def _is_news(record: Any) -> bool:
    """Each job announces itself, so the scheduler's lines around it only bury the progress."""
    return not str(record.msg).startswith(("Select jobs to execute", "Execute ", "Finished jobid"))


class StudyWorkflow:
    def __init__(self, workflow: Any) -> None:
        self.workflow = workflow
        try:
            self.plan = _plan(workflow)
            self.cluster = cluster.read_cluster()
        except (AttriflowError, OSError) as error:
            raise _stop(error) from None
        self.root = self.plan.root.as_posix()
        if note := os.environ.pop(FOLDER_NOTE, None):
            Path(note).write_text(str(self.plan.root.resolve()), encoding="utf-8")
        self.threads = self.plan.config["threads"]
        self._in_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        self._lock = FileLock(self.plan.root / ".lock")
        # In the environment and not in params, so that moving the installation reruns nothing.
        os.environ.update(
            {
                "ATTRIFLOW_PYTHON": "python" if self._in_conda else sys.executable,
                "ATTRIFLOW_STAGES": _LAUNCHER,
                "ATTRIFLOW_STUDY": self.root,
                "ATTRIFLOW_LOCK": str(Path(workflow.basedir, "envs", "requirements.lock")),
            }
        )

    def _job(self, pattern: str, wildcards: Any) -> Job:
        return self.plan.jobs[pattern.format(**dict(wildcards.items()))]

    def inputs(self, pattern: str) -> Callable[[Any], list[str]]:
        return lambda wildcards: [
            f"{self.root}/{key}" for key in sorted(set(self._job(pattern, wildcards).needs.values()))
        ]

    def spec(self, pattern: str) -> Callable[[Any], str]:
        return lambda wildcards: canonical_json(self._job(pattern, wildcards).spec)

    def output(self, pattern: str) -> str:
        return f"{self.root}/{pattern}"

    def log(self, pattern: str) -> str:
        return f"{self.root}/logs/{pattern}.log"

    def _require_all(self) -> None:
        """Stop before any job if a token, a key, a partition or the GPU is missing."""
        scheduled = list(self.workflow.dag.needrun_jobs())
        folders = {str(output) for job in scheduled for output in job.output}
        jobs = [
            job for job in self.plan.jobs.values() if self.output(job.key) in folders and "restore" not in job.local
        ]
        problems: list[str | None] = [*missing_access(self.plan, jobs)]
        if self.workflow.executor_plugin.name == "slurm":
            requests = dict.fromkeys(_request(job) for job in scheduled if not job.is_local)
            # One refusal for CPU jobs and one for GPU jobs say it all.
            refusals = {bool(request.gpu): refusal for request in requests if (refusal := cluster.refusal(request))}
            problems += refusals.values()
        elif not self.workflow.non_local_exec and not self._in_conda:
            problems += [missing_device(device) for device in {job.local.get("device", "cpu") for job in jobs}]
        if any(problems):
            raise AttriflowError("\n".join(filter(None, problems)))

    def start(self) -> None:
        for remedy in self.plan.left_out.values():
            print(f"Left out: {remedy} A later run then adds it, and redoes nothing else.", file=sys.stderr)
        try:
            self._require_all()
            self.plan.root.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(timeout=0)
            self.plan.save()
        except Timeout:
            raise _stop(AttriflowError(f"Another run is writing to {self.root}. Wait for it, or stop it.")) from None
        except (AttriflowError, OSError) as error:
            raise _stop(error) from None
        shutil.rmtree(self.plan.root / "partial", ignore_errors=True)
        for scratch in self.plan.root.glob(".scratch/*"):
            shutil.rmtree(scratch, ignore_errors=True)
        if problem := store.unreachable(store.tracking_uri(self.plan)):
            print(f"Warning: {problem} The study goes on, and the next run syncs it.", file=sys.stderr)
        logger.addFilter(_is_news)
        # A scheduler hands out the GPUs itself.
        shares_gpus = not self.workflow.non_local_exec and self.plan.config["device"] in ("auto", "cuda")
        os.environ[gpus.SHARED] = ",".join(gpus.visible()) if shares_gpus else ""
        if not self.workflow.non_local_exec and not self._in_conda:
            warm.start(self.plan)

    def succeed(self) -> None:
        warm.stop()
        closing = self.plan.root / "report" / "closing.txt"
        if closing.exists() and (self.plan.root / "tracking").exists():
            print(f"\n{closing.read_text(encoding='utf-8')}{store.ui_hint(self.plan)}", file=sys.stderr)

    def fail(self) -> None:
        """Track the jobs that did finish, and report on them in a folder of its own."""
        subprocess.run([sys.executable, "-P", _LAUNCHER, self.root, "salvage", "1"], check=False)
        warm.stop()


def _request(job: ScheduledJob) -> cluster.Request:
    known = {field.name for field in fields(cluster.Request)} - {"threads"}
    asked = {name: value for name, value in job.resources.items() if name in known and not isinstance(value, TBDString)}
    return cluster.Request(threads=job.threads, **asked)


def _plan(workflow: Any) -> Plan:
    """A study file stands alone. Without one, this is the default study."""
    overrides = dict(workflow.config_settings.config)
    files = [Path(file) for file in workflow.config_settings.configfiles]
    if "study_file" in overrides:
        files.insert(0, Path(str(overrides.pop("study_file"))))
    restored = overrides.pop("restore_from", None)
    rehearse = overrides.pop("rehearse", False)
    first, *others = files or [Path(workflow.basedir, "config", "config.yaml")]
    changes: dict[str, Any] = {}
    for file in others:
        changes = merged(changes, read_yaml(file))
    plan = (rehearsal_plan if rehearse else build_plan)(load_study(first, merged(changes, overrides)))
    if restored:
        _restore(plan, Path(restored))
    if (plan.root / PLAN_FILE).exists():
        version = re.search(r'"format_version": (\d+)', (plan.root / PLAN_FILE).read_text(encoding="utf-8"))
        require_known_format(int(version[1]) if version else 0, str(plan.root))
    if problems := missing_files(plan):
        raise AttriflowError("\n".join(f"{first}: {problem}" for problem in problems))
    plan.jobs["tracking"].spec = _tracking_spec(plan)
    return plan


def _restore(plan: Plan, tracked: Path) -> None:
    """A job whose output a rerun has fetched from MLflow copies it, and needs nothing."""
    for job in plan.jobs.values():
        if (tracked / job.key).is_dir():
            job.needs, job.local = {}, {"restore": str(tracked / job.key)}
    aggregate = plan.jobs["aggregate"]
    needed = plan.upstream(*(job.key for job in plan.jobs.values() if job.stage in ("explain", "evaluate")))
    aggregate.needs = {job.key: job.key for job in needed}


def _tracking_spec(plan: Plan) -> dict[str, Any]:
    """The attempt's number rises while the store lacks the study, and that reruns the tracking rule."""
    uri, status = store.tracking_uri(plan), plan.root / "tracking" / "status.json"
    try:
        last = read_json(status)
    except AttriflowError:
        last = {"attempt": 0, "synced": True}
    behind = not last["synced"] or (status.exists() and store.is_missing(uri))
    return {"store": store.identity(plan), "attempt": last["attempt"] + behind}
