"""Planning the jobs of one model on one data set under one seed: training, predicting, explaining and evaluating."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from attriflow.cache.code_hashes import CodeHash, hash_code, plugin_files, plugin_hash
from attriflow.cache.job import Job
from attriflow.cache.provenance import Coordinates
from attriflow.declarations.task import CLASSIFY
from attriflow.files import sha256_json
from attriflow.methods.registry import METHODS, Method
from attriflow.methods.stored.config import filled
from attriflow.metrics.registry import METRICS, MetricFamily
from attriflow.registry import Entry, Options
from attriflow.study.config.choices import alternatives_of, evaluation_of
from attriflow.study.config.study import MethodChoice, MetricChoice
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.data_jobs import DataJobs, local_files
from attriflow.study.plan.explaining_settings import (
    CalibrateSettings,
    EvaluateSettings,
    ExplainSettings,
    PredictSettings,
    Tuning,
)
from attriflow.study.plan.tuning import plan_tuning

_BUILT_IN = "built-in"
"""The name of the group in which all the built-in methods are evaluated together."""
_NO_END = 2**31
"""A row number beyond any split. The last shard of test examples ends there, so it takes all the examples that are
left."""
S = TypeVar("S", bound=stages.ModelJobSettings)


class ModelJobs:
    """Adds the jobs below one `runs/<dataset>/<model>/seed-<seed>` folder to the plan."""

    def __init__(self, data: DataJobs, dataset: str, model: str, seed: int) -> None:
        self.data = data
        self.study = data.study
        self.dataset = self.study.datasets[dataset]
        self.model = self.study.models[model].for_seed(seed)
        self.at = Coordinates(dataset=dataset, model=model, seed=seed)
        self.folder = f"runs/{dataset}/{model}/seed-{seed}"
        self.machine = data.machine(self.model)
        self.classifier = stages.ClassifierSettings(
            **self.dataset.model_dump(include={"prompt", "system", "plain_text"}),
            **self.model.model_dump(include={"dtype", "chat_template", "layers"}),
            hook=self.dataset.origin.classifier_hook,
            task=self.dataset.kind.name,
        )
        self.units = stages.UnitSettings(unit=self.dataset.unit, fields=self.dataset.explained_fields)
        self.model_inputs = {"weights": data.weights(model, seed)}
        """The keys of the jobs that a model is loaded from: its download, and its fine-tuning if it has one."""
        size = self.study.shard_size
        count = math.ceil((self.dataset.test or 1) / size)
        data.require_room(count)
        self.shards = [(n * size, (n + 1) * size if n + 1 < count else _NO_END) for n in range(count)]
        """The rows `(start, stop)` of each shard, which is the part of the test split that one job explains or
        evaluates."""

    def add_all(self) -> None:
        self._finetune()
        predictions = self._predict()
        explain_keys: dict[str, list[list[str]]] = {}
        """For each group of methods that is evaluated together, a list for each method with the keys of its explain
        jobs."""
        for choice in self.study.methods:
            if choice.runs_on(self.at.dataset) and self.at.seed in self.study.seeds_of(choice) and self._fits(choice):
                # A plug-in or a file of scores is evaluated apart, so that editing it reruns no other method's jobs.
                method = METHODS.get(choice.method)
                group = f"plugin-{choice.label}" if method.plugin or method.made_elsewhere else _BUILT_IN
                explain_keys.setdefault(group, []).append(self._explain(choice, group, predictions))
        for metric in self.study.metrics_for(self.at.dataset):
            for group, keys_by_method in explain_keys.items():
                self._evaluate(metric, group, keys_by_method)

    def _fits(self, choice: MethodChoice) -> bool:
        """Whether the method can explain this data set. If not, the reason is added to `plan.skipped`.

        Control methods, such as random scores, are skipped silently.
        """
        method = METHODS.get(choice.method)
        reason = method.why_not(self.dataset.kind)
        if not reason:
            return self.dataset.has_structure or not method.needs_structure
        row = stages.Skipped(dataset=self.at.dataset, model=self.at.model, method=choice.label, reason=reason)
        if not method.is_control and row not in self.data.plan.skipped:
            self.data.plan.skipped.append(row)
        return False

    def _add(self, job: Job, *reads: str | Path | None, runs: Sequence[Entry] = ()) -> str:
        """Add a job that reads these files of the user's, and `runs` these methods and metric families."""
        if not job.settings.model_device():
            return self.data.add(job, *reads)
        runs_foreign_code = self.model.trust_remote_code or any(entry.plugin for entry in runs)
        if job.stage != "finetune" and not runs_foreign_code:
            job.shared_model = self.folder
        return self.data.add(job, self.machine.folder, self.machine.checkpoint, *reads)

    def _split(self, split: str) -> str:
        return self.data.split(self.at.dataset, split)

    def _settings(self, settings_class: type[S], coordinates: dict[str, str] | None = None, **fields: object) -> S:
        """Build one job's settings from those that all jobs on this model share, and the job's own `fields`.

        `coordinates` says which method or metric the job belongs to, as in `{"method": "lime"}`.
        """
        shared = {"classifier": self.classifier, "units": self.units, "seed": self.at.seed, "machine": self.machine}
        return settings_class.model_validate(shared | fields | {"at": self.at.model_copy(update=coordinates)})

    def _allocation(self, *name: object) -> str:
        """The name for jobs that share one SLURM job: the parts of `name`, then the data set, model and seed."""
        return "--".join(map(str, (*name, *self.at.run)))

    def _code(self, rule: str, *entries: Entry, reads_references: bool = False) -> CodeHash:
        """The hash of attriflow's code for a job of this Snakemake rule.

        `entries` are the methods and metric families that it runs.
        """
        modules: list[str | None] = [f"stages.{rule}", *(entry.module for entry in entries)]
        if reads_references:
            modules.append("stages.rationales")
        if not rule.endswith("_without_model"):
            modules += [self.dataset.kind.module, self.classifier.hook]
        # A plug-in may call any built-in method.
        folders = ("methods", "tasks") if any(entry.plugin for entry in entries) else ()
        return hash_code(*filter(None, modules), folders=folders)

    def _evaluation(self, keys: tuple[str, ...]) -> Options:
        return evaluation_of(self.study, self.at.dataset, keys)

    def _finetune(self) -> None:
        if training := self.model.finetune:
            training = training.model_copy(update={"epochs": self.dataset.epochs or training.epochs})
            settings = self._settings(stages.FinetuneSettings, finetune=training)
            needs = self.model_inputs | {split: self._split(split) for split in ("train", "validation")}
            self.model_inputs["trained"] = self._add(Job(f"{self.folder}/model", settings, needs))

    def _predict(self) -> str:
        code = self._code("predict")
        settings = self._settings(
            PredictSettings,
            max_new_tokens=self.dataset.response_limit,
            answers_anew=self.dataset.response == "generated",
            shard_size=self.study.shard_size if self.dataset.kind is CLASSIFY else None,
            planned_code=code,
            code=code.digest,
        )
        needs = self.model_inputs | {"test": self._split("test")}
        return self._add(Job(f"{self.folder}/predict", settings, needs, group=self._allocation("settle")))

    def _calibrate(self, choice: MethodChoice, method: Method, options: Options, tuning: Tuning | None) -> str:
        entries: list[Entry] = [method]
        plugin_code = ""
        if tuning:
            family = METRICS.get(tuning.family)
            entries += [METHODS.get("random"), family]
            plugin_code = _hash_of_plugin(method, options, *tuning.candidates) + _hash_of_plugin(family, tuning.options)
        code = self._code("calibrate", *entries, reads_references=bool(tuning and tuning.references))
        settings = self._settings(
            CalibrateSettings,
            {"method": choice.label},
            method=method.name,
            options=options,
            texts=self.study.calibration_texts,
            tuning=tuning,
            max_new_tokens=self.dataset.response_limit,
            answers_anew=self.dataset.response == "generated",
            plugins=_files_to_load(*entries),
            planned_code=code,
            code=code.digest + plugin_code,
        )
        needs = self.model_inputs | {"validation": self._split("validation")}
        job = Job(f"{self.folder}/calibrate/{choice.label}", settings, needs, group=self._allocation("settle"))
        return self._add(job, *(file for entry in entries for file in plugin_files(entry)), runs=entries)

    def _explain(self, choice: MethodChoice, group: str, predictions: str) -> list[str]:
        """Add one explain job for each shard (part) of the test examples, and return the jobs' keys."""
        method = METHODS.get(choice.method)
        choice = choice.with_paths(lambda path: filled(path, *self.at.run))
        tuning = plan_tuning(self.study, self.at.dataset, choice)
        tuned = tuning.candidates[0] if tuning else {}  # A method may need some value for them to accept the others.
        configured = choice.options | tuned
        options = method.resolve_options(self._evaluation(method.shared_settings) | configured, choice.label)
        options = {name: value for name, value in options.items() if name not in tuned}
        needs = {"predictions": predictions}
        if method.needs_model:
            needs |= self.model_inputs | {"test": self._split("test")}
        if method.calibrated or tuning:
            needs["calibration"] = self._calibrate(choice, method, options, tuning)
        variants = {
            variant: {key: method.resolve_options(configured | changes, choice.label)[key] for key in changes}
            for variant, changes in choice.variants.items()
        }
        rule = "explain" if method.needs_model else "explain_without_model"
        code = self._code(rule, method)
        settings = self._settings(
            ExplainSettings,
            {"method": choice.label},
            method=method.name,
            options=options,
            variants=variants,
            repeats=choice.repeats,
            signed=method.signed,
            rows=self.shards[0],
            needs_model=method.needs_model,
            plugins=_files_to_load(method),
            planned_code=code,
            code=code.digest + _hash_of_plugin(method, options, *variants.values()),
        )
        keys, files = [], plugin_files(method)
        for shard, rows in enumerate(self.shards):
            key, shard_settings = f"{self.folder}/explain/{choice.label}/{shard}", settings.with_rows(rows)
            job = Job(key, shard_settings, needs, choice.paths(), self._allocation(rule, group, shard))
            keys.append(self._add(job, *files, *job.files.values(), runs=[method]))
        return keys

    def _evaluate(self, choice: MetricChoice, group: str, keys_by_method: list[list[str]]) -> None:
        """Add the jobs that score one group of methods with one metric family.

        `keys_by_method` has a list for each method, with the key of its explain job for each shard of the test
        examples.
        """
        family = METRICS.get(choice.metric)
        path = self.dataset.path if family.source else None
        rule = "evaluate" if family.needs_model else "evaluate_without_model"
        # Some metrics run the method again, and so need its plug-in too.
        methods = [METHODS.get(self.data.plan.settings(keys[0], ExplainSettings).method) for keys in keys_by_method]
        code = self._code(rule, family)
        plugin_code = _hash_of_plugin(family, choice.options)
        if family.plugin:  # A plug-in metric may call a plug-in method by its name, which its job would not notice.
            plugin_code += "".join(map(plugin_hash, methods))
        settings = self._settings(
            EvaluateSettings,
            {"metric": choice.label},
            metric=family.name,
            options=family.resolve_options(choice.options, choice.label),
            evaluation=self._evaluation(family.settings),
            alternatives=alternatives_of(self.study, self.at.dataset, choice),
            rows=self.shards[0],
            path=path,
            content=self.data.content_hash(path),
            needs_model=family.needs_model,
            is_sharded=family.sharded,
            plugins=_files_to_load(family, *methods),
            planned_code=code,
            code=code.digest + plugin_code,
        )
        needs = self._inputs_of(family)
        files = local_files({f"datasets.{self.at.dataset}.path": path})
        plugins = plugin_files(family).union(*map(plugin_files, methods))
        all_shards = list(range(len(self.shards)))
        shards_per_job = [[shard] for shard in all_shards] if family.sharded else [all_shards]
        for shards in shards_per_job:
            key = f"{self.folder}/evaluate/{choice.label}/{group}/{shards[0]}"
            rows = (self.shards[shards[0]][0], self.shards[shards[-1]][1])
            explanations = {"explanations": [keys[shard] for keys in keys_by_method for shard in shards]}
            allocation = self._allocation(rule, group, shards[0])
            job = Job(key, settings.with_rows(rows), needs | explanations, files, allocation)
            self._add(job, path, *plugins, runs=[family, *methods])

    def _inputs_of(self, family: MetricFamily) -> dict[str, str | list[str]]:
        """The input jobs that a metric family needs besides the explanations."""
        needs: dict[str, str | list[str]] = {"test": self._split("test")}
        if family.needs_model:
            needs |= self.model_inputs | {"predictions": f"{self.folder}/predict"}
        if family.needs_references:
            needs["references"] = [self.data.reference(self.at.dataset, name) for name in self.dataset.references]
        if family.source:
            needs |= self.data.source(self.at.dataset)
        return needs


def _hash_of_plugin(entry: Entry, *option_sets: Options) -> str:
    """A hash of a plug-in's code, and of the order of the keys in each mapping among its options. Empty for a built-in.

    Specs are compared without regard to the order of keys, but a plug-in may loop over a mapping that it is given.
    The order of the options themselves does not count, since they arrive as keyword arguments.
    """
    if not entry.plugin:
        return ""
    values = [options[name] for options in option_sets for name in sorted(options)]
    return plugin_hash(entry) + _hash_of_key_order(values)


def _hash_of_key_order(value: object) -> str:
    """A hash of the keys of all the mappings in this value, in their order. Empty if it holds no mapping."""
    if isinstance(value, dict):
        keys = [*map(str, value), _hash_of_key_order(list(value.values()))]
    elif isinstance(value, list | tuple):
        keys = [_hash_of_key_order(item) for item in value]
    else:
        keys = []
    return sha256_json(keys)[:8] if any(keys) else ""


def _files_to_load(*entries: Entry) -> list[str]:
    """The plug-in files that register these methods and metrics. An installed entry point is found without a file."""
    return list(dict.fromkeys(entry.registered_by for entry in entries if entry.registered_by))
