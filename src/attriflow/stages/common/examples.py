"""Turning a data set's rows (`Record`) into the objects that methods and metrics work on (`Example`).

An `Example` ties one input to a model and to the class or response that is explained.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from pydantic import TypeAdapter

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.errors import at_place
from attriflow.methods.examples import Example, Model, ScoredUnits
from attriflow.models.inputs.response import Response
from attriflow.study.plan.stage_settings import UnitSettings
from attriflow.tasks.protocol import Prediction, task_for

RESPONSES = TypeAdapter(dict[str, Response])
"""Reads and writes `responses.json`, which holds the model's response to explain for each example, by its id."""


def class_names(model: Model, split: FinishedJob) -> list[str]:
    """The name of each of the model's classes, as the result files spell it.

    Those files identify a class by name, so a name that repeats, as ImageNet's 'crane' does, gets the class's index in
    brackets.
    """
    names = task_for(model.kind).class_names(model, split.read("split.json")["labels"])
    counts = Counter(names)
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names)]


@dataclass
class Examples:
    """Turns a data set's rows into `Example` objects for one model, which methods and metrics work on.

    Each takes its class and response from the predict job, so that all methods explain the same output.
    """

    model: Model
    units: UnitSettings
    predicted: dict[str, int] = field(default_factory=dict)
    """Each example's predicted class, by its id. One with nothing to explain (an empty response) is absent."""
    responses: dict[str, Response] = field(default_factory=dict)
    logits: dict[str, list[float]] = field(default_factory=dict)
    """A text classifier's logits for each example, by its id. With them, a method need not run the model to its end."""
    settled_by: FinishedJob | None = None
    """The finished predict job, from which each response is read when it is first needed. None in that job itself."""

    @classmethod
    def settled(cls, model: Model, units: UnitSettings, predictions: FinishedJob) -> "Examples":
        """An `Examples` with the predicted classes and responses that the finished job `predictions` has stored."""
        return cls(model, units, predictions.read("predictions.json"), settled_by=predictions)

    def source(self, record: Record) -> object:
        """The text or picture of the data set's row `record`, checked and in the form that the model takes."""
        return self.model.fitted(record.content, f"Example {record.id}")

    def of(self, record: Record, target: int | None = None) -> Example:
        """The `Example` for a data set's row, which explains the class `target`, or by default the predicted class."""
        source = self.source(record)
        predicted = self.predicted.get(record.id)
        if self.settled_by and record.id not in self.responses:
            self.responses |= RESPONSES.validate_python(self.settled_by.entries("responses.json", [record.id]))
        prediction = Prediction(predicted if target is None else target, self.responses.get(record.id), predicted)
        with at_place(f"Example {record.id}"):
            ranked = ScoredUnits(self.units.unit, self.units.fields)
            example = task_for(self.model.kind).example(self.model, source, prediction, ranked)
        example.id = record.id
        if record.id in self.logits:
            example.logits = np.array(self.logits[record.id])
        return example
