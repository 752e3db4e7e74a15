"""From Snakemake's options to a plan, and from the plan to what is left to do."""

from pathlib import Path
from urllib.parse import unquote

from attriflow.cache.freshness import Freshness, assess
from attriflow.errors import AttriflowError
from attriflow.files import read_json
from attriflow.registry import Options
from attriflow.run import workflow_folder
from attriflow.study.config import store_address
from attriflow.study.config.loading import load_config, merged
from attriflow.study.config.yamlfile import read_yaml
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.jobs import ROUNDS, SPLITS_USED, Job, Plan
from attriflow.study.plan.preflight import missing_files
from attriflow.study.plan.rehearsal import rehearsal_plan
from attriflow.study.plan.stage_settings import DownloadDataSettings, EvaluateSettings, PrepareSettings, RestoreSettings
from attriflow.tracking import database


def study_files(config_files: list[Path], overrides: Options) -> tuple[list[Path], Options]:
    """From Snakemake's options: the config's files, and the other overrides. Without a file, the default study's."""
    files, overrides = list(config_files), dict(overrides)
    if "study_file" in overrides:
        files.insert(0, _path(overrides.pop("study_file")))
    return files or [workflow_folder() / "config" / "config.yaml"], overrides


def _path(value: object) -> Path:
    """Snakemake reads `--config` values as YAML, which would cut a path at `#`. So our commands pass a file URI."""
    text = str(value)
    return Path(unquote(text.removeprefix("file://")) if text.startswith("file://") else text)


def plan_from(config_files: list[Path], overrides: Options) -> Plan:
    """A study file stands alone: the default study's settings are not merged into it."""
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
    """A job whose output a rerun has fetched from MLflow copies it, and needs nothing."""
    plan.is_rerun = True
    rounds = read_json(tracked / ROUNDS) if (tracked / ROUNDS).exists() else {}
    if (tracked / SPLITS_USED).exists():
        _draw_as_the_whole_study(plan, read_json(tracked / SPLITS_USED))
    for key, job in plan.jobs.items():
        if isinstance(job.settings, EvaluateSettings):
            job.settings.rounds = rounds.get(key, [])
        elif (tracked / key).is_dir():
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
            job.settings.splits = None if "train" in splits_used else splits_used


def state_of(plan: Plan) -> Freshness:
    """What is current. The tracking job is so only while the store has the study."""
    state = assess(plan)
    if tracked := state.current.get("tracking"):
        status = tracked.read("status.json")
        file = database.file_of(store_address.tracking_uri(plan.study, plan.root.parent))
        if not status["synced"] or (file and not database.holds(file, status["runs"])):
            state.outdate("tracking", "the MLflow store lacks the study")
    return state
