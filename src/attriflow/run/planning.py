"""Building a study's plan from Snakemake's command-line options, and finding which of its jobs are left to do."""

from pathlib import Path
from urllib.parse import unquote

from attriflow.cache.freshness import Freshness, assess
from attriflow.cache.job import Job
from attriflow.errors import AttriflowError
from attriflow.files import read_json
from attriflow.registry import Options
from attriflow.run import workflow_folder
from attriflow.study.config import store_address
from attriflow.study.config.loading import load_config, merged
from attriflow.study.config.yamlfile import read_yaml
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.preflight import missing_files
from attriflow.study.plan.rehearsal import rehearsal_plan
from attriflow.study.plan.stage_settings import DownloadDataSettings, PrepareSettings, RestoreSettings
from attriflow.study.plan.study_plan import SPLITS_USED, Plan
from attriflow.tracking import database


def study_files(config_files: list[Path], overrides: Options) -> tuple[list[Path], Options]:
    """Split Snakemake's `--configfile` and `--config` values into config files and overrides of single keys.

    If they name no file, the default study's config is used.
    """
    files, overrides = list(config_files), dict(overrides)
    if "study_file" in overrides:
        files.insert(0, _path(overrides.pop("study_file")))
    return files or [workflow_folder() / "config" / "config.yaml"], overrides


def _path(value: object) -> Path:
    """Read a path from a `--config` value. Our commands pass a file URI, since YAML would cut a path at `#`."""
    text = str(value)
    return Path(unquote(text.removeprefix("file://")) if text.startswith("file://") else text)


def plan_from(config_files: list[Path], overrides: Options) -> Plan:
    """Plan the jobs of a study. Later config files override the first, and `overrides` override them all."""
    (first, *others), overrides = study_files(config_files, overrides)
    restored, rehearse = overrides.pop("restore_from", None), overrides.pop("rehearse", False)
    changes: Options = {}
    for file in others:
        changes = merged(changes, read_yaml(file))
    study = load_config(first, merged(changes, overrides))
    plan = rehearsal_plan(study) if rehearse else build_plan(study)
    if restored:
        _restore(plan, _path(restored))
    if problems := missing_files(plan):
        raise AttriflowError("\n".join(f"{first}: {problem}" for problem in problems))
    return plan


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
