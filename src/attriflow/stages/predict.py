"""Fix each test example's predicted class, once for all methods and metrics.

Near a tie, another batch or precision gives another class, and methods would then explain different things.
The job also outlines each example, as an explanation whose scores are blank, for the methods that need no model.
"""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from attriflow.data.records import Record
from attriflow.files import write_json
from attriflow.methods.explain import blank_explanation, make_example, sampling_key
from attriflow.methods.explanation import Explanation
from attriflow.stages import results
from attriflow.stages.classifier import Classifier, ModelInputs, load_classifier
from attriflow.stages.runner import Run
from attriflow.study.finished import Result
from attriflow.study.stage_settings import PredictSettings


@dataclass
class PredictInputs(ModelInputs):
    test: Result


def run(settings: PredictSettings, inputs: PredictInputs, job: Run) -> None:
    # A fine-tuning job has said already what there is to say about the labels.
    with nullcontext() if inputs.trained else job.passing_on_warnings():
        classifier = load_classifier(settings, inputs, inputs.test, job)
    records, predicted = inputs.test.examples(), {}
    with job.computing(), results.AttributionWriter(job.out / results.OUTLINES) as outlines:
        all_logits = classifier.logits([record.text or record.image for record in records])
        for record, logits in zip(records, all_logits, strict=True):
            predicted[record.id] = int(logits.argmax())
            targets = [predicted[record.id], *results.further_targets(record, predicted[record.id])]
            blanks = [("main", _outline(classifier, record, logits, target)) for target in targets]
            outlines.add(record.id, predicted[record.id], blanks)
    write_json(job.out / "predictions.json", predicted)


def _outline(classifier: Classifier, record: Record, logits: np.ndarray, target: int) -> Explanation:
    example = make_example(classifier, record.text or record.image, record.id, target)
    example.logits = logits
    blank = blank_explanation(example)
    blank.details |= {"sampling_key": sampling_key(example), "true_label": classifier.labels[record.label]}
    return blank
