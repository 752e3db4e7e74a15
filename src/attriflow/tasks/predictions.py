"""Settling what a model predicts for each row of data (`Record`), and building the `Example` that explains it.

Near a tie, another batch or precision gives another class. So the class or the response is settled once, and all
methods and metrics then work on the same one.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from attriflow.data.records import Record
from attriflow.errors import AttriflowError, at_place
from attriflow.methods.examples import Example, Model, ScoredUnits, ensure_logits
from attriflow.models.inputs.response import EmptyResponseError, Response
from attriflow.tasks.protocol import Prediction, Request, task_for


def distinct_class_names(model: Model, labels: list[str]) -> list[str]:
    """The name of each of the model's classes, as the results spell it. `labels` are the data's names for its classes.

    The results identify a class by name, so a name that repeats, as ImageNet's 'crane' does, gets the class's index in
    brackets.
    """
    names = task_for(model.kind).class_names(model, labels)
    counts = Counter(names)
    return [f"{name} ({index})" if counts[name] > 1 else name for index, name in enumerate(names)]


@dataclass
class Predictions:
    """One model's predicted class and response for each record, from which `example` builds what methods work on."""

    model: Model
    scored: ScoredUnits
    predicted: dict[str, int] = field(default_factory=dict)
    """Each example's predicted class, by its id. One with nothing to explain (an empty response) is absent."""
    responses: dict[str, Response] = field(default_factory=dict)
    logits: dict[str, list[float]] = field(default_factory=dict)
    """A text classifier's logits for each example, by its id. With them, a method need not run the model to its end."""

    def settle(self, requests: Sequence[tuple[Record, Request]], remedy: str = "") -> dict[str, Example]:
        """Run the model on these records together, note its predictions, and return their examples by id.

        A record with nothing to explain, as for an empty response, is left out. `remedy` ends the message about an
        input for which the model can give no response.
        """
        task = task_for(self.model.kind)
        examples = {}
        for record, request in requests:
            source = self._source(record)
            try:
                prediction = task.predict(self.model, source, request)
            except EmptyResponseError:
                continue
            except AttriflowError as error:
                raise AttriflowError(f"Example {record.id}: {error} {remedy}".rstrip()) from None
            if prediction.response:
                self.responses[record.id] = prediction.response
            examples[record.id] = self.example(record)
        ensure_logits(list(examples.values()))
        for record, _ in requests:
            if record.id in examples:
                self.predicted[record.id] = task.judge(examples[record.id], record)
        return examples

    def example(self, record: Record, target: int | None = None) -> Example:
        """A new `Example` for the record, which explains the class `target`, or by default the predicted class."""
        source = self._source(record)
        predicted = self.predicted.get(record.id)
        prediction = Prediction(predicted if target is None else target, self._response(record), predicted)
        with at_place(f"Example {record.id}"):
            example = task_for(self.model.kind).example(self.model, source, prediction, self.scored)
        example.id = record.id
        if record.id in self.logits:
            example.logits = np.array(self.logits[record.id])
        return example

    def _source(self, record: Record) -> object:
        """The record's text or picture, checked and in the form that the model takes."""
        return self.model.fitted(record.content, f"Example {record.id}")

    def _response(self, record: Record) -> Response | None:
        return self.responses.get(record.id)
