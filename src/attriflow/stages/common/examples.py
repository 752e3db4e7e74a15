"""Turning a split's records into the examples that methods and metrics see."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import at_place
from attriflow.methods.examples import Example, Model, ScoredUnits
from attriflow.models.inputs.response import Response
from attriflow.study.plan.stage_settings import UnitSettings
from attriflow.tasks.protocol import Prediction, task_for

RESPONSES = TypeAdapter(dict[str, Response])
"""Converts between the content of `responses.json` and each example's response."""


def class_names(model: Model, split: FinishedJob) -> list[str]:
    """The name of each of the model's classes, as the results give it.

    Results know a class by its name, so a name that repeats, as ImageNet's 'crane' does, gets the class's number too.
    """
    names = task_for(model.kind).class_names(model, split.read("split.json")["labels"])
    counts = Counter(names)
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names)]


@dataclass
class Examples:
    """Builds a model's example from a record, with the predicted class and the response that the predict job fixed."""

    model: Model
    units: UnitSettings
    predicted: dict[str, int] = field(default_factory=dict)
    """Each example's predicted class, by its id. Examples that have nothing to explain are absent."""
    responses: dict[str, Response] = field(default_factory=dict)

    @classmethod
    def settled(cls, model: Model, units: UnitSettings, predictions: FinishedJob) -> "Examples":
        """A builder that takes its classes and responses from the finished predict job `predictions`."""
        responses = RESPONSES.validate_python(predictions.read("responses.json"))
        return cls(model, units, predictions.read("predictions.json"), responses)

    def source(self, record: Record) -> object:
        """The record's text or picture, checked and in the form that the model takes."""
        return self.model.fitted(record.content, f"Example {record.id}")

    def of(self, record: Record, target: int | None = None) -> Example:
        """The example for `record`, which explains the class `target`, or by default the predicted class."""
        source = self.source(record)
        predicted = self.predicted.get(record.id)
        prediction = Prediction(predicted if target is None else target, self.responses.get(record.id), predicted)
        with at_place(f"Example {record.id}"):
            ranked = ScoredUnits(self.units.unit, self.units.fields)
            example = task_for(self.model.kind).example(self.model, source, prediction, ranked)
        example.id = record.id
        return example
