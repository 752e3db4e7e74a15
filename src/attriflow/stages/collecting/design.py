"""What the statistics need to know about a study's models, methods and data, read from its finished jobs."""

import json

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq

from attriflow.analysis.checks import Answers
from attriflow.analysis.clusters import cluster_numbers
from attriflow.analysis.measured import StudyDesign
from attriflow.analysis.papers import Subjects
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.data.config import Dataset
from attriflow.data.registry import LINGUISTIC
from attriflow.methods.registry import METHODS
from attriflow.stages.collecting.slices import read_slices
from attriflow.stages.common import result_files
from attriflow.study.config.study import Study
from attriflow.study.plan.stage_settings import SummarySettings


def read_design(settings: SummarySettings, finished: FinishedJobs) -> StudyDesign:
    """The facts about the whole study that its statistics depend on, besides the per-example values.

    They say, for example, which settings are swept over several values, how often each method is repeated, and which
    test examples are related.
    """
    study = settings.study
    subjects = _read_subjects(study, finished)
    remedies = {method.name: method.if_not_converged for method in METHODS.built_in}
    experiments = {job.provenance.experiment: job.folder / "summary.csv" for job in finished.select("synthetic")}
    return StudyDesign(
        subjects=subjects,
        synthetic={name: pd.read_csv(file).to_dict("records") for name, file in experiments.items()},
        is_rehearsal=settings.is_rehearsal,
        illustrations=[name for name, dataset in study.datasets.items() if dataset.illustration],
        without_classes=[name for name, dataset in study.datasets.items() if not dataset.kind.has_classes],
        labels={name: dataset.labels or [] for name, dataset in study.datasets.items()},
        swept_models={name: model.swept for name, model in study.models.items() if model.swept},
        swept_methods={choice.label: choice.swept for choice in study.methods if choice.swept},
        repeats={choice.label: choice.repeats for choice in study.methods},
        remedies={name: remedy for name, method in subjects.methods.items() if (remedy := remedies.get(method))},
        ours=study.our_method,
        clusters={job.provenance.dataset: read_clusters(job) for job in finished.select("prepare", split="test")},
        finetuned=[name for name, model in study.models.items() if model.varies_by_seed],
        method_seeds=study.methods_on_fewer_seeds(),
        slices=read_slices(study, finished),
    )


def _read_subjects(study: Study, finished: FinishedJobs) -> Subjects:
    """The study's model ids, data sources, methods and options. They decide which published results it can test."""
    model_ids = {}
    for name, model in study.models.items():
        for job in finished.select("download_model", model=name):
            model_ids[name] = job.read("model.json")["id"] + (f", first {model.layers} layers" if model.layers else "")
    specs = {job.provenance.method: job.provenance.spec for job in finished.select("explain")}
    outline_files = {job.provenance.dataset: job.folder / result_files.OUTLINES for job in finished.select("predict")}
    texts = {name: pq.read_table(path, columns=["words"])["words"] for name, path in outline_files.items()}
    word_counts = {name: pc.list_value_length(word_lists).drop_null().to_numpy() for name, word_lists in texts.items()}
    tuned = {choice.label: choice.tune for choice in study.methods}  # A tuned option has no one value, and gets None.
    return Subjects(
        model_ids=model_ids,
        sources={name: dataset.source for name, dataset in study.datasets.items()},
        methods={name: spec["method"] for name, spec in specs.items()},
        scored_classes={name: dataset.scored_classes or [] for name, dataset in study.datasets.items()},
        whole_and_tuned=[
            name for name, model in study.models.items() if (model.finetune or model.adapter) and not model.layers
        ],
        options={name: spec["options"] | dict.fromkeys(tuned.get(name, ())) for name, spec in specs.items()},
        words={name: float(np.median(lengths)) for name, lengths in word_counts.items() if len(lengths)},
        reference_kinds={
            name: {label: reference.kind for label, reference in dataset.references.items()}
            for name, dataset in study.datasets.items()
        },
        as_benchmarked=[name for name, dataset in study.datasets.items() if _is_as_benchmarked(dataset)],
    )


def _is_as_benchmarked(dataset: Dataset) -> bool:
    """Whether a data set is from the linguistic benchmark of Ferrando et al. (2023), with the published settings."""
    if dataset.origin.defaults is not LINGUISTIC:
        return False
    protocol = {"prompt", "system", "unit", "response", "references", "min_words", "max_words", "length_buckets"}
    return dataset.model_dump(include=protocol) == Dataset(source=dataset.source).model_dump(include=protocol)


def read_clusters(test_split: FinishedJob) -> dict[str, int]:
    """The number of each test example's cluster, by the example's id. Empty if no two examples share a cluster.

    A cluster is a set of related examples, such as those from one document, which count as one piece of evidence.
    """
    return test_split.read("clusters.json") if "clusters.json" in test_split.provenance.outputs else {}


def read_answers(finished: FinishedJobs, dataset: str, model: str) -> list[Answers]:
    """A classifier's predictions on a data set, with the true labels and its validation accuracy, for each seed."""
    by_seed = []
    for job in finished.select("predict", dataset=dataset, model=model):
        (test,) = finished.select("prepare", dataset=dataset, split="test")
        outlines = pq.read_table(
            job.folder / result_files.OUTLINES, columns=["example_id", "output", "details"]
        ).to_pandas()
        outlines = outlines.drop_duplicates("example_id")  # An example's first row is for its predicted class.
        notes = [json.loads(details)["outline"] for details in outlines["details"]]
        labels = [note["label"] for note in notes]
        predicted = [note["predicted"] for note in notes]
        class_names = test.read("split.json")["labels"]
        answers = Answers(job.provenance.seed or 0, len(class_names), labels, predicted, outlines["output"].to_numpy())
        answers.clusters = cluster_numbers(outlines["example_id"], read_clusters(test))
        trainings = finished.select("finetune", dataset=dataset, model=model, seed=job.provenance.seed)
        validation_splits = finished.select("prepare", dataset=dataset, split="validation")
        # A rerun from a tracked adapter has no validation split.
        for trained, split in zip(trainings, validation_splits, strict=False):
            answers.validation_labels = [class_names[record.label] for record in split.examples()]
            answers.validation_accuracy = trained.read("training.json")["accuracy_after"]
        by_seed.append(answers)
    return by_seed
