"""Turning a downloaded MLflow run into a study that computes that run again."""

import shutil
from pathlib import Path

import yaml

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import read_provenance
from attriflow.cache.upgrade import has_value
from attriflow.data.config import SPLITS, without_ignored_keys
from attriflow.errors import AttriflowError
from attriflow.files import read_json, write_json, write_text
from attriflow.methods.registry import METHODS
from attriflow.metrics.quantus_catalogue import takes_baseline
from attriflow.metrics.quantus_options import written_baseline
from attriflow.metrics.registry import METRICS
from attriflow.registry import Entry, Options
from attriflow.settings import validate
from attriflow.study.config.study import MethodChoice, MetricChoice, Study
from attriflow.study.plan.checkpoints import weights_key
from attriflow.study.plan.stage_settings import PrepareSettings
from attriflow.study.plan.study_plan import SPLITS_USED
from attriflow.tracking.fetch import FetchedRun, evaluation_records
from attriflow.tracking.runs import source_text
from attriflow.tracking.secret_options import fill_in_secrets


def rebuild_study(tracked: FetchedRun, project: Path, folder: Path, trust_code: bool) -> Study:
    """Build the config of a rerun: the tracked config, with this machine's paths and the options that the run had.

    `project` is the folder that holds `results`, and `folder` is the rerun's folder.
    """
    stored = validate(Study, without_ignored_keys(tracked.state.config), "The tracked config", {"folder": project})
    study = Study.model_validate(stored.model_dump(context=lambda path: str(_locate(path, project))))
    ((name, model),) = study.models.items()
    if model.trust_remote_code and not trust_code:
        raise AttriflowError(f"This run executes code that ships with '{model.id}'. Add --trust-code to allow that.")
    weights = read_json(tracked.jobs[weights_key(name, model, study.seeds[0])] / "model.json")
    if weights["id"] == model.for_seed(study.seeds[0]).id:
        model.revision = weights["revision"]
    study.plugins = [
        str(_plugin_file(tracked, path, project, folder / "plugins" / str(number), trust_code))
        for number, path in enumerate(tracked.state.plugins)
    ]
    study.methods = [as_it_ran(choice, tracked) for choice in study.methods]
    study.metrics = [as_it_was_scored(choice, tracked) for choice in study.metrics]
    fill_in_secrets(study)
    # The order of additions, and so the last digits, depend on the threads that the jobs really had.
    study.threads = max(tracked.record(key).threads for key in tracked.jobs)
    return study


def write_rerun(study: Study, tracked: FetchedRun, folder: Path, with_adapter: bool, with_data: bool) -> Path:
    """Write the config of a rerun into `folder`, and return its path.

    The original outputs of the jobs that are not to be computed again are copied into `restored/`. With `with_adapter`
    they include the fine-tuned weights. With `with_data` they include the splits even if the local data file exists,
    which would otherwise be read again.
    """
    (dataset,) = study.datasets.values()
    (test,) = (record for record in map(tracked.record, tracked.jobs) if record.is_at(stage="prepare", split="test"))
    source_has_changed = reads_source = False
    if not with_data and dataset.path and Path(dataset.path).exists():
        # A local file that is still there is read again, so that a change to it shows. If it is unchanged, and an
        # earlier release drew the examples from it by other rules, only the tracked splits are those of the run.
        hashes = FileHashes(folder / "results" / study.name)
        source_has_changed = not has_value(test, "content", hashes.of_content(dataset.path), hashes)
        reads_source = source_has_changed or test.spec["version"] == PrepareSettings.model_fields["version"].default
    # After a change, the other methods' tracked explanations are of the old file's examples.
    restored = {} if source_has_changed else dict(tracked.companions)
    for key, source in tracked.jobs.items():
        is_restored_by_stage = {
            "rationales": True,  # Rationales are the ground truth, and may have been paid for.
            "finetune": with_adapter,
            "prepare": not reads_source and (source / "examples").exists(),
            "download_model": (source / "adapter").exists(),
        }
        if is_restored_by_stage.get(tracked.record(key).stage):
            restored[key] = source
    (folder / "restored").mkdir()
    for key, source in restored.items():
        if damage := read_provenance(source).damage(source):
            raise AttriflowError(f"Mismatch: an artifact was altered in the store: {damage}. Track the study again.")
        shutil.copytree(source, folder / "restored" / key)
    # The study's other models and methods have had a say in which rows were open to testing.
    default_splits = ["test"] if test.spec.get("nothing_trained") else list(SPLITS)
    write_json(folder / "restored" / SPLITS_USED, test.spec.get("splits_used", default_splits))
    write_text(folder / "study.yaml", yaml.safe_dump(study.model_dump(), default_style='"', sort_keys=False))
    return folder / "study.yaml"


def as_it_ran(choice: MethodChoice, tracked: FetchedRun) -> MethodChoice:
    """Return a method's config entry, with the options that make it do what it did in the original MLflow run.

    An option that is newer than the run gets the value that keeps the former behaviour. An option whose default has
    changed since gets its recorded value. A plug-in's entry is returned unchanged.
    """
    method = next((method for method in METHODS.built_in if method.name == choice.method), None)
    for record in map(tracked.record, tracked.jobs):
        if method and record.stage == "explain" and record.method == choice.label:
            recorded = record.spec["options"]
            lacking = {
                name: value for name, value in method.former_options.items() if name not in recorded | choice.tune
            }
            options = lacking | _non_default_options(method, recorded) | choice.options
            return choice.model_copy(update={"options": options})
    return choice


def as_it_was_scored(choice: MetricChoice, tracked: FetchedRun) -> MetricChoice:
    """Return an entry of the config's `metrics`, with the options that it had in the original MLflow run.

    An option whose default has changed since gets its recorded value. A plug-in's entry is returned unchanged.
    """
    family = next((family for family in METRICS.built_in if family.name == choice.metric), None)
    records = [record for folder in tracked.methods.values() for record in evaluation_records(folder).values()]
    for record in records:
        if family and record.metric == choice.label:
            recorded = record.spec["options"]
            options = _non_default_options(family, recorded) | choice.options
            # A record of Quantus that names no baseline is from when zero was the default.
            if family.name == "quantus" and takes_baseline(recorded["metric"]) and written_baseline(recorded) is None:
                options["perturb_baseline"] = "zero"
            return choice.model_copy(update={"options": options})
    return choice


def _non_default_options(entry: Entry, recorded: Options) -> Options:
    """The recorded options whose values are not today's defaults."""
    defaults = entry.options.model_construct().model_dump()
    return {name: value for name, value in recorded.items() if defaults.get(name, value) != value}


def _locate(name: str, project: Path) -> Path:
    """Find the path `name` from an MLflow run's config on this machine, starting at the folder `project`.

    If `/old/data/a.csv` is gone, `old/data/a.csv`, `data/a.csv` and `a.csv` are tried within `project`, since early
    releases recorded absolute paths. If none exists, the missing path is returned.
    """
    path = project / name
    endings = (project.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    return path if path.exists() else next((ending for ending in endings if ending.exists()), path)


def _plugin_file(tracked: FetchedRun, name: str, project: Path, folder: Path, trust_code: bool) -> Path:
    """The plug-in file for a rerun to load: the user's own, if it and its modules are as in the original MLflow run.

    Otherwise the code stored in MLflow is written into `folder` and used, which needs `trust_code`.
    """
    path = _locate(name, project)
    texts = {path.name: tracked.state.plugins[name]} | tracked.state.plugin_modules.get(name, {})
    changed = [path.parent / file for file, text in texts.items() if not _has_text(path.parent / file, text)]
    if not changed:
        return path
    if not trust_code:
        raise AttriflowError(f"The plug-in {changed[0]} has changed or gone. Add --trust-code to run the tracked copy.")
    for file, text in texts.items():
        write_text(folder / file, text)
    return folder / path.name


def _has_text(file: Path, text: str) -> bool:
    return file.is_file() and source_text(file) == text
