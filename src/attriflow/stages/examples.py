"""From a split's records to the examples that methods and metrics see."""

from collections import Counter
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import at_place
from attriflow.methods.examples import Example, Model, Ranked
from attriflow.models.inputs.response import Response
from attriflow.study.plan.stage_settings import UnitSettings
from attriflow.tasks.protocol import Prediction, task_for

RESPONSES = TypeAdapter(dict[str, Response])


def class_names(model: Model, split: FinishedJob) -> list[str]:
    """Results know a class by its name, so one that repeats, as ImageNet's 'crane' does, gets its number too."""
    names = task_for(model.kind).class_names(model, split.read("split.json")["labels"])
    counts = Counter(names)
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names)]


@dataclass
class Examples:
    """Each example with what the predict job has fixed for it: its class, and its response if it has one."""

    model: Model
    units: UnitSettings
    predicted: dict[str, int] = field(default_factory=dict)
    responses: dict[str, Response] = field(default_factory=dict)

    @classmethod
    def settled(cls, model: Model, units: UnitSettings, predictions: FinishedJob) -> "Examples":
        responses = RESPONSES.validate_python(predictions.read("responses.json"))
        return cls(model, units, predictions.read("predictions.json"), responses)

    def source(self, record: Record) -> object:
        return self.model.fitted(record.content, f"Example {record.id}")

    def of(self, record: Record, target: int | None = None) -> Example:
        source, predicted = self.source(record), self.predicted.get(record.id)
        prediction = Prediction(predicted if target is None else target, self.responses.get(record.id), predicted)
        with at_place(f"Example {record.id}"):
            ranked = Ranked(self.units.unit, self.units.fields)
            example = task_for(self.model.kind).example(self.model, source, prediction, ranked)
        example.id = record.id
        return example
