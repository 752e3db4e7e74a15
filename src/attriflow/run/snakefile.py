"""What the Snakefile's rules ask of the plan: each job's command, and the inputs that depend on the config."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from snakemake.iocontainers import InputFiles, OutputFiles, Wildcards
from snakemake.workflow import Workflow

from attriflow import gpus
from attriflow.cache.job import Job
from attriflow.cache.reads.variables import note_launch
from attriflow.errors import AttriflowError
from attriflow.files import sha256_json
from attriflow.run import JOB_PROGRAM, snakemake_patches, users_workflow, workflow_folder
from attriflow.run.activity import Process
from attriflow.run.job_command import RUN_PROCESS, SAFE_PATH, TURN_LOCK, WORKERS
from attriflow.run.life_cycle import LifeCycle
from attriflow.run.planning import plan_of
from attriflow.run.slurm.settings import read_cluster
from attriflow.run.stopping import say, stopping_on_errors
from attriflow.run.study_source import StudySource, users_keys
from attriflow.study.plan.stage_settings import RestoreSettings
from attriflow.study.plan.study_plan import PAGES, TABLES

_STUDY = "<study>/"
_HEAD_START = 10
"""What is added to the Snakemake priority of one model and seed's jobs, so that they finish before the next's."""
_NOTHING = "(?!)"
"""A regular expression that matches no name."""


@stopping_on_errors()
def study_of(workflow: Workflow) -> "StudyWorkflow":
    """The study that the Snakefile is given. It is planned once, though each `use rule` reads a module again."""
    source = users_workflow.study_source(workflow)
    if not hasattr(workflow, "attriflow_study"):
        workflow.attriflow_study = StudyWorkflow(workflow, source)
    elif workflow.attriflow_study.source != source:
        # Two studies would write to one MLflow store at once, and each would patch Snakemake for itself.
        raise AttriflowError(
            f"This workflow has the study '{workflow.attriflow_study.plan.study.name}' already, and one call of "
            "Snakemake runs only one. Keep one attriflow module, and call Snakemake once for each config. Or list all "
            "the data sets and models in one study."
        )
    return workflow.attriflow_study


class StudyWorkflow:
    """The object that the Snakefile calls `study`. Creating it plans the study and installs our Snakemake patches."""

    wildcard_constraints = dict.fromkeys(
        "dataset model seed split reference experiment method metric group shard".split(), "[^/]+"
    )
    """Each rule declares these itself, since global constraints would also bind the wildcards of a user's rules."""

    def __init__(self, workflow: Workflow, source: StudySource) -> None:
        if not os.access(".", os.W_OK):
            raise AttriflowError(
                f"{Path.cwd()} is read-only, and even a dry run of Snakemake writes there. "
                "`attriflow check` shows what would run without writing."
            )
        self.source, self.plan, self.cluster = source, plan_of(source), read_cluster()
        self.root, self.threads = self.plan.root.as_posix(), self.plan.study.threads
        self.is_whole_workflow = users_workflow.is_whole_workflow(workflow)
        users_workflow.require_plain_import(workflow, self.root)
        users_workflow.size_renamed_rules(workflow)
        if workflow.is_main_process and (other_keys := users_keys(users_workflow.given_config(workflow))):
            say(f"Note: the study ignores these keys of the config: {', '.join(other_keys)}.")
        self._python = "python" if snakemake_patches.uses_conda(workflow) else sys.executable
        os.environ["ATTRIFLOW_LOCK"] = str(workflow_folder() / "envs" / "requirements.lock")
        # This is for the Snakemake that a cluster's node starts. A user's script must still import its neighbours.
        os.environ[SAFE_PATH] = "1"
        if workflow.remote_exec:
            # Snakemake sizes an allocation for one job at a time, but then starts all the jobs of its group at once.
            os.environ.setdefault(TURN_LOCK, str(workflow.snakemake_tmp_dir / "turn.lock"))
        else:
            note_launch()
        if os.environ.get("ATTRIFLOW_WARM") != "0":
            os.environ[WORKERS] = str(workflow.snakemake_tmp_dir)
            os.environ[RUN_PROCESS] = Process.current().model_dump_json()
        # A local GPU loads a model again each time that another has come between. So one model's jobs run together.
        shares_gpus = not workflow.remote_exec and self.plan.study.device != "cpu" and gpus.visible()
        self._early_runs = self.plan.runs() if shares_gpus else self.plan.runs()[:1]
        """The (data set, model, seed) whose jobs get a higher priority than the rest, from the highest down."""
        outputs = {f"{self.root}/{name}" for name in (*self.plan.jobs, *TABLES, *PAGES)}
        groups = {job.group for job in self.plan.jobs.values() if job.group}
        self.life_cycle = LifeCycle(workflow, self.plan, source, outputs)
        snakemake_patches.take_over_freshness(
            workflow, outputs, groups, self.life_cycle.stale_outputs, self.life_cycle.begin
        )
        snakemake_patches.keep_one_timer()
        snakemake_patches.before_local_jobs(workflow, lambda: os.environ.pop(SAFE_PATH, None))

    def program(self, wildcards: Wildcards, input: InputFiles, output: OutputFiles) -> str:
        """The start of each job's shell command: Python, our script, the stage, and the rule's named inputs as JSON."""
        job = self._job_of(output)
        words = [self._python, "-P", str(JOB_PROGRAM), job.settings.stage_module(), "--study", self.root]
        if job.shared_model:
            words += ["--model", sha256_json(job.shared_model)[:12], "--device", str(job.settings.model_device())]
        start = shlex.join(words)
        named = {name: [paths] if isinstance(paths, str) else list(paths) for name, paths in input.items()}
        # Through a pipe, since all of a study's results would be too long for a command line.
        return f"{start} --inputs <(printf %s {shlex.quote(json.dumps(named))})"

    def settings(self, wildcards: Wildcards, output: OutputFiles) -> str:
        """The settings of the job with this output, as JSON."""
        return self._job_of(output).settings.model_dump_json()

    def if_planned(self, pattern: str) -> Callable[[Wildcards], list[str]]:
        """A Snakemake input function that fills in `pattern`, and gives that folder if the study has such a job."""

        def paths(wildcards: Wildcards) -> list[str]:
            key = _key(pattern, wildcards)
            return [f"{self.root}/{key}"] if key in self.plan.jobs else []

        return paths

    def needs(self, output: str, name: str) -> Callable[[Wildcards], list[str]]:
        """A Snakemake input function that gives the folders which a job reads as its input `name`, such as `test`.

        `output` is the rule's output pattern, by which the job is found in the plan.
        """

        def paths(wildcards: Wildcards) -> list[str]:
            job = self._job(output, wildcards)
            # Snakemake would take most of a run with nothing to do to go through the jobs behind current tables.
            if job.key == "aggregate" and self.life_cycle.leaves_alone(job.key):
                return []
            return [f"{self.root}/{key}" for key in job.needed_as(name)]

        return paths

    def group(self, output: str) -> Callable[[Wildcards], str | None]:
        """A Snakemake group function for the rule with this output pattern.

        The jobs of one group share one SLURM job.
        """
        return lambda wildcards: self._job(output, wildcards).group

    def priority(self, rank: int) -> Callable[[Wildcards], int]:
        """A Snakemake priority function that gives `rank` to the last models' and seeds' jobs, and more to others."""
        head_starts = {run: _HEAD_START * place for place, run in enumerate(reversed(self._early_runs), 1)}

        def priority_of(wildcards: Wildcards) -> int:
            if not wildcards.get("seed"):
                return rank + _HEAD_START * len(head_starts)
            return rank + head_starts.get((wildcards.dataset, wildcards.model, int(wildcards.seed)), 0)

        return priority_of

    def without_model(self, stage: str) -> str:
        """A regular expression for the names of the methods or metric families that run no model.

        `stage` is `explain` for the methods, and `evaluate` for the metric families.
        """
        jobs = [job for job in self.plan.select(stage) if job.settings.stage_module().endswith("_without_model")]
        return _any_of({job.at.method or job.at.metric for job in jobs})

    def restored(self) -> str:
        """A regular expression for the keys of the jobs that copy their output from an MLflow run to be repeated."""
        return _any_of({key for key, job in self.plan.jobs.items() if isinstance(job.settings, RestoreSettings)})

    def _job_of(self, output: OutputFiles) -> Job:
        return self.plan.jobs[output.folder.removeprefix(f"{self.root}/")]

    def _job(self, output: str, wildcards: Wildcards) -> Job:
        return self.plan.jobs[_key(output, wildcards)]


def _key(pattern: str, wildcards: Wildcards) -> str:
    return pattern.removeprefix(_STUDY).format(**dict(wildcards.items()))


def _any_of(names: set[str]) -> str:
    return "|".join(map(re.escape, sorted(names))) or _NOTHING
