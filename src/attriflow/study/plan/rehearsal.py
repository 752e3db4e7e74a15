"""A rehearsal: a trial run of a study on a handful of examples and one seed, to find its faults early.

It has three optimiser steps of training, six validation examples and six test examples. It has more test examples if
there are more than six combinations of class and length bucket.
"""

from pathlib import Path

from attriflow.cache.file_hashes import FileHashes
from attriflow.data.config import Dataset
from attriflow.study.config.study import Study
from attriflow.study.plan.grid import build_plan
from attriflow.study.plan.study_plan import Plan

_EXAMPLES = 6
_UPDATES = 3
_SYNTHETIC_STEPS = 10


def rehearsal_name(study: Study) -> str:
    return f"{study.name}-rehearsal"


def rehearsal_plan(study: Study, results: Path = Path("results")) -> Plan:
    """Plan a trial run of a study on a handful of examples and one seed.

    Models, methods, options and batch sizes stay as they are, since they are what can make the full study fail.
    """
    hashes = FileHashes(results / rehearsal_name(study))
    full = build_plan(study, results, hashes=hashes)
    small = study.model_copy(deep=True)
    small.name, small.seeds = hashes.root.name, study.seeds[:1]
    small.calibration_texts = min(study.calibration_texts, _EXAMPLES)
    small.synthetic.steps = _SYNTHETIC_STEPS
    trainings = [model.finetune for model in small.models.values() if model.finetune]
    examples_per_update = max((training.batch_size * training.accumulation for training in trainings), default=16)
    for dataset in small.datasets.values():
        dataset.epochs = 1
        sizes = {
            "train": _UPDATES * examples_per_update,
            "validation": _EXAMPLES,
            "test": max(_EXAMPLES, _strata(dataset)),
        }
        for split, size in sizes.items():
            setattr(dataset, split, min(size, getattr(dataset, split) or size))
    return build_plan(small, results, rehearses=full, hashes=hashes)


def _strata(dataset: Dataset) -> int:
    """The number of combinations of class and length bucket, each of which needs a test example."""
    buckets = len(dataset.length_buckets.edges) - 1 if dataset.length_buckets else 1
    return buckets * len(dataset.scored_classes or dataset.labels or [None])
