"""Explain one shard of the test examples with one method and its variants."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.declarations.metric import SECONDS
from attriflow.errors import UnsupportedError
from attriflow.files import write_json
from attriflow.methods.examples import Example, ensure_logits
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS, Method
from attriflow.methods.running import CHUNK, run_method
from attriflow.methods.timing import timed
from attriflow.plugins import load_plugin
from attriflow.registry import Options
from attriflow.seeding import repeat_names, seed_of_draw
from attriflow.stages import result_files
from attriflow.stages.examples import Examples, class_names
from attriflow.stages.model import ModelInputs, load_model
from attriflow.stages.running_job import RunningJob
from attriflow.study.plan.stage_settings import ExplainSettings

_SMALL_CHUNK = 8


@dataclass
class ExplainInputs(ModelInputs):
    test: FinishedJob
    predictions: FinishedJob
    calibration: FinishedJob | None


def run(settings: ExplainSettings, inputs: ExplainInputs, job: RunningJob) -> None:
    for plugin in settings.plugins:
        load_plugin(Path(plugin))
    method, model = METHODS.get(settings.method), load_model(settings, inputs, inputs.test, job)
    examples = Examples.settled(model, settings.units, inputs.predictions)
    records = [record for record in inputs.test.examples(*settings.rows) if record.id in examples.predicted]
    with job.passing_on_warnings():
        variants = _variants(settings, method, inputs.calibration)
    explainer = _Explainer(settings, examples, class_names(model, inputs.test), method, variants)
    # Methods that run one input at a time go in small chunks, so that their progress shows.
    size = CHUNK[model.inputs] if method.is_batched else _SMALL_CHUNK
    skipped = None
    try:
        with result_files.AttributionWriter(job.out / result_files.ATTRIBUTIONS) as writer, model.ready():
            for first in map(examples.of, records[:1]):
                ensure_logits([first])  # No time includes the warm-up.
            for start in range(0, len(records), size):
                chunk = records[start : start + size]
                with job.computing():
                    explained = explainer.explain(chunk)
                for record, own in zip(chunk, explained, strict=True):
                    writer.add(record.id, examples.predicted[record.id], own)
                job.progress(start + len(chunk), len(records))
    except UnsupportedError as error:
        skipped = str(error)
        pq.write_table(result_files.ATTRIBUTION_SCHEMA.empty_table(), job.out / result_files.ATTRIBUTIONS)
        job.say(f"skipped. {skipped}")
    result_files.write_values(job.out, [] if skipped else explainer.values)
    write_json(job.out / "notes.json", {"skipped": skipped, "method": method.name, "variants": explainer.variants})


def _variants(settings: ExplainSettings, method: Method, calibrated: FinishedJob | None) -> dict[str, Options]:
    """Each variant's whole options: the main one, those that calibration adds, the config's, and repeats."""
    calibration = calibrated.read("calibration.json") if calibrated else {"options": {}}
    main = settings.options | calibration["options"]
    variants = {"main": main} | {name: main | own for name, own in calibration.get("variants", {}).items()}
    for name, changes in settings.variants.items():
        variants[name] = main | (method.load().recalibrate(calibration, changes) if calibration["options"] else changes)
    return variants | dict.fromkeys(repeat_names(settings.repeats), main)


@dataclass
class _Explainer:
    """Runs every variant of one method."""

    settings: ExplainSettings
    examples: Examples
    labels: list[str]
    method: Method
    variants: dict[str, Options]
    values: list[result_files.ValueRow] = field(default_factory=list)
    """What the method has said of itself so far."""

    def explain(self, records: list[Record]) -> list[result_files.Explained]:
        examples = [self.examples.of(record) for record in records]
        explained: list[result_files.Explained] = [[] for _ in records]
        for variant, options in self.variants.items():
            seed = seed_of_draw(self.settings.seed, variant, self.settings.repeats)
            with timed() as watch:
                explanations = run_method(self.method, examples, options, seed)
            for record, example, found, own in zip(records, examples, explanations, explained, strict=True):
                self._note(record, variant, found, watch.seconds / len(records))
                own += [(variant, one) for one in (found, *self._for_further_targets(record, example, options, seed))]
        return explained

    def _for_further_targets(self, record: Record, example: Example, options: Options, seed: int) -> list[Explanation]:
        targets = result_files.further_targets(record, example.target)
        others = [self.examples.of(record, target) for target in targets]
        for other in others:
            other.logits = example.logits
        return run_method(self.method, others, options, seed) if others else []

    def _note(self, record: Record, variant: str, found: Explanation, seconds: float) -> None:
        # Later variants reuse the first one's forward pass, so their time would mislead.
        numbers = found.diagnostics | ({SECONDS.name: seconds} if variant == "main" else {})
        if found.residual is not None:
            numbers["completeness_error"] = abs(found.residual)
            numbers["relative_completeness_error"] = abs(found.residual) / max(1, abs(found.output))
        label, predicted = self.labels[record.label], self.labels[self.examples.predicted[record.id]]
        self.values += result_files.value_rows((self.settings.at.method, variant), record.id, label, predicted, numbers)
