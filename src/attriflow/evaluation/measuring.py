"""The work of `evaluate`: predicting, explaining and scoring, in the steps that a study gives to separate jobs."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from attriflow.analysis import checks
from attriflow.analysis.clusters import Clusters, cluster_numbers
from attriflow.analysis.measured import Measurements, ModelSetup
from attriflow.analysis.value_table import UNPLACED_SCHEMA, placed, sorted_values
from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.declarations.metric import COMMON_DIAGNOSTICS
from attriflow.declarations.task import CLASSIFY, OUTCOMES
from attriflow.errors import AttriflowError, AttriflowWarning, UnsupportedError
from attriflow.evaluation.entries import Chosen
from attriflow.methods.examples import Example, Model, ScoredUnits
from attriflow.methods.explanation import Explanation
from attriflow.methods.registry import CONTROLS, Method
from attriflow.methods.running import CHUNK_SIZE, examples_a_step, run_again, run_despite_failures
from attriflow.metrics.alternatives import Alternative
from attriflow.metrics.cases import Case, Context, Key
from attriflow.metrics.choices import (
    FamilyRun,
    alternatives_to_run,
    combined_choices,
    describe_metrics,
    described_by_family,
)
from attriflow.metrics.judging import judged_rows
from attriflow.metrics.registry import Evaluation, MetricFamily
from attriflow.metrics.values import (
    ValueRow,
    as_judged,
    diagnostics_of,
    failure_warnings,
    has_failed,
    split_failures,
    value_rows,
)
from attriflow.models.inputs.prompting import warn_of_cuts
from attriflow.models.running.text_model import TextModel
from attriflow.tasks.predictions import Predictions, distinct_class_names
from attriflow.tasks.protocol import Request
from attriflow.views import progress

DATASET, MODEL = "inputs", "model"
"""What stands in the results' columns `dataset` and `model`."""
_NEEDS_TRUE_LABELS = ("accuracy_drop_at_", "faithfulness_on", "agreement_on")
"""How the names of the metrics and alternatives begin that mean nothing unless a prediction can be wrong."""
_NO_EXAMPLE = (
    "It judges only right predictions, and there is none. Check the 'true_labels', or set 'agreement_on' and "
    "'faithfulness_on' to 'all'."
)


@dataclass
class Measuring:
    """Runs the methods and metrics on one model, and collects their values. Call its steps in their order."""

    model: Model
    scored: ScoredUnits
    settings: Evaluation
    seed: int
    references: dict[str, dict[str, Rationale]]
    has_true_labels: bool
    records: list[Record] = field(default_factory=list)
    """The inputs that have something to explain. Without true labels, each has its prediction as its label."""
    explanations: dict[str, list[Explanation]] = field(default_factory=dict)
    """Each method's explanation of each of the `records`, by the method's name in the results."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason why a method or a metric family gave no values, by its name in the results."""

    def __post_init__(self) -> None:
        self.predictions = Predictions(self.model, self.scored)
        self.class_names = distinct_class_names(self.model, list(OUTCOMES))
        self.methods: dict[str, Chosen[Method]] = {}
        self._logits: dict[str, np.ndarray] = {}
        self._rows: list[ValueRow] = []
        self._rows_by_alternative: dict[str, tuple[Alternative, list[ValueRow]]] = {}
        self._runs: list[FamilyRun] = []
        self._declared = list(COMMON_DIAGNOSTICS)

    def predict(self, records: Sequence[Record], requests: Sequence[Request]) -> None:
        """Settle each input's class or response, which all the methods then explain."""
        words_unread = []
        size = 1 if self.model.kind.has_response else CHUNK_SIZE[self.model.inputs]
        with self.model.ready():
            for step in _steps("Predicting", len(records), size):
                examples = self.predictions.settle(list(zip(records[step], requests[step], strict=True)))
                self._logits |= {name: example.values for name, example in examples.items()}
                words_unread += [example.words_unread for example in examples.values()]
        predicted = self.predictions.predicted
        self.records = [record for record in records if record.id in predicted]
        if not self.records:
            raise AttriflowError("No response has anything to explain. Change the prompt or the inputs.")
        if left_out := [record.id for record in records if record.id not in predicted]:
            _warn(f"{len(left_out)} responses, such as that of example {left_out[0]}, have nothing to explain.")
        if not self.has_true_labels:
            self.records = [replace(record, label=predicted[record.id]) for record in self.records]
        if isinstance(self.model, TextModel):
            warn_of_cuts(words_unread, self.model.prompter.max_tokens)

    def explain(self, method: Chosen[Method]) -> None:
        """Explain every input with one method. If it cannot explain this model, it is skipped with a warning."""
        explanations, rows = [], []
        try:
            with self.model.ready():
                for step in _steps(method.name, len(self.records), examples_a_step(method.entry, self.model)):
                    examples = [self._example_for(method.entry, record) for record in self.records[step]]
                    outcomes = run_despite_failures(method.entry, examples, method.options, self.seed)
                    for record, (explanation, seconds) in zip(self.records[step], outcomes, strict=True):
                        diagnostics = diagnostics_of(explanation, seconds, has_failed(explanation.scores))
                        rows += value_rows((method.name, "main"), record.id, *self.classes_of(record), diagnostics)
                        explanations.append(replace(explanation, scores=as_judged(explanation.scores)))
        except UnsupportedError as error:
            self.skipped[method.name] = str(error)
            _warn(f"The method '{method.name}' is skipped. {error}")
            return
        self._rows += self._without_failures(rows, f"The method '{method.name}' gave scores that are not finite", False)
        for explanation, first in zip(explanations, next(iter(self.explanations.values()), []), strict=False):
            explanation.picture = first.picture  # All methods share one copy.
        self.explanations[method.name], self.methods[method.name] = explanations, method
        self._declared += method.entry.diagnostics

    def _example_for(self, method: Method, record: Record) -> Example:
        example = self.predictions.example(record)
        # As in a study, other methods take a text classifier's logits as known, and compute any other model's anew.
        if method.is_control or self.model.kind is CLASSIFY:
            example.logits = self._logits[record.id]
        return example

    def classes_of(self, record: Record) -> tuple[str, str]:
        """The names of an example's true class and of its predicted class."""
        return self.class_names[record.label], self.class_names[self.predictions.predicted[record.id]]

    def score(self, metric: Chosen[MetricFamily]) -> None:
        """Judge all the methods' explanations with one metric family, and again under each alternative setting."""
        family, inputs = metric.entry, self.model.inputs
        choices = combined_choices(family.name, self.settings.model_dump(include=set(family.settings)), metric.options)
        asked_for = [other for other in self.settings.alternatives.for_inputs(inputs) if self._counts(other.setting)]
        alternatives = alternatives_to_run(family, choices, asked_for, inputs)
        context = Context(self.model, self.settings, self.seed, self.references, unit=self.scored.unit)
        cautions: list[str] = []  # They are given afterwards, since warnings are silenced while Quantus runs.
        context.explainer = partial(self._explain_again, cautions.append)
        with self.model.ready():
            cases = self._cases(metric)
            judged = judged_rows(family, metric.name, metric.options, alternatives, cases, context, self.class_names)
        for caution in dict.fromkeys(cautions):
            _warn(caution)
        fault = f"The metric '{metric.name}' is not finite"
        judged = [
            [row for row in self._without_failures(rows, fault, True) if self._counts(str(row["metric"]))]
            for rows in judged
        ]
        if not judged[0]:
            self.skipped[metric.name] = _NO_EXAMPLE
            _warn(f"The metric '{metric.name}' is skipped. {_NO_EXAMPLE}")
        self._rows += judged[0]
        for alternative, rows in zip(alternatives, judged[1:], strict=True):
            self._rows_by_alternative.setdefault(alternative.name, (alternative, []))[1].extend(rows)
        yielded = sorted({str(row["metric"]) for rows in judged for row in rows})
        self._runs.append(FamilyRun(metric.name, yielded, described_by_family(family, metric.name, yielded), choices))
        self._declared += family.metrics_named(metric.name)

    def _counts(self, metric_or_setting: str) -> bool:
        return self.has_true_labels or not metric_or_setting.startswith(_NEEDS_TRUE_LABELS)

    def _cases(self, metric: Chosen[MetricFamily]) -> Iterator[Case]:
        for row, record in enumerate(progress.counted(metric.name, self.records)):
            case = Case(record, self.predictions.predicted[record.id], {})
            if metric.entry.needs_model:
                # A new example, since a metric may change the model, and so must not meet an earlier one's logits.
                case.example = self.predictions.example(record)
            for name, explanations in self.explanations.items():
                case.add((name, "main"), explanations[row])
            yield case

    def _explain_again(self, warn: Callable[[str], None], key: Key, example: Example) -> np.ndarray:
        method = self.methods[key[0]]
        return run_again(method.entry, method.name, example, method.options, self.seed, warn)

    def _without_failures(self, rows: list[ValueRow], fault: str, are_of_metric: bool) -> list[ValueRow]:
        values, failures = split_failures(rows, as_undefined=are_of_metric)
        total = len(self.records)
        for message in failure_warnings(failures, fault, self.seed, total, total, names_method=are_of_metric):
            _warn(message)
        return values

    def measurements(self, clusters: Clusters) -> Measurements:
        """All the values so far, as the statistics take them."""
        values = self._table(self._rows)
        names = values["metric"].unique().to_pylist()
        declared, choices = describe_metrics(names, self._declared, self._runs, self.settings.lead)
        setup = ModelSetup(
            dataset=DATASET,
            model=MODEL,
            declared=declared,
            choices=choices,
            alternatives=[alternative for alternative, _ in self._rows_by_alternative.values()],
            fault=checks.model_fault([self._answers(clusters)]) if self.model.kind.has_classes else None,
            fixed_maps=self._fixed_maps() if self.model.inputs == "image" else [],
        )
        under_alternatives = [self._table(rows) for _, rows in self._rows_by_alternative.values()]
        return Measurements(setup, values, under_alternatives, pd.DataFrame())

    def _table(self, rows: list[ValueRow]) -> pa.Table:
        return sorted_values([placed(pa.Table.from_pylist(rows, UNPLACED_SCHEMA), DATASET, MODEL, self.seed)])

    def _answers(self, clusters: Clusters) -> checks.Answers:
        labels, predicted = zip(*map(self.classes_of, self.records), strict=True)
        outputs = np.array([explanation.output for explanation in self.explanations[CONTROLS[0]]])
        # A model with one class is not tested against chance, and without true labels no model can be.
        class_count = len(self.class_names) if self.has_true_labels else 1
        numbers = cluster_numbers([record.id for record in self.records], clusters)
        return checks.Answers(self.seed, class_count, labels, predicted, outputs, clusters=numbers)

    def _fixed_maps(self) -> list[str]:
        """The names of the methods whose heat map hardly depends on the picture. Controls are not examined."""
        maps = {
            name: [explanation.scores for explanation in explanations if not has_failed(explanation.scores)]
            for name, explanations in self.explanations.items()
            if name not in CONTROLS
        }
        return [name for name in maps if checks.are_one_map(maps[name][: checks.MAPS_COMPARED])]


def _steps(label: str, total: int, size: int) -> Iterator[slice]:
    """Cut `total` rows into slices of `size`, with a progress bar of how many are done."""
    with progress.counter(label, total) as advance:
        for start in range(0, total, size):
            yield slice(start, start + size)
            advance(min(size, total - start))


def _warn(message: str) -> None:
    warnings.warn(message, AttriflowWarning, stacklevel=4)
