"""Settle a method's layer and variant on validation texts."""

from typing import Any

import numpy as np
from scipy.special import softmax

from attriflow.data.splits import load_split
from attriflow.errors import UnsupportedError
from attriflow.files import write_json
from attriflow.methods.examples import TextExample, ensure_logits
from attriflow.methods.explain import run_method
from attriflow.methods.registry import METHODS
from attriflow.metrics.cases import Case, Context
from attriflow.metrics.faithfulness import fraction_sizes
from attriflow.metrics.registry import Evaluation
from attriflow.stages.classifier import load_classifier
from attriflow.stages.runner import Run


def run(job: Run) -> None:
    clf, method = load_classifier(job, "validation"), METHODS.get(job.spec["method"])
    records = load_split(job.input("validation") / "examples", 0, job.spec["texts"])
    context = Context(clf, Evaluation(**job.spec["evaluation"]), job.spec["seed"])
    examples = [TextExample(clf, record.text or "") for record in records]

    def comprehensiveness(candidates: list[dict[str, Any]]) -> list[float]:
        """The criterion needs no rationale, which validation texts often lack."""
        texts, targets = [], []
        for options in candidates:
            for record, example, found in zip(records, examples, run_method(method, examples, options, 0), strict=True):
                order = context.order(found.scores, Case(record, found.target, {}))
                for size in fraction_sizes(len(order), context.settings.fractions):
                    texts.append(example.keeping(order[size:], context.settings.replacement))
                    targets.append(found.target)
        ensure_logits(examples)
        before = np.mean([softmax(example.logits)[example.target] for example in examples])
        after = softmax(clf.query(texts), axis=1)[np.arange(len(texts)), targets]
        return (before - after.reshape(len(candidates), -1).mean(axis=1)).tolist()

    quality = comprehensiveness if job.spec["choose_variant"] else None
    try:
        with job.computing(), clf.ready():
            result = method.load().calibrate(clf, [example.text for example in examples], job.spec["options"], quality)
    except UnsupportedError:
        result = {"options": {}}  # The explain job records why.
    write_json(job.out / "calibration.json", result)
