"""The stage that computes metrics that run the model, such as faithfulness, for several methods' explanations."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attriflow.cache.finished import FinishedJob
from attriflow.methods.examples import Example
from attriflow.methods.registry import METHODS
from attriflow.methods.running import run_again
from attriflow.metrics.cases import Case, Key
from attriflow.plugins import load_plugin
from attriflow.seeding import seed_of_draw
from attriflow.stages.common.examples import StoredPredictions, class_names
from attriflow.stages.common.model import ModelInputs, load_model
from attriflow.stages.common.running_job import RunningJob
from attriflow.stages.common.scoring import ScoringInputs, make_context, score
from attriflow.study.plan.explaining_settings import EvaluateSettings


@dataclass
class EvaluateInputs(ModelInputs, ScoringInputs):
    predictions: FinishedJob


def run(settings: EvaluateSettings, inputs: EvaluateInputs, job: RunningJob) -> None:
    for plugin in settings.plugins:
        load_plugin(Path(plugin))
    model = load_model(settings, inputs, inputs.test, job)
    predictions = StoredPredictions(model, settings.units, inputs.predictions)
    notes = {result.provenance.method: result.read("notes.json") for result in inputs.explanations}
    repeats = {result.provenance.method: result.provenance.spec.get("repeats", 1) for result in inputs.explanations}
    code = {result.provenance.method: result.provenance.spec["code"] for result in inputs.explanations}

    def with_example(case: Case) -> Case:
        case.example = predictions.example(case.record)
        return case

    def explain_again(key: Key, example: Example) -> np.ndarray:
        label, variant = key
        job.facts.method_code = sorted({*job.facts.method_code, code[label]})
        method, options = METHODS.get(notes[label]["method"]), notes[label]["variants"][variant]
        seed = seed_of_draw(settings.seed, variant, repeats[label])
        return run_again(method, label, example, options, seed, job.warn)

    context = make_context(settings, inputs)
    context.clf, context.explainer = model, explain_again
    with model.ready():
        score(settings, inputs, context, class_names(model, inputs.test), job, with_example)
