"""The jobs of one run: a model on a data set, with one seed."""

import math
from pathlib import Path
from typing import TypeVar

from attriflow.cache.code_hashes import code_hash, package_hash, plugin_files, plugin_hash
from attriflow.cache.provenance import Coordinates
from attriflow.files import sha256_json
from attriflow.methods.registry import METHODS, Method
from attriflow.metrics.registry import METRICS, Family
from attriflow.registry import Entry, Options
from attriflow.study.config.choices import alternatives_of, evaluation_of
from attriflow.study.config.study import MethodChoice, MetricChoice
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.data_jobs import DataJobs, local_files
from attriflow.study.plan.jobs import Job

_BUILT_IN = "built-in"
_NO_END = 2**31
R = TypeVar("R", bound=stages.ModelJobSettings)


class ModelJobs:
    """Adds the run's training, explanations and evaluations to the plan."""

    def __init__(self, data: DataJobs, dataset: str, model: str, seed: int) -> None:
        self.data, self.study, self.name = data, data.study, dataset
        self.dataset, self.model = data.study.datasets[dataset], data.study.models[model]
        self.at, self.folder = (
            Coordinates(dataset=dataset, model=model, seed=seed),
            f"runs/{dataset}/{model}/seed-{seed}",
        )
        self.machine = data.machine(self.model)
        self.classifier = stages.ClassifierSettings(
            **self.dataset.model_dump(include={"prompt", "system", "plain_text"}),
            **self.model.model_dump(include={"dtype", "chat_template", "layers"}),
            hook=self.dataset.origin.classifier_hook,
            task=self.dataset.kind.name,
        )
        self.units = stages.UnitSettings(unit=self.dataset.unit, fields=self.dataset.explained_fields)
        self.model_inputs = {"weights": data.weights(model)}
        """What a job needs to load the run's classifier."""
        shards, size = math.ceil((self.dataset.test or 1) / self.study.shard_size), self.study.shard_size
        data.require_room(shards)
        self.shards = [(n * size, (n + 1) * size if n + 1 < shards else _NO_END) for n in range(shards)]

    def add_all(self) -> None:
        self._finetune()
        predictions = self._predict()
        explained: dict[str, list[list[str]]] = {}
        """For each group of methods that is evaluated together: each method's shards."""
        for choice in self.study.methods:
            if choice.runs_on(self.name) and self._fits(choice):
                # A plug-in is evaluated apart, so that editing it reruns nothing of the others.
                group = f"plugin-{choice.label}" if METHODS.get(choice.method).plugin else _BUILT_IN
                explained.setdefault(group, []).append(self._explain(choice, group, predictions))
        for wanted in self.study.metrics_for(self.name):
            for group, methods in explained.items():
                self._evaluate(wanted, group, methods)

    def _fits(self, choice: MethodChoice) -> bool:
        """A method that does not is listed as skipped, unless it is a control, which nobody asked for."""
        method = METHODS.get(choice.method)
        if not (reason := method.why_not(self.dataset.kind)):
            return self.dataset.has_structure or not method.needs_structure
        row = stages.Skipped(dataset=self.name, model=self.at.model, method=choice.label, reason=reason)
        if not method.is_control and row not in self.data.plan.skipped:
            self.data.plan.skipped.append(row)
        return False

    def _add(self, job: Job, *reads: str | Path | None) -> str:
        model = (self.machine.folder, self.machine.checkpoint) if job.settings.model_device() else ()
        return self.data.add(job, *model, *reads)

    def _settings(self, kind: type[R], at: dict[str, str] | None = None, **own: object) -> R:
        shared = {"classifier": self.classifier, "units": self.units, "seed": self.at.seed, "machine": self.machine}
        return kind.model_validate(shared | own | {"at": self.at.model_copy(update=at)})

    def _group(self, *name: object) -> str:
        return "--".join(map(str, (*name, self.name, self.at.model, self.at.seed)))

    def _code(self, stage: str, entry: Entry | None = None, options: object = None) -> str:
        modules = (f"stages.{stage}", entry and entry.module, self.dataset.kind.module, self.classifier.hook)
        own = code_hash(*(module for module in modules if module))
        if not entry or not entry.plugin:
            return own
        # A plug-in may call any built-in method. A spec's mappings have no order, but it may go through one in turn.
        return own + package_hash("methods/", "tasks/") + plugin_hash(entry) + _order_of(options)

    def _evaluation(self, names: tuple[str, ...]) -> Options:
        return evaluation_of(self.study, self.name, names)

    def _finetune(self) -> None:
        if training := self.model.finetune:
            training = training.model_copy(update={"epochs": self.dataset.epochs or training.epochs})
            settings = self._settings(stages.FinetuneSettings, finetune=training)
            needs = self.model_inputs | {split: self.data.split(self.name, split) for split in ("train", "validation")}
            self.model_inputs["trained"] = self._add(Job(f"{self.folder}/model", settings, needs))

    def _predict(self) -> str:
        settings = self._settings(
            stages.PredictSettings,
            max_new_tokens=self.dataset.response_limit,
            answers_anew=self.dataset.response == "generated",
            code=self._code("predict"),
        )
        needs = self.model_inputs | {"test": self.data.split(self.name, "test")}
        return self._add(Job(f"{self.folder}/predict", settings, needs, group=self._group("settle")))

    def _calibrate(self, choice: MethodChoice, method: Method, options: Options) -> str:
        settings = self._settings(
            stages.CalibrateSettings,
            {"method": choice.label},
            method=method.name,
            options=options,
            texts=self.study.calibration_texts,
            # A variant that the config fixes in advance is not chosen again.
            choose_variant=not set(method.chosen_options) & set(choice.options),
            evaluation=self._evaluation(("fractions", "rank_by", "replacement")),
            code=self._code("calibrate", method),
        )
        needs = self.model_inputs | {"validation": self.data.split(self.name, "validation")}
        key = f"{self.folder}/calibrate/{choice.label}"
        return self._add(Job(key, settings, needs, group=self._group("settle")))

    def _explain(self, choice: MethodChoice, group: str, predictions: str) -> list[str]:
        method = METHODS.get(choice.method)
        options = method.resolve_options(self._evaluation(method.shared_settings) | choice.options, choice.label)
        needs = {"predictions": predictions}
        needs |= self.model_inputs | {"test": self.data.split(self.name, "test")} if method.needs_model else {}
        needs |= {"calibration": self._calibrate(choice, method, options)} if method.calibrated else {}
        variants = {
            variant: {key: method.resolve_options(choice.options | changes, choice.label)[key] for key in changes}
            for variant, changes in choice.variants.items()
        }
        rule = "explain" if method.needs_model else "explain_without_model"
        settings = self._settings(
            stages.ExplainSettings,
            {"method": choice.label},
            method=method.name,
            options=options,
            variants=variants,
            repeats=choice.repeats,
            signed=method.signed,
            rows=self.shards[0],
            needs_model=method.needs_model,
            plugins=_plugins(method),
            code=self._code(rule, method, _values(options, *variants.values())),
        )
        keys, files = [], plugin_files(method)
        for shard, rows in enumerate(self.shards):
            key, own = f"{self.folder}/explain/{choice.label}/{shard}", settings.model_copy(update={"rows": rows})
            keys.append(self._add(Job(key, own, needs, group=self._group(rule, group, shard)), *files))
        return keys

    def _evaluate(self, choice: MetricChoice, group: str, methods: list[list[str]]) -> None:
        family = METRICS.get(choice.metric)
        path = self.dataset.path if family.source else None
        # Some metrics run the method again, and so need its plug-in too.
        rule = "evaluate" if family.needs_model else "evaluate_without_model"
        explainers = [self.data.plan.settings(shards[0], stages.ExplainSettings) for shards in methods]
        code = self._code(rule, family, _values(choice.options))
        if family.plugin:  # It may call a plug-in method by its name, which its job would not notice.
            code += "".join(plugin_hash(METHODS.get(explainer.method)) for explainer in explainers)
        settings = self._settings(
            stages.EvaluateSettings,
            {"metric": choice.label},
            metric=family.name,
            options=family.resolve_options(choice.options, choice.label),
            evaluation=self._evaluation(family.settings),
            alternatives=alternatives_of(self.study, self.name, choice),
            rows=self.shards[0],
            path=path,
            content=self.data.content_hash(path),
            needs_model=family.needs_model,
            plugins=list(dict.fromkeys(_plugins(family) + [file for one in explainers for file in one.plugins])),
            code=code,
        )
        needs, files = self._inputs_of(family), local_files({f"datasets.{self.name}.path": path})
        plugins = plugin_files(family).union(*(plugin_files(METHODS.get(one.method)) for one in explainers))
        everything = list(range(len(self.shards)))
        for shards in [[n] for n in everything] if family.sharded else [everything]:
            key = f"{self.folder}/evaluate/{choice.label}/{group}/{shards[0]}"
            own = settings.model_copy(update={"rows": (self.shards[shards[0]][0], self.shards[shards[-1]][1])})
            explanations = {"explanations": [keys[n] for keys in methods for n in shards]}
            self._add(Job(key, own, needs | explanations, files, self._group(rule, group, *shards[:1])), path, *plugins)

    def _inputs_of(self, family: Family) -> dict[str, str | list[str]]:
        needs: dict[str, str | list[str]] = {"test": self.data.split(self.name, "test")}
        if family.needs_model:
            needs |= self.model_inputs | {"predictions": f"{self.folder}/predict"}
        if family.needs_references:
            needs["references"] = [self.data.reference(self.name, name) for name in self.dataset.references]
        if family.source:
            needs |= self.data.source(self.name)
        return needs


def _values(*options: Options) -> list[object]:
    """Options arrive by name, so their own order is nothing to a plug-in."""
    return [own[name] for own in options for name in sorted(own)]


def _order_of(value: object) -> str:
    """A hash of the keys of all the mappings in this value, in their order. Empty if it has none."""
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    keys = [*(map(str, value) if isinstance(value, dict) else ()), *filter(None, map(_order_of, items))]
    return sha256_json(keys)[:8] if keys else ""


def _plugins(entry: Entry) -> list[str]:
    """An entry point needs no file, since it is found by its name."""
    return [entry.registered_by] if entry.registered_by else []
