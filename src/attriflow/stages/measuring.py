"""Reading from the finished jobs what the statistics are computed from."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pandas as pd

from attriflow.analysis import checks
from attriflow.analysis.measured import Design, Measured, Setting
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.declarations.metric import Metric, declaration, diagnostic, with_lead
from attriflow.errors import AttriflowError
from attriflow.methods.registry import CONTROLS, METHODS
from attriflow.metrics.alternatives import Alternative
from attriflow.registry import Options
from attriflow.stages import result_files
from attriflow.stages.similarities import similarities_of
from attriflow.stages.subjects import answers_of, clusters_of, subjects_of
from attriflow.stages.values import read_values
from attriflow.study.config.choices import as_choices
from attriflow.study.plan.stage_settings import SummarySettings

_MAPS_COMPARED = 10


def design_of(settings: SummarySettings, finished: FinishedJobs) -> Design:
    study, subjects = settings.study, subjects_of(settings.study, finished)
    remedies = {method.name: method.if_not_converged for method in METHODS.built_in}
    experiments = {job.provenance.experiment: job.folder / "summary.csv" for job in finished.select("synthetic")}
    return Design(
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
        ours=study.own_method,
        clusters={job.provenance.dataset: clusters_of(job) for job in finished.select("prepare", split="test")},
        finetuned=[name for name, model in study.models.items() if model.finetune],
    )


def measurements(settings: SummarySettings, finished: FinishedJobs) -> Iterator[Measured]:
    def place(job: FinishedJob) -> tuple[str, str]:
        return job.provenance.dataset, job.provenance.model

    jobs = sorted([*finished.select("explain"), *finished.select("evaluate")], key=place)
    for (dataset, model), own in groupby(jobs, place):
        yield _measured(settings, finished, dataset, model, list(own))


def _measured(
    settings: SummarySettings, finished: FinishedJobs, dataset: str, model: str, jobs: list[FinishedJob]
) -> Measured:
    study, evaluations = settings.study, [job for job in jobs if job.provenance.stage == "evaluate"]
    values = read_values((job, job.folder / result_files.VALUES) for job in jobs)
    declared = _declarations(values["metric"].unique().to_pylist(), settings.metrics[dataset], evaluations)
    alternatives: dict[str, Alternative] = {}
    files: dict[str, list[tuple[FinishedJob, Path]]] = defaultdict(list)
    for job in evaluations:
        for number, alternative in enumerate(map(Alternative.model_validate, job.provenance.spec["alternatives"])):
            alternatives[alternative.name] = alternative
            files[alternative.name].append((job, job.folder / result_files.ALTERNATIVE_VALUES.format(number)))
    answers = answers_of(finished, dataset, model) if study.datasets[dataset].kind.has_classes else []
    explained = [job for job in jobs if job.provenance.stage == "explain"]
    choices = _choices(evaluations, declared)
    for name in (name for name in choices if choices[name].get("official_quirks")):
        declared[name] = declared[name].model_copy(update={"skips_undefined": True})
    setting = Setting(
        dataset=dataset,
        model=model,
        declared=with_lead(declared, study.evaluation.lead),
        choices=choices,
        alternatives=list(alternatives.values()),
        fault=checks.model_fault(answers),
        fixed_maps=_fixed_maps(explained) if study.datasets[dataset].inputs == "image" else [],
    )
    return Measured(setting, values, map(read_values, files.values()), similarities_of(explained, study))


def _fixed_maps(explained: list[FinishedJob]) -> list[str]:
    """The methods whose maps of the first pictures, under their first seed, are nearly one map."""
    maps: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for job in sorted(explained, key=lambda job: (job.provenance.seed, job.provenance.spec["rows"])):
        by_picture = maps[job.provenance.method]
        wanted = 0 if job.provenance.method in CONTROLS else _MAPS_COMPARED - len(by_picture)
        for picture, _, _, scores in islice(result_files.read_scores(job.folder, ["main"]), wanted):
            by_picture.setdefault(picture, scores)
    return [method for method, by_picture in maps.items() if checks.are_one_map(list(by_picture.values()))]


def _declarations(names: list[str], declared: list[Metric], evaluations: list[FinishedJob]) -> dict[str, Metric]:
    """Two families must not yield the same name, or one's values would pass for the other's."""
    owners: dict[str, str] = {}
    for job in evaluations:
        notes = job.read("notes.json")
        declared = [*declared, *map(Metric.model_validate, notes["described"])]
        for name in notes["metrics"]:
            if owners.setdefault(name, job.provenance.metric) != job.provenance.metric:
                both = f"'{owners[name]}' and '{job.provenance.metric}'"
                raise AttriflowError(f"The metrics {both} both yield '{name}'. Give one of them another 'name'.")
    return {name: declaration(name, declared) or diagnostic(name, name, "") for name in names}


def _choices(evaluations: list[FinishedJob], declared: dict[str, Metric]) -> dict[str, Options]:
    by_metric = {}
    for job in evaluations:
        choices = as_choices(*(job.provenance.spec[name] for name in ("metric", "evaluation", "options")))
        for metric in sorted(declared.keys() & job.read("notes.json")["metrics"]):
            # Of the study's list of k, a metric has at most one.
            by_metric[metric] = choices | {"k": declared[metric].k_in(metric) or None}
    return by_metric
