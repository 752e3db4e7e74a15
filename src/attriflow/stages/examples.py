"""From a split's records to the examples that methods and metrics see."""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from attriflow.data.records import Record
from attriflow.errors import AttriflowError
from attriflow.methods.examples import ImageExample, Ranked, ResponseExample, TextExample
from attriflow.models.image import ImageClassifier
from attriflow.models.language import LanguageModel
from attriflow.models.objectives import Response
from attriflow.stages.classifier import Classifier
from attriflow.study.finished import Result
from attriflow.study.stage_settings import UnitSettings

RESPONSES = TypeAdapter(dict[str, Response])


def class_names(classifier: Classifier, split: Result) -> list[str]:
    """A response has the data's classes: right or wrong."""
    return split.read("split.json")["labels"] if isinstance(classifier, LanguageModel) else classifier.labels


@dataclass
class Examples:
    """Each example with what the predict job has fixed for it: its class, and a language model's response."""

    classifier: Classifier
    units: UnitSettings
    predicted: dict[str, int] = field(default_factory=dict)
    responses: dict[str, Response] = field(default_factory=dict)

    @classmethod
    def settled(cls, classifier: Classifier, units: UnitSettings, predictions: Result) -> "Examples":
        responses = RESPONSES.validate_python(predictions.read("responses.json"))
        return cls(classifier, units, predictions.read("predictions.json"), responses)

    def of(self, record: Record, target: int | None = None) -> TextExample | ImageExample:
        classifier, predicted = self.classifier, self.predicted.get(record.id)
        target, ranked = predicted if target is None else target, Ranked(self.units.unit, self.units.fields)
        example: TextExample | ImageExample
        if isinstance(classifier, ImageClassifier):
            example = ImageExample(classifier, classifier.pixels(record.image, record.id), target)
        else:
            source = classifier.prompter.fit(record.content, f"Example {record.id}")
            try:
                if isinstance(classifier, LanguageModel):
                    return ResponseExample(classifier, source, self.responses[record.id], None, ranked)
                example = TextExample(classifier, source, target, None, ranked)
            except AttriflowError as error:
                raise AttriflowError(f"Example {record.id}: {error}") from None
        example.settled_class = predicted
        return example
