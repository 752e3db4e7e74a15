"""The stage in which a method chooses some of its own options on validation texts, as DMDIntel chooses its layer."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from attriflow.cache.finished import FinishedJob
from attriflow.errors import UnsupportedError
from attriflow.files import write_json
from attriflow.methods.examples import ScoredUnits, TextExample, ensure_logits
from attriflow.methods.registry import METHODS
from attriflow.methods.running import run_method
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.faithfulness import fraction_sizes
from attriflow.metrics.registry import Evaluation
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.registry import Options
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import CalibrateSettings


@dataclass
class CalibrateInputs(ModelInputs):
    validation: FinishedJob


def run(settings: CalibrateSettings, inputs: CalibrateInputs, job: RunningJob) -> None:
    # The methods that calibrate explain only the classes of texts, and so are planned for nothing else.
    classifier = cast(TextClassifier, load_model(settings, inputs, inputs.validation, job))
    method = METHODS.get(settings.method)
    records = inputs.validation.examples(0, settings.texts)
    context = Context(classifier, Evaluation(**settings.evaluation), settings.seed)
    sources = classifier.checked([record.content for record in records])
    ranked = ScoredUnits(settings.units.unit, settings.units.fields)
    examples = [TextExample(classifier, source, scored=ranked) for source in sources]

    def comprehensiveness(candidates: list[Options]) -> list[float]:
        """For each set of options, the mean drop in the target's probability once the top-scored words are removed.

        If the study scores tokens or sentences, those are removed. This criterion needs no human highlights, which
        validation texts often lack.
        """
        texts, targets = [], []
        for options in candidates:
            explanations = run_method(method, examples, options, 0)
            for record, example, explanation in zip(records, examples, explanations, strict=True):
                order = context.order(explanation.scores, Case(record, explanation.target, {}))
                for size in fraction_sizes(len(order), context.settings.fractions):
                    texts.append(example.keeping(order[size:], context.settings.replacement))
                    targets.append(explanation.target)
        ensure_logits(examples)
        before = np.mean([classifier.objective.probabilities(example.values)[example.target] for example in examples])
        after = classifier.objective.probabilities(classifier.query(texts))[np.arange(len(texts)), targets]
        return (before - after.reshape(len(candidates), -1).mean(axis=1)).tolist()

    criterion = comprehensiveness if settings.choose_variant else None
    try:
        calibrate = method.load().calibrate  # Importing and getting ready are fixed costs, and so are not timed.
        with job.passing_on_warnings(), classifier.ready(), job.computing():
            calibration = calibrate(classifier, [example.input for example in examples], settings.options, criterion)
    except UnsupportedError:
        calibration = {"options": {}}  # The explain job records why.
    write_json(job.out / "calibration.json", calibration)
