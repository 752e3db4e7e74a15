"""The stage that explains one shard of the test examples with one method, under each of its sets of options."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import pyarrow.parquet as pq

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import CaveatWarning, UnsupportedError
from attriflow.files import write_json
from attriflow.methods.examples import Example, ensure_logits
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS, Method
from attriflow.methods.running import examples_a_step, run_despite_failures
from attriflow.metrics.values import ValueRow, diagnostics_of, has_failed, value_rows
from attriflow.plugins import load_plugin
from attriflow.registry import Options
from attriflow.seeding import repeat_names, seed_of_draw
from attriflow.stages.common import result_files
from attriflow.stages.common.chunking import Steps, in_chunks
from attriflow.stages.common.examples import StoredPredictions, class_names
from attriflow.stages.common.failures import report_failures, take_failures
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.explaining_settings import ExplainSettings


@dataclass
class ExplainInputs(ModelInputs):
    test: FinishedJob
    predictions: FinishedJob
    calibration: FinishedJob | None


def run(settings: ExplainSettings, inputs: ExplainInputs, job: RunningJob) -> None:
    for plugin in settings.plugins:
        load_plugin(Path(plugin))
    method = METHODS.get(settings.method)
    if not method.plugin:
        method.load()  # Its imports take seconds, which must not count as the time of its first examples.
    model = load_model(settings, inputs, inputs.test, job)
    predictions = StoredPredictions(model, settings.units, inputs.predictions)
    records = [record for record in inputs.test.examples(*settings.rows) if record.id in predictions.predicted]
    with job.passing_on_warnings():
        variants = _options_by_variant(settings, method, inputs.calibration)
    explainer = _Explainer(settings, predictions, class_names(model, inputs.test), method, variants)

    def write_chunk(folder: Path, steps: Steps) -> None:
        explainer.values = []
        with result_files.AttributionWriter(folder / result_files.ATTRIBUTIONS, job.saved_chunks.done) as writer:
            for step in steps:
                with job.computing(), job.passing_on_warnings() if method.made_elsewhere else nullcontext():
                    explained = explainer.explain(records[step])
                for record, explanations in zip(records[step], explained, strict=True):
                    writer.add(record.id, predictions.predicted[record.id], explanations)
        result_files.write_values(folder, explainer.values)

    reason_to_skip = None
    try:
        with job.passing_on_warnings(CaveatWarning), model.ready():
            if records:
                ensure_logits([predictions.example(records[0])])  # Warm the model up before any time is measured.
            logits = inputs.predictions.entries("logits.json", [record.id for record in records])
            predictions.logits = cast(dict[str, list[float]], logits)
            result_files.join_chunks(in_chunks(job, len(records), examples_a_step(method, model), write_chunk), job.out)
    except UnsupportedError as error:
        reason_to_skip = str(error)
        pq.write_table(result_files.ATTRIBUTION_SCHEMA.empty_table(), job.out / result_files.ATTRIBUTIONS)
        result_files.write_values(job.out, [])
        job.say(f"skipped. {reason_to_skip}")
    failures = take_failures(job.out / result_files.VALUES, as_undefined=False)
    fault = f"The method '{method.name}' gave scores that are not finite"
    report_failures(job, settings, failures, len(records), len(predictions.predicted), fault)
    write_json(
        job.out / "notes.json", {"skipped": reason_to_skip, "method": method.name, "variants": explainer.variants}
    )


def _options_by_variant(
    settings: ExplainSettings, method: Method, calibrate_job: FinishedJob | None
) -> dict[str, Options]:
    """Map the name of each variant (a set of options under which the method runs) to its full options.

    The variants are `main`, any that the method's calibration on validation texts adds, those in the config, and the
    repeats, which have the options of `main` but other random draws.
    """
    calibration = calibrate_job.read("calibration.json") if calibrate_job else {"options": {}}
    main = settings.options | calibration["options"]
    variants = {"main": main} | {name: main | changes for name, changes in calibration.get("variants", {}).items()}
    for name, changes in settings.variants.items():
        variants[name] = main | (method.load().recalibrate(calibration, changes) if method.calibrated else changes)
    return variants | dict.fromkeys(repeat_names(settings.repeats), main)


@dataclass
class _Explainer:
    """Runs one method on a data set's rows with each set of options in `variants`, and notes times and residuals."""

    settings: ExplainSettings
    predictions: StoredPredictions
    labels: list[str]
    method: Method
    variants: dict[str, Options]
    values: list[ValueRow] = field(default_factory=list)
    """The diagnostics of the present chunk's explanations, such as their time and their residual."""

    def explain(self, records: list[Record]) -> list[result_files.Explained]:
        """For each of the data set's rows in `records`, a list of (name of the set of options, explanation)."""
        examples = [self.predictions.example(record) for record in records]
        explained: list[result_files.Explained] = [[] for _ in records]
        for variant, options in self.variants.items():
            seed = seed_of_draw(self.settings.seed, variant, self.settings.repeats)
            outcomes = run_despite_failures(self.method, examples, options, seed)
            for record, example, (explanation, seconds), rows in zip(
                records, examples, outcomes, explained, strict=True
            ):
                by_target = [explanation, *self._for_further_targets(record, example, options, seed)]
                is_failure = any(has_failed(of_target.scores) for of_target in by_target)
                self._note_diagnostics(record, variant, explanation, seconds, is_failure)
                rows += [(variant, of_target) for of_target in by_target]
        return explained

    def _for_further_targets(self, record: Record, example: Example, options: Options, seed: int) -> list[Explanation]:
        """The explanations of any classes besides `example.target` that the data set asks for, as FunnyBirds does."""
        targets = result_files.further_targets(record, example.target)
        others = [self.predictions.example(record, target) for target in targets]
        for other in others:
            other.logits = example.logits
        outcomes = run_despite_failures(self.method, others, options, seed) if others else []
        return [explanation for explanation, _ in outcomes]

    def _note_diagnostics(
        self, record: Record, variant: str, explanation: Explanation, seconds: float, is_failure: bool
    ) -> None:
        # Later variants reuse the first one's forward pass, so their time would mislead.
        diagnostics = diagnostics_of(explanation, seconds if variant == "main" else None, is_failure)
        label, predicted = self.labels[record.label], self.labels[self.predictions.predicted[record.id]]
        self.values += value_rows((self.settings.at.method, variant), record.id, label, predicted, diagnostics)
