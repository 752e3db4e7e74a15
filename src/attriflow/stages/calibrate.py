"""Settle a method's layer and variant on validation texts."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from attriflow.cache.finished import FinishedJob
from attriflow.errors import UnsupportedError
from attriflow.files import write_json
from attriflow.methods.examples import Ranked, TextExample, ensure_logits
from attriflow.methods.registry import METHODS
from attriflow.methods.running import run_method
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.faithfulness import fraction_sizes
from attriflow.metrics.registry import Evaluation
from attriflow.models.running.text_classifier import TextClassifier
from attriflow.registry import Options
from attriflow.stages.model import ModelInputs, load_model
from attriflow.stages.running_job import RunningJob
from attriflow.study.plan.stage_settings import CalibrateSettings


@dataclass
class CalibrateInputs(ModelInputs):
    validation: FinishedJob


def run(settings: CalibrateSettings, inputs: CalibrateInputs, job: RunningJob) -> None:
    # The methods that calibrate explain only the classes of texts, and so are planned for nothing else.
    clf = cast(TextClassifier, load_model(settings, inputs, inputs.validation, job))
    method = METHODS.get(settings.method)
    records = inputs.validation.examples(0, settings.texts)
    context = Context(clf, Evaluation(**settings.evaluation), settings.seed)
    sources, ranked = (
        clf.checked([record.content for record in records]),
        Ranked(settings.units.unit, settings.units.fields),
    )
    examples = [TextExample(clf, source, ranked=ranked) for source in sources]

    def comprehensiveness(candidates: list[Options]) -> list[float]:
        """The criterion needs no rationale, which validation texts often lack."""
        texts, targets = [], []
        for options in candidates:
            for record, example, found in zip(records, examples, run_method(method, examples, options, 0), strict=True):
                order = context.order(found.scores, Case(record, found.target, {}))
                for size in fraction_sizes(len(order), context.settings.fractions):
                    texts.append(example.keeping(order[size:], context.settings.replacement))
                    targets.append(found.target)
        ensure_logits(examples)
        before = np.mean([clf.objective.probabilities(example.values)[example.target] for example in examples])
        after = clf.objective.probabilities(clf.query(texts))[np.arange(len(texts)), targets]
        return (before - after.reshape(len(candidates), -1).mean(axis=1)).tolist()

    quality = comprehensiveness if settings.choose_variant else None
    try:
        with job.computing(), job.passing_on_warnings(), clf.ready():
            result = method.load().calibrate(clf, [example.input for example in examples], settings.options, quality)
    except UnsupportedError:
        result = {"options": {}}  # The explain job records why.
    write_json(job.out / "calibration.json", result)
