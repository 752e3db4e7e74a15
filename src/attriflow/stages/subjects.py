"""What the statistics need to know about a study's models and data, read from its finished jobs."""

import json

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attriflow.analysis.checks import Answers
from attriflow.analysis.clusters import cluster_numbers
from attriflow.analysis.papers import Subjects
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.config import Dataset
from attriflow.data.registry import LINGUISTIC
from attriflow.stages import result_files
from attriflow.study.config.study import Study


def subjects_of(study: Study, finished: FinishedJobs) -> Subjects:
    ids = {}
    for name, model in study.models.items():
        for job in finished.select("download_model", model=name):
            ids[name] = job.read("model.json")["id"] + (f", first {model.layers} layers" if model.layers else "")
    specs = {job.provenance.method: job.provenance.spec for job in finished.select("explain")}
    predictions = {job.provenance.dataset: job.folder / result_files.OUTLINES for job in finished.select("predict")}
    texts = {name: pq.read_table(path, columns=["words"])["words"] for name, path in predictions.items()}
    words = {name: pc.list_value_length(own).drop_null().to_numpy() for name, own in texts.items()}
    return Subjects(
        model_ids=ids,
        sources={name: dataset.source for name, dataset in study.datasets.items()},
        methods={name: spec["method"] for name, spec in specs.items()},
        scored_classes={name: dataset.scored_classes or [] for name, dataset in study.datasets.items()},
        whole_and_tuned=[
            name for name, own in study.models.items() if (own.finetune or own.adapter) and not own.layers
        ],
        options={name: spec["options"] for name, spec in specs.items()},
        words={name: float(np.median(lengths)) for name, lengths in words.items() if len(lengths)},
        reference_kinds={
            name: {label: reference.kind for label, reference in dataset.references.items()}
            for name, dataset in study.datasets.items()
        },
        as_benchmarked=[name for name, dataset in study.datasets.items() if _is_as_benchmarked(dataset)],
    )


def _is_as_benchmarked(dataset: Dataset) -> bool:
    protocol = {"prompt", "system", "unit", "response", "references", "min_words", "max_words", "length_buckets"}
    return dataset.origin.defaults is LINGUISTIC and dataset.model_dump(include=protocol) == Dataset(
        source=dataset.source
    ).model_dump(include=protocol)


def clusters_of(test_split: FinishedJob) -> dict[str, int]:
    """The number of each example's cluster. It is empty if every example stands alone."""
    return test_split.read("clusters.json") if "clusters.json" in test_split.provenance.outputs else {}


def answers_of(finished: FinishedJobs, dataset: str, model: str) -> list[Answers]:
    """What a classifier did under each seed."""
    by_seed = []
    for job in finished.select("predict", dataset=dataset, model=model):
        (test,) = finished.select("prepare", dataset=dataset, split="test")
        outlines = pq.read_table(
            job.folder / result_files.OUTLINES, columns=["example_id", "output", "details"]
        ).to_pandas()
        outlines = outlines.drop_duplicates("example_id")  # An example's first is that of its predicted class.
        about = [json.loads(details)["outline"] for details in outlines["details"]]
        labels, predicted = ([one[key] for one in about] for key in ("label", "predicted"))
        names = test.read("split.json")["labels"]
        answers = Answers(job.provenance.seed or 0, len(names), labels, predicted, outlines["output"].to_numpy())
        answers.clusters = cluster_numbers(outlines["example_id"], clusters_of(test))
        trainings = finished.select("finetune", dataset=dataset, model=model, seed=job.provenance.seed)
        # A rerun from a tracked adapter has no validation split.
        for trained, split in zip(
            trainings, finished.select("prepare", dataset=dataset, split="validation"), strict=False
        ):
            answers.validation_labels = [names[record.label] for record in split.examples()]
            answers.validation_accuracy = trained.read("training.json")["accuracy_after"]
        by_seed.append(answers)
    return by_seed
