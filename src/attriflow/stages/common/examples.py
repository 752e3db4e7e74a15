"""The predictions that a study's predict job has stored, from which later jobs build their examples."""

from pydantic import TypeAdapter

from attriflow.cache.finished import FinishedJob
from attriflow.data.records import Record
from attriflow.methods.examples import Model, ScoredUnits
from attriflow.models.inputs.response import Response
from attriflow.study.plan.stage_settings import UnitSettings
from attriflow.tasks.predictions import Predictions, distinct_class_names

RESPONSES = TypeAdapter(dict[str, Response])
"""Reads and writes `responses.json`, which holds the model's response to explain for each example, by its id."""


def class_names(model: Model, split: FinishedJob) -> list[str]:
    """The name of each of the model's classes on this split of a data set, as the result files spell it."""
    return distinct_class_names(model, split.read("split.json")["labels"])


def scored_units(units: UnitSettings) -> ScoredUnits:
    return ScoredUnits(units.unit, units.fields)


class StoredPredictions(Predictions):
    """The predicted classes and responses of a finished predict job. A response is read when it is first needed."""

    def __init__(self, model: Model, units: UnitSettings, predict_job: FinishedJob) -> None:
        super().__init__(model, scored_units(units), predict_job.read("predictions.json"))
        self._predict_job = predict_job

    def _response(self, record: Record) -> Response | None:
        if record.id not in self.responses:
            self.responses |= RESPONSES.validate_python(self._predict_job.entries("responses.json", [record.id]))
        return super()._response(record)
