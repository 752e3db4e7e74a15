"""The stage that settles a method's options for one model, on validation examples.

A method may have a rule of its own for some options, as DMDIntel has for its layer. Tuning then tries each candidate,
which is one combination of the values to try, and keeps the one that does best on a metric.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from attriflow.analysis.ranks import with_ties
from attriflow.analysis.tables import SIGNS, Table, split_tables
from attriflow.analysis.value_table import UNPLACED_SCHEMA
from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.declarations.metric import find_declaration, headlines, with_main_metric
from attriflow.errors import AttriflowError, UnsupportedError
from attriflow.files import write_json
from attriflow.methods.contracts import Calibration, Trial
from attriflow.methods.examples import Example, TextExample
from attriflow.methods.registry import METHODS, Method
from attriflow.methods.running import CHUNK_SIZE, run_despite_failures, run_method
from attriflow.metrics.cases import Case, Context, Key
from attriflow.metrics.judging import judged_rows
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.metrics.values import ValueRow, as_judged, split_failures
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.plugins import load_plugin
from attriflow.registry import Options
from attriflow.secret_names import listed_options
from attriflow.stages.common.examples import class_names, scored_units
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.stages.predict import predict_examples
from attriflow.study.plan.explaining_settings import CalibrateSettings, Tuning
from attriflow.tasks.predictions import Predictions

_RANDOM = ("random", "main")


@dataclass
class CalibrateInputs(ModelInputs):
    validation: FinishedJob


def run(settings: CalibrateSettings, inputs: CalibrateInputs, job: RunningJob) -> None:
    for plugin in settings.plugins:
        load_plugin(Path(plugin))
    method, tuning = METHODS.get(settings.method), settings.tuning
    if not method.plugin:
        method.load()  # Importing and getting ready are fixed costs, and so are not timed.
    if tuning:
        METRICS.get(tuning.family).load()
    predictions = Predictions(load_model(settings, inputs, inputs.validation, job), scored_units(settings.units))
    records = inputs.validation.examples(0, settings.texts)
    try:
        with job.passing_on_warnings(), predictions.model.ready(), job.computing():
            if tuning:
                calibration = _Tuner(settings, tuning, method, predictions, job).choose(
                    records, class_names(predictions.model, inputs.validation)
                )
            else:
                calibration = _by_own_rule(method, predictions, records, settings.options)
    except UnsupportedError:
        calibration = {"options": tuning.candidates[0] if tuning else {}}  # The explain job records why.
    write_json(job.out / "calibration.json", calibration)


def _by_own_rule(method: Method, predictions: Predictions, records: list[Record], options: Options) -> Calibration:
    """The options that a method derives from the validation texts by a rule of its own, if it has one."""
    if not method.calibrated:
        return {"options": {}}
    # The methods with such a rule explain only the classes of texts, and so are planned for nothing else.
    texts = [cast(TextExample, predictions.example(record)).input for record in records]
    return method.load().calibrate(cast(TextClassifier, predictions.model), texts, options)


class _Tuner:
    """Scores each candidate of one method on validation examples, as the test examples are scored."""

    def __init__(
        self, settings: CalibrateSettings, tuning: Tuning, method: Method, predictions: Predictions, job: RunningJob
    ) -> None:
        self.settings, self.tuning, self.method, self.predictions, self.job = settings, tuning, method, predictions, job
        self.family = METRICS.get(tuning.family)
        self.candidates = {(method.name, f"candidate {n}"): options for n, options in enumerate(tuning.candidates, 1)}
        self.runs: dict[Key, tuple[Method, Options]] = {_RANDOM: (METHODS.get("random"), {})}
        """The method and the full options under each key. Random scores stand in where a candidate has no value."""
        self.refusals: dict[Key, UnsupportedError] = {}
        """Why the method cannot explain this model with a candidate's options, for the candidates where it cannot."""

    def choose(self, records: list[Record], labels: list[str]) -> Calibration:
        """The best candidate's options, with every candidate's mean. Of equally good candidates, the first wins."""
        calibrations = {}
        for key, candidate in self.candidates.items():
            options = self.settings.options | candidate
            calibrations[key] = _by_own_rule(self.method, self.predictions, records, options)
            self.runs[key] = self.method, options | calibrations[key]["options"]
        predicted = [record for _, record, _ in predict_examples(records, self.predictions, self.settings, self.job)]
        table = self._table(list(self._values(predicted, labels)))
        means = {key: table.mean(key) for key in self.candidates if key in table.cells}
        merits = {key: SIGNS[table.direction] * mean.mean for key, mean in means.items() if mean.n_examples}
        tied = with_ties({variant: merit for (_, variant), merit in merits.items()})  # Rounding must not decide.
        best = max(merits, key=lambda key: tied[key[1]])
        for key in [key for key in self.candidates if key not in merits]:
            reason = self.refusals.get(key, "It has no value on any validation example.")
            self.job.warn(f"Tuning leaves out ({listed_options(self.candidates[key])}). {reason}")
        trials = [
            Trial(
                options=candidate,
                value=means[key].mean if key in merits else None,
                n_examples=means[key].n_examples if key in merits else 0,
                n_as_random=int(np.sum(table.as_random.get(key, 0))),
                chosen=key == best,
            )
            for key, candidate in self.candidates.items()
        ]
        options = self.candidates[best] | calibrations[best]["options"]
        return calibrations[best] | {"options": options, "metric": table.metric, "trials": trials}

    def _values(self, records: list[Record], labels: list[str]) -> Iterator[ValueRow]:
        """Explain the examples with each candidate and with random scores, and yield the metric family's values."""
        tuning, model = self.tuning, self.predictions.model
        references = {}
        for name, kind in tuning.references.items():
            # Imported by name, or every calibrate job would run again after an edit to the readers of tables.
            from_own_rows = import_module("attriflow.stages.rationales").from_own_rows
            references[name] = from_own_rows(kind, records, self.settings.classifier.plain_text).rationales
        evaluation, unit = Evaluation(**tuning.evaluation), self.settings.units.unit
        context = Context(model, evaluation, self.settings.seed, references, explainer=self._scores, unit=unit)
        size = CHUNK_SIZE[model.inputs]
        for start in range(0, len(records), size):
            self.job.progress(start, len(records))
            cases = self._cases(records[start : start + size])
            yield from judged_rows(self.family, tuning.label, tuning.options, (), cases, context, labels)[0]

    def _cases(self, records: list[Record]) -> list[Case]:
        """The examples with the explanations of every candidate, and random scores."""
        examples = [self.predictions.example(record) for record in records]
        cases = [Case(record, self.predictions.predicted[record.id], {}) for record in records]
        for key, (method, options) in self.runs.items():
            if key in self.refusals:
                continue
            try:
                outcomes = run_despite_failures(method, examples, options, self.settings.seed)
            except UnsupportedError as refusal:
                self.refusals[key] = refusal
                continue
            for case, (explanation, _) in zip(cases, outcomes, strict=True):
                case.add(key, replace(explanation, scores=as_judged(explanation.scores)))
        if self.refusals.keys() == self.candidates.keys():
            raise next(iter(self.refusals.values()))
        for case in cases:
            case.example = self.predictions.example(case.record)
        return cases

    def _scores(self, key: Key, example: Example) -> np.ndarray:
        method, options = self.runs[key]
        return run_method(method, [example], options, self.settings.seed)[0].scores

    def _table(self, values: list[ValueRow]) -> Table:
        """The values of the family's main metric, with those of random scores in place of the undefined ones."""
        values, _ = split_failures(values, as_undefined=True)
        kept = [row for row in values if (row["method"], row["variant"]) not in self.refusals]
        rows = pd.DataFrame(kept, columns=UNPLACED_SCHEMA.names).astype({"value": float})
        with_values = rows[rows["value"].notna() & (rows["variant"] != _RANDOM[1])]["metric"].unique()
        declare = partial(find_declaration, metrics=self.family.metrics_named(self.tuning.label))
        declared = {name: declare(name) or self.family.load().describe(name.partition("/")[0]) for name in with_values}
        declared = with_main_metric(declared, self.tuning.lead)
        for name in headlines(declared)[:1]:
            (table,) = split_tables(rows[rows["metric"] == name].assign(dataset="", model="", seed=0), declared)
            if any(table.evidence(key) for key in self.candidates if key in table.cells):
                return table
        raise AttriflowError(
            f"The method '{self.settings.at.method}' cannot be tuned: no candidate has a value of "
            f"'{self.tuning.lead or self.tuning.label}' on the validation examples. Raise 'calibration_texts', make "
            "another metric the main one with 'evaluation.lead', or remove 'tune'."
        )
