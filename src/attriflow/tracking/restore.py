"""Turning a tracked run into a study of its own."""

import shutil
from pathlib import Path

import yaml

from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.provenance import read_provenance
from attriflow.cache.upgrade import has_value
from attriflow.data.config import SPLITS
from attriflow.errors import AttriflowError
from attriflow.files import read_json, write_json, write_text
from attriflow.methods.registry import METHODS
from attriflow.metrics.quantus_catalogue import takes_baseline
from attriflow.metrics.quantus_options import written_baseline
from attriflow.metrics.registry import METRICS
from attriflow.registry import Entry, Options
from attriflow.settings import validate
from attriflow.study.config.study import MethodChoice, MetricChoice, Study
from attriflow.study.plan.jobs import SPLITS_USED
from attriflow.study.plan.stage_settings import PrepareSettings
from attriflow.tracking.fetch import Tracked, evaluations
from attriflow.tracking.runs import source_text


def rebuild_study(tracked: Tracked, project: Path, folder: Path, trust_code: bool) -> Study:
    """The run's config, with its paths as they are here. `project` is the folder that holds `results`."""
    stored = validate(Study, tracked.state.config, "The tracked config", {"folder": project})
    study = Study.model_validate(stored.model_dump(context=lambda path: str(_found_again(path, project))))
    ((name, model),) = study.models.items()
    if model.trust_remote_code and not trust_code:
        raise AttriflowError(f"This run executes code that ships with '{model.id}'. Add --trust-code to allow that.")
    weights = read_json(tracked.jobs[f"downloads/models/{name}"] / "model.json")
    if weights["id"] == model.id:
        model.revision = weights["revision"]
    study.plugins = [
        str(_plugin(tracked, path, project, folder / "plugins" / str(number), trust_code))
        for number, path in enumerate(tracked.state.plugins)
    ]
    study.methods = [as_it_ran(choice, tracked) for choice in study.methods]
    study.metrics = [as_it_was_scored(choice, tracked) for choice in study.metrics]
    # The order of additions, and so the last digits, depend on the threads that the jobs really had.
    study.threads = max(tracked.record(key).threads for key in tracked.jobs)
    return study


def write_rerun(study: Study, tracked: Tracked, folder: Path, with_adapter: bool, with_data: bool) -> Path:
    """Write the rerun's config, and put the jobs that are not to be computed again into `restored`."""
    (dataset,) = study.datasets.values()
    (test,) = (record for record in map(tracked.record, tracked.jobs) if record.is_at(stage="prepare", split="test"))
    # A local file that is still there is read again, so that a change to it shows. If it is unchanged, and an earlier
    # release drew the examples from it by other rules, only the tracked splits are those of the run.
    has_source = not with_data and dataset.path and Path(dataset.path).exists()
    hashes = FileHashes(folder / "results" / study.name)
    has_changed = has_source and not has_value(test, "content", hashes.of_content(dataset.path), hashes)
    reads_source = has_changed or (
        has_source and test.spec["version"] == PrepareSettings.model_fields["version"].default
    )
    # The other methods' tracked explanations are of the old file's examples.
    restored = {} if has_changed else dict(tracked.companions)
    for key, source in tracked.jobs.items():
        restores = {
            "rationales": True,  # They are the ground truth, and may have been paid for.
            "finetune": with_adapter,
            "prepare": not reads_source and (source / "examples").exists(),
            "download_model": (source / "adapter").exists(),
        }
        restored |= {key: source} if restores.get(tracked.record(key).stage) else {}
    (folder / "restored").mkdir()
    for key, source in restored.items():
        if damage := read_provenance(source).damage(source):
            raise AttriflowError(f"Mismatch: an artifact was altered in the store: {damage}. Track the study again.")
        shutil.copytree(source, folder / "restored" / key)
    # The study's other models and methods have had a say in which rows were open to testing.
    unnamed = ["test"] if test.spec.get("nothing_trained") else list(SPLITS)
    write_json(folder / "restored" / SPLITS_USED, test.spec.get("splits_used", unnamed))
    write_text(folder / "study.yaml", yaml.safe_dump(study.model_dump(), default_style='"', sort_keys=False))
    return folder / "study.yaml"


def as_it_ran(choice: MethodChoice, tracked: Tracked) -> MethodChoice:
    """The method with the options that do what the run did, where they are newer than it or have other defaults now."""
    method = next((method for method in METHODS.built_in if method.name == choice.method), None)
    for record in map(tracked.record, tracked.jobs):
        if method and record.stage == "explain" and record.method == choice.label:
            recorded = record.spec["options"]
            lacking = {name: value for name, value in method.former_options.items() if name not in recorded}
            options = lacking | _other_than_defaults(method, recorded) | choice.options
            return choice.model_copy(update={"options": options})
    return choice


def as_it_was_scored(choice: MetricChoice, tracked: Tracked) -> MetricChoice:
    """The family of metrics with the options that the run had by default, where the defaults are others now."""
    family = next((family for family in METRICS.built_in if family.name == choice.metric), None)
    for record in (record for folder in tracked.methods.values() for record in evaluations(folder).values()):
        if family and record.metric == choice.label:
            recorded = record.spec["options"]
            options = _other_than_defaults(family, recorded) | choice.options
            # A record of Quantus that names no baseline is from when zero was the default.
            if family.name == "quantus" and takes_baseline(recorded["metric"]) and written_baseline(recorded) is None:
                options["perturb_baseline"] = "zero"
            return choice.model_copy(update={"options": options})
    return choice


def _other_than_defaults(entry: Entry, recorded: Options) -> Options:
    defaults = entry.options().model_dump()
    return {name: value for name, value in recorded.items() if defaults.get(name, value) != value}


def _found_again(name: str, project: Path) -> Path:
    """Format 1 recorded whole paths. One that is gone is looked for in the project, by its longest ending."""
    path = project / name
    endings = (project.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    return path if path.exists() else next((ending for ending in endings if ending.exists()), path)


def _plugin(tracked: Tracked, name: str, project: Path, folder: Path, trust_code: bool) -> Path:
    """The user's own file while it and its modules are unchanged, and else the tracked copies."""
    path = _found_again(name, project)
    texts = {path.name: tracked.state.plugins[name]} | tracked.state.plugin_modules.get(name, {})
    changed = [path.parent / file for file, text in texts.items() if not _holds(path.parent / file, text)]
    if not changed:
        return path
    if not trust_code:
        raise AttriflowError(f"The plug-in {changed[0]} has changed or gone. Add --trust-code to run the tracked copy.")
    for file, text in texts.items():
        write_text(folder / file, text)
    return folder / path.name


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and source_text(file) == text
