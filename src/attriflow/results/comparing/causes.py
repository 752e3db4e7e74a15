"""What differs between two studies besides their numbers: settings, code, data and versions."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from attriflow.cache.copies import counted_by_stage, describe_copies
from attriflow.cache.hardware import describe_hardware, hardware_as_cause
from attriflow.cache.opened import WITHHELD
from attriflow.cache.provenance import Provenance, Spec
from attriflow.results.comparing.sides import ComparedStudy, Matches, Names

_LONGEST_VALUE = 70
_NO_SETTINGS = ("name", "tracking", "device", "threads")
_SAID_ELSEWHERE = ("revision", "path", "name", "swept", "endpoint")
"""The data say which files, revisions and rankings were read, wherever those lay."""
_READ = "files that plug-ins read"
_HARDWARE = {"device", "processor", "cpu_capability", "threads"}
_ABSENT = object()


def settings(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    for column, names in matches.by_column().items():
        yield from (f"The {column} '{old}' is compared with '{new}'." for old, new in names.items() if old != new)
    yield from _changes("", _settings(a, matches.by_column()), _settings(b, {}), a, b)


def _settings(side: ComparedStudy, new_names: dict[str, Names]) -> Spec:
    """Methods and metrics go by their names, since their order changes nothing."""
    config = {key: value for key, value in side.config.items() if key not in _NO_SETTINGS}
    config["metrics"] = {one["name"] or one["metric"]: one for one in config["metrics"]}
    config["methods"] = {one["name"] or one["method"]: one for one in config["methods"]}
    config["plugins"] = sorted(config["plugins"])
    for record in side.records("explain"):  # With the defaults that were in force then.
        config["methods"].get(record.method, {})["options"] = record.spec["options"]
    for column, names in new_names.items():
        config[f"{column}s"] = {names.get(name, name): own for name, own in config[f"{column}s"].items()}
    return config


def _changes(key: str, old: object, new: object, a: ComparedStudy, b: ComparedStudy) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        is_entry = key.count(".") == 1 or "references" in key.split(".")[-2:-1]
        for name in (name for name in old | new if not (is_entry and name in _SAID_ELSEWHERE)):
            yield from _changes(f"{key}.{name}".lstrip("."), old.get(name, _ABSENT), new.get(name, _ABSENT), a, b)
    elif old is _ABSENT or new is _ABSENT:
        yield f"{key}: only in {(b if old is _ABSENT else a).name}"
    elif old != new:
        yield f"{key}: {_written(old)} -> {_written(new)}"


def _written(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 2]}...{text[-_LONGEST_VALUE // 2 :]}"


def code(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    old, new = _code(a, matches.methods), _code(b, {})
    by_kind: dict[str, list[str]] = defaultdict(list)
    for kind, name in (
        key for key in old if key in new and old[key] != new[key] and WITHHELD not in old[key] | new[key]
    ):
        by_kind[kind].append(name)
    # An anonymous archive lacks the hashes of the files that it has altered, and those of its tables.
    if all(side.origins.jobs["aggregate"].published for side in (a, b)):
        for side, keys in ((a, old.keys() - new.keys()), (b, new.keys() - old.keys())):
            for name in sorted(name for kind, name in keys if kind == _READ):
                by_kind[f"{_READ}, only in {side.name}"].append(name)
    yield from (f"{kind}: {', '.join(names)}" for kind, names in by_kind.items())


def _code(side: ComparedStudy, methods: Names) -> dict[tuple[str, str], set[object]]:
    hashes: dict[tuple[str, str], set[object]] = defaultdict(set)
    for record in side.origins.jobs.values():
        if "code" in record.spec:
            hashes[_code_name(record, methods)].add(record.spec["code"])
        for file, digest in record.code_files.items():
            hashes["attriflow's splits and training", file].add(digest)
        for file, found in record.opened.items():
            hashes[_READ, Path(file).name].add(found)
    return hashes


def _code_name(record: Provenance, methods: Names) -> tuple[str, str]:
    if record.method or record.metric:
        return ("methods", methods.get(record.method, record.method)) if record.method else ("metrics", record.metric)
    return "stages", record.stage


def data(a: ComparedStudy, b: ComparedStudy, matches: Matches) -> Iterator[str]:
    for old, new in matches.datasets.items():
        yield from _examples(new, a.contents(old), b.contents(new))
        for what, stage, column in (("split", "prepare", "split"), ("reference", "rationales", "reference")):
            first, second = (
                {getattr(one, column): one.digest for one in side.records(stage, dataset=name)}
                for side, name in ((a, old), (b, new))
            )
            changed = [name for name in first if second.get(name, first[name]) != first[name]]
            # Other test examples have been named already.
            changed = [name for name in changed if name != "test" or a.contents(old) == b.contents(new)]
            yield from (f"{new}: the {what} '{name}' has other content." for name in changed)
    for old, new in matches.models.items():
        first_files, second_files = _base_weights(a, old), _base_weights(b, new)
        if first_files and second_files and first_files != second_files:
            yield f"{new}: the model's files or revision differ."
        trained, again = _trained(a, old, matches.datasets), _trained(b, new, {})
        pairs = [(record, again[run]) for run, record in trained.items() if run in again]
        if other := [(first, second) for first, second in pairs if _weights(first) != _weights(second)]:
            yield f"{new}: the trained weights differ in {len(other)} of {len(pairs)} runs."
            yield from (f"{new}: {sentence}" for sentence in hardware_as_cause(other))


def _examples(dataset: str, first: set[str], second: set[str]) -> Iterator[str]:
    if not first or not second:
        yield f"{dataset}: the test examples of one study are no longer known, so nothing is paired."
    elif not first & second:
        yield f"{dataset}: no test example is the same, so nothing is paired."
    elif first != second:
        sizes = f"{len(first)} and {len(second)}"
        yield f"{dataset}: of {sizes} test examples, {len(first & second)} are the same, and paired."


def _base_weights(side: ComparedStudy, model: str) -> list[object]:
    parts = ("id", "adapter", "checkpoint", "checkpoint_url", "base")
    return [[one.model_revision, *map(one.spec.get, parts)] for one in side.records("download_model", model=model)]


def _trained(side: ComparedStudy, model: str, datasets: Names) -> dict[tuple[str, int | None], Provenance]:
    records = side.records("finetune", model=model)
    return {(datasets.get(record.dataset, record.dataset), record.seed): record for record in records}


def _weights(training: Provenance) -> list[str]:
    return [sha256 for name, sha256 in training.outputs.items() if name.endswith(".safetensors")]


def training_hardware(side: ComparedStudy) -> Iterator[str]:
    """For a comparison with a table of results, which holds neither weights nor hardware."""
    if machines := sorted({describe_hardware(record) for record in side.records("finetune")}):
        yield (
            f"{side.name} trained its models on {'; '.join(machines)}. "
            "Other hardware is a possible cause of other means, since it trains other weights."
        )


def copies(*sides: ComparedStudy) -> Iterator[str]:
    """The results that were not computed where they lie. Those that both sides have are equal by construction."""
    for side in sides:
        yield from (f"{side.name}: {sentence}" for sentence in describe_copies(side.origins.jobs.values()))
    if len(sides) == 2:
        # A copy keeps its record's times, however it was made.
        first, second = ({(job.started, job.seconds): job for job in side.computations()} for side in sides)
        if shared := [job for times, job in second.items() if times in first]:
            yield f"Both have the results of the very same jobs ({counted_by_stage(shared)}), which replicate nothing."


def versions(a: ComparedStudy, b: ComparedStudy) -> Iterator[str]:
    old, new = _versions(a), _versions(b)
    for name in (name for name in old if name in new and old[name] != new[name]):
        yield f"{name}: {', '.join(sorted(old[name]))} -> {', '.join(sorted(new[name]))}"


def _versions(side: ComparedStudy) -> dict[str, set[str]]:
    found = defaultdict(set)
    for record in side.origins.jobs.values():
        own = record.model_dump(include={"attriflow", "commit", "python"}) | record.packages
        own |= record.model_dump(include=_HARDWARE) if record.device else {}
        for name, version in own.items():
            if version:
                found[name].add(str(version))
    return found
