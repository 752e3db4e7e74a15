"""From a study's config to its jobs."""

import math
from functools import cache
from pathlib import Path
from typing import Any

from attriflow import limits
from attriflow.data.config import SPLITS, Dataset, Reference
from attriflow.errors import AttriflowError
from attriflow.files import sha256_file
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.registry import Entry
from attriflow.study.config import MethodChoice, MetricChoice, Study
from attriflow.study.fingerprints import code_hash, content_hash, package_hash
from attriflow.study.jobs import Job, Plan

# Training and labelling cost money, so they and all before them are keyed on these numbers and not on their code.
# Raise one only to discard every result of that stage.
ALGORITHM_VERSIONS = {"download": 1, "prepare": 1, "finetune": 1, "label": 1}
BUILT_IN_GROUP = "built-in"


def build_plan(study: Study, results: Path = Path("results")) -> Plan:
    return _Grid(study, results).plan


class _Grid:
    def __init__(self, study: Study, results: Path) -> None:
        self.study, self.content_hash = study, cache(content_hash)
        self.plan = Plan(results / study.name, _recorded(study), {})
        for model_name, model in study.models.items():
            for name in model.datasets or study.datasets:
                for seed in study.seeds if model.finetune else study.seeds[:1]:
                    self._run(name, model_name, seed)
        self._closing_jobs()

    def _add(self, stage: str, key: str, spec: dict[str, Any], **rest: Any) -> str:
        self.plan.jobs.setdefault(key, Job(stage, key, spec, **rest))
        if len(self.plan.jobs) > limits.JOBS:
            raise AttriflowError(
                f"The study needs more than {limits.JOBS:,} jobs, which is the limit. Split it, or raise 'shard_size'."
            )
        return key

    def _source(self, name: str) -> dict[str, str]:
        dataset = self.study.datasets[name]
        if dataset.path or dataset.source == "skimage":
            return {}
        if dataset.source in ("vader_amazon", "planted_trigger"):
            return self._vader()
        spec = dataset.model_dump(include={"source", "id", "subset", "revision", "labels"})
        return {"source": self._download(f"downloads/data/{name}", spec)}

    def _vader(self) -> dict[str, str]:
        return {"source": self._download("downloads/data/_vader", {"source": "vader_amazon"})}

    def _download(self, key: str, dataset: dict[str, Any]) -> str:
        labels = dataset.pop("labels", None)
        spec = {"dataset": dataset, "version": ALGORITHM_VERSIONS["download"]}
        return self._add("download_data", key, spec, local={"labels": labels})

    def _split(self, name: str, split: str) -> str:
        dataset = self.study.datasets[name]
        unused = {"path", "prompt", "k", "references", "illustration", *SPLITS} - {split}
        spec: dict[str, Any] = {"dataset": _changed(dataset, unused), "content": self.content_hash(dataset.path)}
        spec["version"] = ALGORITHM_VERSIONS["prepare"]
        models = [model for model in self.study.models.values() if name in (model.datasets or [name])]
        if dataset.inputs == "image" and not any(model.finetune for model in models):
            spec["nothing_trained"] = True
        local, at = {"path": dataset.path}, {"dataset": name, "split": split}
        return self._add("prepare", f"data/{name}/{split}", spec, needs=self._source(name), local=local, at=at)

    def _reference(self, dataset_name: str, name: str, reference: Reference) -> str:
        dataset, at = self.study.datasets[dataset_name], {"dataset": dataset_name, "reference": name}
        needs = {"test": self._split(dataset_name, "test")}
        if reference.kind == "naive_bayes":
            needs["train"] = self._split(dataset_name, "train")
        path = reference.path
        if reference.kind == "lexicon" and not path:
            path = dataset.path if dataset.source == "vader_amazon" else None
            needs |= {} if path else self._vader()
        if reference.kind == "gpt":
            spec = reference.model_dump(include={"model", "endpoint", "max_words"})
            spec |= {"version": ALGORITHM_VERSIONS["label"], "endpoint": None if path else reference.endpoint}
            local = reference.model_dump(include={"key_variable", "requests_per_minute"})
            key = f"labelling/{dataset_name}/{name}"
            needs["label"] = self._add("label", key, spec, needs=dict(needs), local=local, at=at)
        spec = {"kind": reference.kind, "content": self.content_hash(path), "code": code_hash("stages.rationales")}
        return self._add(
            "rationales", f"references/{dataset_name}/{name}", spec, needs=needs, local={"path": path}, at=at
        )

    def _weights(self, name: str) -> str:
        model = self.study.models[name]
        local = model.model_dump(include={"id", "adapter", "checkpoint"})
        spec = _changed(model, {"finetune", "datasets", "chat_template", "dtype"})
        # A local model is known by its content, so moving it retrains nothing.
        spec |= {key: self.content_hash(v) for key, v in local.items() if v and Path(v).is_absolute()}
        spec["version"] = ALGORITHM_VERSIONS["download"]
        return self._add("download_model", f"downloads/models/{name}", spec, local=local, at={"model": name})

    def _run(self, name: str, model_name: str, seed: int) -> None:
        dataset, model = self.study.datasets[name], self.study.models[model_name]
        folder, at = f"runs/{name}/{model_name}/seed-{seed}", {"dataset": name, "model": model_name, "seed": seed}
        classifier = {"inputs": dataset.inputs, "dtype": model.dtype, "raw_pixels": dataset.source == "funnybirds"}
        classifier |= (
            {"prompt": dataset.prompt, "chat_template": model.chat_template} if dataset.inputs == "text" else {}
        )
        base = Job("", folder, {"classifier": classifier, "seed": seed}, {"weights": self._weights(model_name)}, at=at)
        base.local["device"] = self.study.device
        if model.finetune:
            spec: dict[str, Any] = {"finetune": model.finetune.model_dump(exclude={"checkpoint_seconds"})}
            spec["version"] = ALGORITHM_VERSIONS["finetune"]
            needs = {split: self._split(name, split) for split in ("train", "validation")}
            local = {"checkpoint_seconds": model.finetune.checkpoint_seconds}
            base.needs["trained"] = self._extend(base, "finetune", "model", spec, needs, local)
        shards = math.ceil((dataset.test or 1) / self.study.shard_size)
        bounds = [[n * self.study.shard_size, (n + 1) * self.study.shard_size] for n in range(shards)]
        bounds[-1][1] = 2**31
        groups: dict[str, dict[str, list[str]]] = {}
        for choice in self.study.methods:
            method = METHODS.get(choice.method)
            if name not in (choice.datasets or [name]):
                continue
            if dataset.inputs in method.inputs:
                # A plug-in is evaluated apart, so that editing it reruns nothing of the others.
                group = groups.setdefault(f"plugin-{choice.label}" if method.plugin else BUILT_IN_GROUP, {})
                group[choice.label] = self._explain(base, dataset, choice, bounds)
            elif choice.label != "word_length":
                row = {"dataset": name, "model": model_name, "method": choice.label}
                row["reason"] = f"{choice.method} explains {method.inputs[0]} models only."
                self.plan.skipped += [] if row in self.plan.skipped else [row]
        for wanted in self.study.metrics:
            for group_name, explained in groups.items():
                self._evaluate(base, dataset, wanted, group_name, explained, bounds)

    def _extend(self, base: Job, stage: str, folder: str, spec: dict, needs: dict, local: dict, **at: Any) -> str:
        parts = {"needs": base.needs | needs, "local": base.local | local, "at": base.at | at}
        return self._add(stage, f"{base.key}/{folder}", base.spec | spec, **parts)

    def _explain(self, base: Job, dataset: Dataset, choice: MethodChoice, bounds: list[list[int]]) -> list[str]:
        method, name = METHODS.get(choice.method), base.at["dataset"]
        shared = {"baseline": self.study.evaluation.baseline} if "baseline" in method.options.model_fields else {}
        spec: dict[str, Any] = {
            "method": method.name,
            "options": method.resolve_options(shared | choice.options, choice.label),
        }
        needs, at = {"test": self._split(name, "test")}, {"method": choice.label}
        if method.calibrated:
            settings = self._settings(dataset, ("fractions", "rank_by", "replacement"))
            # A variant that the config fixes in advance is not chosen again.
            own: dict[str, Any] = {
                "texts": self.study.calibration_texts,
                "choose_variant": not {"delay", "ranking"} & set(choice.options),
            }
            own |= {"evaluation": settings, "code": _code("calibrate", method)}
            validation = {"validation": self._split(name, "validation")}
            needs["calibration"] = self._extend(
                base, "calibrate", f"calibrate/{choice.label}", spec | own, validation, {}, **at
            )
        variants = {
            variant: {key: method.resolve_options(choice.options | changes, choice.label)[key] for key in changes}
            for variant, changes in choice.variants.items()
        }
        spec |= {"variants": variants, "signed": method.signed, "code": _code("explain", method)}
        local = {"plugins": self._plugin_files(method)}
        return [
            self._extend(base, "explain", f"explain/{choice.label}/{n}", spec | {"rows": rows}, needs, local, **at)
            for n, rows in enumerate(bounds)
        ]

    def _evaluate(
        self,
        base: Job,
        dataset: Dataset,
        choice: MetricChoice,
        group: str,
        explained: dict[str, list[str]],
        bounds: list[list[int]],
    ) -> None:
        family, name = METRICS.get(choice.metric), base.at["dataset"]
        fits = dataset.inputs in family.inputs and name in (choice.datasets or [name])
        lacks_data = {"agreement": not dataset.references, "funnybirds": dataset.source != "funnybirds"}
        if not fits or lacks_data.get(family.name):
            return
        spec = {"metric": family.name, "options": family.resolve_options(choice.options, choice.label)}
        spec |= {"evaluation": self._settings(dataset, family.settings), "code": _code("evaluate", family)}
        needs = {"test": self._split(name, "test")}
        local: dict[str, Any] = {"plugins": self._plugin_files(family)}
        if family.name == "agreement":
            needs |= {f"reference/{key}": self._reference(name, key, one) for key, one in dataset.references.items()}
        if family.name == "funnybirds":
            needs |= self._source(name)
            local["path"] = dataset.path
        for shards in [[n] for n in range(len(bounds))] if family.sharded else [list(range(len(bounds)))]:
            inputs = {f"explain/{method}/{n}": keys[n] for method, keys in explained.items() for n in shards}
            rows = {"rows": [bounds[shards[0]][0], bounds[shards[-1]][1]]}
            folder = f"evaluate/{choice.label}/{group}/{shards[0]}"
            self._extend(base, "evaluate", folder, spec | rows, needs | inputs, local, metric=choice.label)

    def _settings(self, dataset: Dataset, names: tuple[str, ...]) -> dict[str, Any]:
        evaluation = self.study.evaluation.model_dump() | ({"k": dataset.k} if dataset.k else {})
        return {name: evaluation[name] for name in names}

    def _plugin_files(self, entry: Entry) -> list[str]:
        if entry.plugin is None:
            return []
        return [file for file in self.study.plugins if file == entry.plugin_file] or self.study.plugins

    def _closing_jobs(self) -> None:
        study, wanted = self.study, list(self.plan.jobs)
        for experiment in ("additive", "recovery"):
            spec = {"steps": study.synthetic.steps, "seeds": study.seeds, "code": code_hash("stages.synthetic")}
            key = self._add("synthetic", f"synthetic/{experiment}", spec, at={"experiment": experiment})
            wanted += [key] if experiment in study.synthetic.experiments else []
        marked = [name for name, dataset in study.datasets.items() if dataset.illustration]
        spec = {"code": code_hash("stages.aggregate") + package_hash("analysis"), "illustrations": marked}
        self._add("aggregate", "aggregate", spec | {"skipped": self.plan.skipped}, needs={key: key for key in wanted})
        shown = study.model_dump(exclude={"tracking", "threads", "device"})
        spec = {"code": code_hash("stages.report") + package_hash("report"), "config": shown}
        self._add("report", "report", spec, needs={"aggregate": "aggregate"})
        self._add("track", "tracking", {}, needs={"report": "report"})


def _recorded(study: Study) -> dict[str, Any]:
    if study.tracking.uri and "@" in study.tracking.uri:
        raise AttriflowError(
            "'tracking.uri' is recorded, so it may hold no password. Use MLFLOW_TRACKING_URI for that."
        )
    return study.model_dump()


def _changed(settings: Any, exclude: set[str]) -> dict[str, Any]:
    """Without the defaults, so that a key added in a later release retrains nothing."""
    return settings.model_dump(exclude=exclude, exclude_defaults=True)


def _code(stage: str, entry: Entry) -> str:
    own = code_hash(f"stages.{stage}", *([entry.module] if entry.module else []))
    file = entry.plugin_file
    return own + (sha256_file(Path(file))[:16] if file and Path(file).is_file() else "")
