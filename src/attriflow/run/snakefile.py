"""What the rules ask of the study: each job's settings, and the inputs that depend on the config."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from snakemake.iocontainers import InputFiles, OutputFiles, Wildcards
from snakemake.workflow import Workflow

from attriflow.cache.variables import note_launch
from attriflow.run import JOB_PROGRAM, snakemake_patches
from attriflow.run.job import SAFE_PATH
from attriflow.run.job_command import TURN_LOCK
from attriflow.run.life_cycle import LifeCycle
from attriflow.run.planning import plan_from, study_files
from attriflow.run.slurm.settings import read_cluster
from attriflow.run.stopping import stopping_on_errors
from attriflow.study.plan.jobs import PAGES, TABLES, Job
from attriflow.study.plan.stage_settings import ModelJobSettings, RestoreSettings

_STUDY = "<study>/"
_HEAD_START = 10
_NOTHING = "(?!)"
"""A pattern that no name matches."""


class StudyWorkflow:
    """The `study` of the Snakefile."""

    def __init__(self, workflow: Workflow) -> None:
        given = workflow.config_settings
        with stopping_on_errors():
            files, overrides = study_files([Path(file) for file in given.configfiles], dict(given.config))
            self.plan = plan_from(files, overrides)
            self.cluster = read_cluster()
        self.root, self.threads = self.plan.root.as_posix(), self.plan.study.threads
        self._python = "python" if snakemake_patches.uses_conda(workflow) else sys.executable
        os.environ["ATTRIFLOW_LOCK"] = str(Path(workflow.basedir, "envs", "requirements.lock"))
        os.environ[SAFE_PATH] = "1"
        if workflow.remote_exec:
            # Snakemake sizes an allocation for one job at a time, but then starts all the jobs of its group at once.
            os.environ.setdefault(TURN_LOCK, str(workflow.snakemake_tmp_dir / "turn.lock"))
        else:
            note_launch()
        self.progress = LifeCycle(workflow, self.plan, files, overrides)
        outputs = {f"{self.root}/{name}" for name in (*self.plan.jobs, *TABLES, *PAGES)}
        groups = {job.group for job in self.plan.jobs.values() if job.group}
        with stopping_on_errors():
            snakemake_patches.take_over_freshness(
                workflow, outputs, groups, self.progress.stale_outputs, self.progress.begin
            )
            snakemake_patches.keep_one_timer()
            if not os.access(".", os.W_OK):
                snakemake_patches.allow_read_only(workflow)

    def program(self, wildcards: Wildcards, input: InputFiles) -> str:
        """The start of each job's command. It hands over the rule's inputs under their names, which are the stage's."""
        start = shlex.join([self._python, "-P", str(JOB_PROGRAM), "--study", self.root])
        named = {name: [paths] if isinstance(paths, str) else list(paths) for name, paths in input.items()}
        # Through a pipe, since all of a study's results would be too long for a command line.
        return f"{start} --inputs <(printf %s {shlex.quote(json.dumps(named))})"

    def settings(self, wildcards: Wildcards, output: OutputFiles) -> str:
        """The job's typed settings, as JSON."""
        return self.plan.jobs[output.folder.removeprefix(f"{self.root}/")].settings.model_dump_json()

    def if_planned(self, pattern: str) -> Callable[[Wildcards], list[str]]:
        """An input that only some configs have."""

        def paths(wildcards: Wildcards) -> list[str]:
            key = _key(pattern, wildcards)
            return [f"{self.root}/{key}"] if key in self.plan.jobs else []

        return paths

    def needs(self, output: str, name: str) -> Callable[[Wildcards], list[str]]:
        """The input of that name for the job with this output, where no pattern can say what it is."""

        def paths(wildcards: Wildcards) -> list[str]:
            job = self._job(output, wildcards)
            # Snakemake would take most of a run with nothing to do to go through the jobs behind current tables.
            if job.key == "aggregate" and self.progress.leaves_alone(job.key):
                return []
            return [f"{self.root}/{key}" for key in job.needed_as(name)]

        return paths

    def group(self, output: str) -> Callable[[Wildcards], str | None]:
        """On a cluster, the allocation in which the job with this output takes its turn."""
        return lambda wildcards: self._job(output, wildcards).group

    def priority(self, rank: int) -> Callable[[Wildcards], int]:
        """The first model and seed goes all the way before the rest, so that a first comparison comes early."""
        first = self.plan.first_run()

        def of(wildcards: Wildcards) -> int:
            is_later = wildcards.get("seed") and (wildcards.dataset, wildcards.model, int(wildcards.seed)) != first
            return rank if is_later else rank + _HEAD_START

        return of

    def without_model(self, stage: str) -> str:
        """A pattern for the names of the methods, or of the metrics, that run no model."""
        settings = [job.settings for job in self.plan.select(stage)]
        places = [one.at for one in settings if isinstance(one, ModelJobSettings) and not one.needs_model]
        return _any_of({at.method or at.metric for at in places})

    def restored(self) -> str:
        """A pattern for the outputs that a rerun takes from the tracked run."""
        return _any_of({key for key, job in self.plan.jobs.items() if isinstance(job.settings, RestoreSettings)})

    def _job(self, output: str, wildcards: Wildcards) -> Job:
        return self.plan.jobs[_key(output, wildcards)]


def _key(pattern: str, wildcards: Wildcards) -> str:
    return pattern.removeprefix(_STUDY).format(**dict(wildcards.items()))


def _any_of(names: set[str]) -> str:
    return "|".join(map(re.escape, sorted(names))) or _NOTHING
