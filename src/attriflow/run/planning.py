"""Building a study's plan from Snakemake's command-line options, and finding which of its jobs are left to do."""

from pathlib import Path

from attriflow.cache.freshness import Freshness, assess
from attriflow.cache.job import Job
from attriflow.errors import AttriflowError
from attriflow.files import read_json
from attriflow.registry import Options
from attriflow.run.study_source import StudySource, path_from
from attriflow.study.config import store_address
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.preflight import missing_files
from attriflow.study.plan.rehearsal import rehearsal_plan
from attriflow.study.plan.stage_settings import DownloadDataSettings, PrepareSettings, RestoreSettings
from attriflow.study.plan.study_plan import SPLITS_USED, Plan
from attriflow.tracking import database


def plan_from(config_files: list[Path], overrides: Options) -> Plan:
    """Plan the jobs of a study. Later config files override the first, and `overrides` override them all."""
    source = StudySource(config_files, overrides)
    plan = plan_of(source)
    require_local_files(plan, source)
    return plan


def plan_of(source: StudySource) -> Plan:
    """Plan the jobs of a study, whether or not the local files that its config names exist yet."""
    study = source.load()
    plan = rehearsal_plan(study) if source.overrides.get("rehearse") else build_plan(study)
    if restored := source.overrides.get("restore_from"):
        _restore(plan, path_from(restored))
    return plan


def require_local_files(plan: Plan, source: StudySource) -> None:
    if problems := missing_files(plan):
        raise AttriflowError("\n".join(f"{source.place}: {problem}" for problem in problems))


def _restore(plan: Plan, tracked: Path) -> None:
    """Change the plan for a rerun, which repeats one MLflow run.

    Each job whose output has been fetched from MLflow into the folder `tracked` then only copies that output.
    """
    plan.is_rerun = True
    if (tracked / SPLITS_USED).exists():
        _draw_as_the_whole_study(plan, read_json(tracked / SPLITS_USED))
    for key, job in plan.jobs.items():
        if (tracked / key).is_dir():
            settings = RestoreSettings(
                stage=job.stage, at=job.at, source=str(tracked / key), planned=job.settings.spec()
            )
            plan.jobs[key] = Job(key, settings)
    needed = plan.upstream(*(job.key for job in plan.jobs.values() if job.stage in ("explain", "evaluate")))
    plan.jobs["aggregate"].needs = {"results": [job.key for job in needed]}


def _draw_as_the_whole_study(plan: Plan, splits_used: list[str]) -> None:
    for job in plan.jobs.values():
        if isinstance(job.settings, PrepareSettings):
            job.settings.splits_used = splits_used
        elif isinstance(job.settings, DownloadDataSettings) and job.settings.splits:
            job.settings.splits = None if "train" in splits_used else max(splits_used, job.settings.splits, key=len)


def assess_study(plan: Plan) -> Freshness:
    """Find out which jobs must run. The job that logs to MLflow must also run if its last sync failed or was lost.

    A loss is noticed only in an SQLite store.
    """
    state = assess(plan)
    if tracked := state.current.get("tracking"):
        status = tracked.read("status.json")
        file = database.sqlite_path(store_address.tracking_uri(plan.study, plan.root.parent))
        if not status["synced"] or (file and not database.has_current_runs(file, status["runs"])):
            state.outdate("tracking", "the MLflow store lacks the study")
    return state
