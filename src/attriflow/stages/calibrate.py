"""The stage that settles a method's options for one model, on validation examples.

A method may have a rule of its own for some options, as DMDIntel has for its layer. Tuning then tries each candidate,
which is one combination of the values to try, and keeps the one that does best on a metric.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from attriflow.analysis.tables import SIGNS, Table, split_tables
from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.declarations.metric import find_declaration, headlines, with_main_metric
from attriflow.errors import AttriflowError, NotFiniteError, UnsupportedError
from attriflow.files import write_json
from attriflow.methods.contracts import Calibration, Trial
from attriflow.methods.examples import Example, TextExample
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import METHODS, Method
from attriflow.methods.running import CHUNK_SIZE, blank_explanation, run_method
from attriflow.metrics.cases import Case, Context, Key
from attriflow.metrics.judging import NOT_FINITE, judge
from attriflow.metrics.registry import METRICS, Evaluation
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.plugins import load_plugin
from attriflow.registry import Options
from attriflow.stages.common.examples import Examples
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.stages.predict import predict_examples
from attriflow.study.plan.stage_settings import CalibrateSettings, Tuning

_RANDOM = ("random", "main")
_Value = tuple[str, Key, str, float | None]
"""An example's id, the key of a candidate or of the random control, a metric's name, and its value."""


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
    examples = Examples(load_model(settings, inputs, inputs.validation, job), settings.units)
    records = inputs.validation.examples(0, settings.texts)
    try:
        with job.passing_on_warnings(), examples.model.ready(), job.computing():
            if tuning:
                calibration = _Tuner(settings, tuning, method, examples, job).choose(records)
            else:
                calibration = _by_own_rule(method, examples, records, settings.options)
    except UnsupportedError:
        calibration = {"options": tuning.candidates[0] if tuning else {}}  # The explain job records why.
    write_json(job.out / "calibration.json", calibration)


def _by_own_rule(method: Method, examples: Examples, records: list[Record], options: Options) -> Calibration:
    """The options that a method derives from the validation texts by a rule of its own, if it has one."""
    if not method.calibrated:
        return {"options": {}}
    # The methods with such a rule explain only the classes of texts, and so are planned for nothing else.
    texts = [cast(TextExample, examples.of(record)).input for record in records]
    return method.load().calibrate(cast(TextClassifier, examples.model), texts, options)


class _Tuner:
    """Scores each candidate of one method on validation examples, as the test examples are scored."""

    def __init__(
        self, settings: CalibrateSettings, tuning: Tuning, method: Method, examples: Examples, job: RunningJob
    ) -> None:
        self.settings, self.tuning, self.method, self.examples, self.job = settings, tuning, method, examples, job
        self.family = METRICS.get(tuning.family)
        self.candidates = {(method.name, f"candidate {n}"): options for n, options in enumerate(tuning.candidates, 1)}
        self.runs: dict[Key, tuple[Method, Options]] = {_RANDOM: (METHODS.get("random"), {})}
        """The method and the full options under each key. Random scores stand in where a candidate has no value."""
        self.refusals: dict[Key, UnsupportedError] = {}
        """Why the method cannot explain this model with a candidate's options, for the candidates where it cannot."""

    def choose(self, records: list[Record]) -> Calibration:
        """The best candidate's options, with every candidate's mean. Of equally good candidates, the first wins."""
        calibrations = {}
        for key, candidate in self.candidates.items():
            options = self.settings.options | candidate
            calibrations[key] = _by_own_rule(self.method, self.examples, records, options)
            self.runs[key] = self.method, options | calibrations[key]["options"]
        predicted = [record for _, record, _ in predict_examples(records, self.examples, self.settings, self.job)]
        table = self._table(list(self._values(predicted)))
        means = {key: table.mean(key) for key in self.candidates if key in table.cells}
        merits = {key: SIGNS[table.direction] * mean.mean for key, mean in means.items() if mean.n_examples}
        best = max(merits, key=merits.__getitem__)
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

    def _values(self, records: list[Record]) -> Iterator[_Value]:
        """Explain the examples with each candidate and with random scores, and yield the metric family's values."""
        tuning, model = self.tuning, self.examples.model
        references = {}
        for name, kind in tuning.references.items():
            # Imported by name, or every calibrate job would run again after an edit to the readers of tables.
            from_own_rows = import_module("attriflow.stages.rationales").from_own_rows
            references[name] = from_own_rows(kind, records, self.settings.classifier.plain_text).rationales
        evaluation, unit = Evaluation(**tuning.evaluation), self.settings.units.unit
        context = Context(model, evaluation, self.settings.seed, references, explainer=self._scores, unit=unit)
        ending = "" if self.family.plugin or tuning.label == self.family.name else f"/{tuning.label}"
        size = CHUNK_SIZE[model.inputs]
        for start in range(0, len(records), size):
            self.job.progress(start, len(records))
            cases, failed = self._cases(records[start : start + size])
            for _, case, key, values in judge(self.family, tuning.label, tuning.options, (), cases, context):
                for name, value in values.items():
                    is_undefined = name == NOT_FINITE or (case.record.id, key) in failed
                    yield case.record.id, key, name + ending, None if is_undefined else value

    def _cases(self, records: list[Record]) -> tuple[list[Case], set[tuple[str, Key]]]:
        """The examples with all their explanations, and the (example id, key) of those that failed and hold zeros."""
        examples = [self.examples.of(record) for record in records]
        cases = [Case(record, self.examples.predicted[record.id], {}) for record in records]
        failed = set()
        for key in [key for key in self.runs if key not in self.refusals]:
            try:
                explanations = self._explain(key, examples)
            except UnsupportedError as refusal:
                self.refusals[key] = refusal
                continue
            for case, example, explanation in zip(cases, examples, explanations, strict=True):
                case.explanations[key] = blank_explanation(example) if explanation is None else explanation
                if explanation is None:
                    failed.add((case.record.id, key))
        if self.refusals.keys() == self.candidates.keys():
            raise next(iter(self.refusals.values()))
        for case in cases:
            case.example = self.examples.of(case.record)
        return cases, failed

    def _explain(self, key: Key, examples: list[Example]) -> list[Explanation | None]:
        """Each example's explanation under one candidate, or None where its scores are not finite."""
        method, options = self.runs[key]
        with suppress(NotFiniteError):
            return [*run_method(method, examples, options, self.settings.seed)]
        # Only running each example alone shows which of them fail.
        return [None] if len(examples) == 1 else [self._explain(key, [example])[0] for example in examples]

    def _scores(self, key: Key, example: Example) -> np.ndarray:
        method, options = self.runs[key]
        return run_method(method, [example], options, self.settings.seed)[0].scores

    def _table(self, values: list[_Value]) -> Table:
        """The values of the family's main metric, with those of random scores in place of the undefined ones."""
        rows = pd.DataFrame(
            [(example_id, *key, name, value) for example_id, key, name, value in values if key not in self.refusals],
            columns=["example_id", "method", "variant", "metric", "value"],
        ).astype({"value": float})
        with_values = rows[rows["value"].notna() & (rows["variant"] != _RANDOM[1])]["metric"].unique()
        declare = partial(find_declaration, metrics=self.family.metrics_named(self.tuning.label))
        declared = {name: declare(name) or self.family.load().describe(name.partition("/")[0]) for name in with_values}
        declared = with_main_metric(declared, self.tuning.lead)
        for name in headlines(declared)[:1]:
            # A metric that was not finite left one row in place of all its values.
            rows = rows[(rows["metric"] == name) | rows["metric"].str.startswith(NOT_FINITE)]
            place = {"dataset": "", "model": "", "seed": 0, "label": "", "predicted": "", "metric": name}
            (table,) = split_tables(rows.assign(**place), declared)
            if any(table.evidence(key) for key in self.candidates if key in table.cells):
                return table
        raise AttriflowError(
            f"The method '{self.settings.at.method}' cannot be tuned: no candidate has a value of "
            f"'{self.tuning.lead or self.tuning.label}' on the validation examples. Raise 'calibration_texts', make "
            "another metric the main one with 'evaluation.lead', or remove 'tune'."
        )
