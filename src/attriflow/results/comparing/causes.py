"""What differs between two studies besides their numbers: settings, code, data and versions."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from attriflow.cache.copies import counted_by_stage, describe_copies
from attriflow.cache.differences import ABSENT, changed_values, differences
from attriflow.cache.hardware import describe_hardware, hardware_as_cause
from attriflow.cache.provenance import Provenance, Spec
from attriflow.cache.reads.plugin_files import WITHHELD
from attriflow.methods.stored.config import STORED
from attriflow.results.comparing.matching import ComparedStudy, Matches, NameMap

_LONGEST_VALUE = 70
_IGNORED_KEYS = ("name", "tracking", "device", "threads")
_IGNORED_IN_ENTRIES = ("revision", "path", "name", "swept", "endpoint")
"""The keys whose changes `setting_differences` leaves out, within a config entry such as one model or data set.

`data_differences` says instead whether other content was read, whatever its path, revision or endpoint.
"""
_PLUGIN_FILES = "files that plug-ins read"
_HARDWARE = {"device", "processor", "cpu_capability", "threads"}


def setting_differences(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """A line for each data set, model or method that is matched under a new name, and each differing config key."""
    for column, names in matches.by_column().items():
        yield from (f"The {column} '{old}' is compared with '{new}'." for old, new in names.items() if old != new)
    old_config, new_config = _comparable_config(a, matches.by_column()), _comparable_config(b, {})
    for change in differences(old_config, new_config, old_first=True):
        if _is_ignored(change.path):
            continue
        if change.old is ABSENT:
            yield f"{change.key}: only in {b.name}"
        elif change.new is ABSENT:
            yield f"{change.key}: only in {a.name}"
        else:
            yield f"{change.key}: {_short_json(change.old)} -> {_short_json(change.new)}"


def _comparable_config(study: ComparedStudy, new_names: dict[str, NameMap]) -> Spec:
    """The study's config, with methods and metrics keyed by name since their order changes nothing.

    Its data sets, models and methods are renamed by `new_names`.
    """
    config = {key: value for key, value in study.config.items() if key not in _IGNORED_KEYS}
    config["metrics"] = {entry["name"] or entry["metric"]: entry for entry in config["metrics"]}
    config["methods"] = {entry["name"] or entry["method"]: entry for entry in config["methods"]}
    config["plugins"] = sorted(config["plugins"])
    for record in study.records("explain"):  # A record has the defaults that were in force when the job ran.
        config["methods"].get(record.method, {})["options"] = record.spec["options"]
    for column, names in new_names.items():
        config[f"{column}s"] = {names.get(name, name): entry for name, entry in config[f"{column}s"].items()}
    return config


def _is_ignored(path: tuple[str, ...]) -> bool:
    """Whether a config key lies under one of `_IGNORED_IN_ENTRIES`, as `models.bert.revision` does."""
    for depth, key in enumerate(path):
        is_in_entry = depth == 2 or (depth > 2 and path[depth - 2] == "references")
        if is_in_entry and key in _IGNORED_IN_ENTRIES:
            return True
    return False


def _short_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 2]}...{text[-_LONGEST_VALUE // 2 :]}"


def code_differences(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """Lines that name the methods, metrics, stages and files whose hashes differ between two studies."""
    old, new = _code_hashes(a, matches.methods), _code_hashes(b, {})
    by_category: dict[str, list[str]] = defaultdict(list)
    for (category, name), old_hashes in old.items():
        new_hashes = new.get((category, name), old_hashes)
        if old_hashes != new_hashes and WITHHELD not in old_hashes | new_hashes:
            by_category[category].append(name)
    # An anonymous archive lacks the hashes of the files that it has altered, and those of its tables.
    if all(study.origins.jobs["aggregate"].published for study in (a, b)):
        for study, keys in ((a, old.keys() - new.keys()), (b, new.keys() - old.keys())):
            for name in sorted(name for category, name in keys if category == _PLUGIN_FILES):
                by_category[f"{_PLUGIN_FILES}, only in {study.name}"].append(name)
    yield from (f"{category}: {', '.join(names)}" for category, names in by_category.items())


def _code_hashes(study: ComparedStudy, methods: NameMap) -> dict[tuple[str, str], set[object]]:
    """The hashes of code and files that a study's jobs have recorded, by (category, name)."""
    hashes: dict[tuple[str, str], set[object]] = defaultdict(set)
    for record in study.origins.jobs.values():
        if "code" in record.spec:
            hashes[_code_name(record, methods)].add(record.spec["code"])
        for file, digest in record.code_files.items():
            hashes["attriflow's splits and training", file].add(digest)
        for file, content_hash in record.opened.items():
            hashes[_PLUGIN_FILES, Path(file).name].add(content_hash)
    return hashes


def _code_name(record: Provenance, methods: NameMap) -> tuple[str, str]:
    """The heading and the name under which a change in a job's code is listed, such as `("methods", "omenn")`."""
    if record.method:
        return "methods", methods.get(record.method, record.method)
    if record.metric:
        return "metrics", record.metric
    return "stages", record.stage


def data_differences(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    """Lines that say how two studies differ in their examples, splits, rationales, stored scores and weights."""
    for old_name, new_name in matches.datasets.items():
        yield from _dataset_differences(a, b, old_name, new_name)
    old_scores, new_scores = _stored_scores(a, matches), _stored_scores(b, None)
    for method, dataset, model, seed in sorted(old_scores.keys() & new_scores.keys()):
        if old_scores[method, dataset, model, seed] != new_scores[method, dataset, model, seed]:
            yield f"{method}: its stored scores for {dataset}, {model} and seed {seed} have other content."
    for old_name, new_name in matches.models.items():
        old_files, new_files = _base_weights(a, old_name), _base_weights(b, new_name)
        if any(old != new for old, new in zip(old_files, new_files, strict=False)):  # One study may have more seeds.
            yield f"{new_name}: the model's files or revision differ."
        old_trainings, new_trainings = _trainings(a, old_name, matches.datasets), _trainings(b, new_name, {})
        pairs = [(record, new_trainings[run]) for run, record in old_trainings.items() if run in new_trainings]
        differing = [(old, new) for old, new in pairs if _weight_hashes(old) != _weight_hashes(new)]
        if differing:
            yield f"{new_name}: the trained weights differ in {len(differing)} of {len(pairs)} runs."
            yield from (f"{new_name}: {sentence}" for sentence in hardware_as_cause(differing))


def _stored_scores(study: ComparedStudy, matches: Matches | None) -> dict[tuple[str, str, str, int], object]:
    """The hash of each file of scores that were made elsewhere, by (method, data set, model, seed).

    With `matches`, those have the other study's names.
    """
    methods, datasets, models = (matches.methods, matches.datasets, matches.models) if matches else ({}, {}, {})
    return {
        (
            methods.get(record.method, record.method),
            datasets.get(record.dataset, record.dataset),
            models.get(record.model, record.model),
            record.seed or 0,
        ): record.spec["options"].get("path")
        for record in study.records("explain")
        if record.spec["method"] == STORED
    }


def _dataset_differences(a: ComparedStudy, b: ComparedStudy, old_name: str, new_name: str) -> Iterator[str]:
    old_examples, new_examples = a.example_hashes(old_name), b.example_hashes(new_name)
    yield from _example_differences(new_name, old_examples, new_examples)
    for stage, coordinate in (("prepare", "split"), ("rationales", "reference")):
        old = {getattr(record, coordinate): record.digest for record in a.records(stage, dataset=old_name)}
        new = {getattr(record, coordinate): record.digest for record in b.records(stage, dataset=new_name)}
        for change in changed_values(old, new):
            if change.key != "test" or old_examples == new_examples:  # Other test examples have been named already.
                yield f"{new_name}: the {coordinate} '{change.key}' has other content."


def _example_differences(dataset: str, first: set[str], second: set[str]) -> Iterator[str]:
    if not first or not second:
        yield f"{dataset}: the test examples of one study are no longer known, so nothing is paired."
    elif not first & second:
        yield f"{dataset}: no test example is the same, so nothing is paired."
    elif first != second:
        sizes = f"{len(first)} and {len(second)}"
        yield f"{dataset}: of {sizes} test examples, {len(first & second)} are the same, and paired."


def _base_weights(study: ComparedStudy, model: str) -> list[object]:
    """What identifies a model before training: its revision, and the ids or hashes of its files."""
    parts = ("id", "adapter", "checkpoint", "checkpoint_url", "base")
    return [
        [record.model_revision, *map(record.spec.get, parts)] for record in study.records("download_model", model=model)
    ]


def _trainings(study: ComparedStudy, model: str, datasets: NameMap) -> dict[tuple[str, int | None], Provenance]:
    """The provenance of each fine-tuning of a model by (data set, seed), with the data sets renamed by `datasets`."""
    records = study.records("finetune", model=model)
    return {(datasets.get(record.dataset, record.dataset), record.seed): record for record in records}


def _weight_hashes(training: Provenance) -> list[str]:
    return [sha256 for name, sha256 in training.outputs.items() if name.endswith(".safetensors")]


def training_hardware(study: ComparedStudy) -> Iterator[str]:
    """Yield a sentence that names the hardware on which a study fine-tuned its models, or nothing if it tuned none.

    The hardware can explain why the study's means differ from those in an exported CSV table of results. Such a table
    holds neither weights nor hardware to compare.
    """
    if machines := sorted({describe_hardware(record) for record in study.records("finetune")}):
        yield (
            f"{study.name} trained its models on {'; '.join(machines)}. "
            "Other hardware is a possible cause of other means, since it trains other weights."
        )


def copied_results(*studies: ComparedStudy) -> Iterator[str]:
    """Lines that name the results that a study has copied and not computed, and those that two studies share.

    Shared results are equal by construction, so their agreement shows nothing.
    """
    for study in studies:
        yield from (f"{study.name}: {sentence}" for sentence in describe_copies(study.origins.jobs.values()))
    if len(studies) == 2:
        # A copy keeps its record's times, however it was made.
        first, second = ({(job.started, job.seconds): job for job in study.computations()} for study in studies)
        if shared := [job for times, job in second.items() if times in first]:
            yield f"Both have the results of the very same jobs ({counted_by_stage(shared)}), which replicate nothing."


def version_differences(a: ComparedStudy, b: ComparedStudy) -> Iterator[str]:
    """A line for each package or piece of hardware that both studies have recorded, and that differs."""
    for change in changed_values(_versions(a), _versions(b)):
        yield f"{change.key}: {', '.join(sorted(change.old))} -> {', '.join(sorted(change.new))}"


def _versions(study: ComparedStudy) -> dict[str, set[str]]:
    """For each package and each piece of hardware, all the versions that the study's jobs have recorded."""
    versions = defaultdict(set)
    for record in study.origins.jobs.values():
        recorded = record.model_dump(include={"attriflow", "commit", "python"}) | record.packages
        if record.device:
            recorded |= record.model_dump(include=_HARDWARE)
        for name, version in recorded.items():
            if version:
                versions[name].add(str(version))
    return versions
