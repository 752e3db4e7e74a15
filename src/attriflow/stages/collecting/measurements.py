"""Reading what was measured for each model on each data set: the metrics' values, and how alike the explanations
are."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from attriflow.analysis import checks
from attriflow.analysis.measured import Measurements, ModelSetup
from attriflow.analysis.stability import EXAMPLE_COLUMNS, Draw, similarities
from attriflow.analysis.value_table import TEXT_COLUMNS, placed, sorted_values
from attriflow.cache.finished import FinishedJob, FinishedJobs
from attriflow.declarations.metric import Metric
from attriflow.methods.registry import CONTROLS
from attriflow.metrics.alternatives import Alternative
from attriflow.metrics.choices import FamilyRun, combined_choices, describe_metrics
from attriflow.seeding import repeat_names
from attriflow.stages.collecting.design import read_answers
from attriflow.stages.common import result_files
from attriflow.study.config.study import Study
from attriflow.study.plan.stage_settings import SummarySettings

_THINNING = 8
"""Two heat maps are compared on every eighth row and column only, which is enough to correlate their ranks."""
_TOP_SHARE_OF_PIXELS = 0.1
"""The fraction of a heat map's pixels, highest scores first, on which the overlap of two maps is measured."""


def read_measurements(settings: SummarySettings, finished: FinishedJobs) -> Iterator[Measurements]:
    """Yield the per-example metric values and explanation similarities of each model on each data set.

    They come one model at a time, so that only one model's values are in memory.
    """

    def dataset_and_model(job: FinishedJob) -> tuple[str, str]:
        return job.provenance.dataset, job.provenance.model

    jobs = sorted([*finished.select("explain"), *finished.select("evaluate")], key=dataset_and_model)
    for (dataset, model), model_jobs in groupby(jobs, dataset_and_model):
        yield _read_measured(settings, finished, dataset, model, list(model_jobs))


def _read_measured(
    settings: SummarySettings, finished: FinishedJobs, dataset: str, model: str, jobs: list[FinishedJob]
) -> Measurements:
    """Read the metric values and explanation similarities of one model on one data set, from its `jobs`.

    `jobs` are that model's explain and evaluate jobs.
    """
    study = settings.study
    evaluate_jobs = [job for job in jobs if job.provenance.stage == "evaluate"]
    values = _read_values((job, job.folder / result_files.VALUES) for job in jobs)
    names, runs = values["metric"].unique().to_pylist(), list(map(_family_run, evaluate_jobs))
    declared, choices = describe_metrics(names, settings.metrics[dataset], runs, study.evaluation.lead)
    alternatives: dict[str, Alternative] = {}
    alternative_files: dict[str, list[tuple[FinishedJob, Path]]] = defaultdict(list)
    for job in evaluate_jobs:
        for number, alternative in enumerate(map(Alternative.model_validate, job.provenance.spec["alternatives"])):
            alternatives[alternative.name] = alternative
            alternative_files[alternative.name].append(
                (job, job.folder / result_files.ALTERNATIVE_VALUES.format(number))
            )
    answers = read_answers(finished, dataset, model) if study.datasets[dataset].kind.has_classes else []
    explain_jobs = [job for job in jobs if job.provenance.stage == "explain"]
    setting = ModelSetup(
        dataset=dataset,
        model=model,
        declared=declared,
        choices=choices,
        alternatives=list(alternatives.values()),
        fault=checks.model_fault(answers),
        fixed_maps=_fixed_maps(explain_jobs) if study.datasets[dataset].inputs == "image" else [],
    )
    return Measurements(
        setting, values, map(_read_values, alternative_files.values()), _similarity_rows(explain_jobs, study)
    )


def _fixed_maps(explain_jobs: list[FinishedJob]) -> list[str]:
    """The names of the methods whose heat map hardly depends on the picture. Controls are not examined.

    A method's first `checks.MAPS_COMPARED` maps are compared, starting with those of the lowest seed.
    """
    maps: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for job in sorted(explain_jobs, key=lambda job: (job.provenance.seed, job.provenance.spec["rows"])):
        by_picture = maps[job.provenance.method]
        maps_needed = 0 if job.provenance.method in CONTROLS else checks.MAPS_COMPARED - len(by_picture)
        for picture, _, _, scores in islice(result_files.read_scores(job.folder, ["main"]), maps_needed):
            by_picture.setdefault(picture, scores)
    return [method for method, by_picture in maps.items() if checks.are_one_map(list(by_picture.values()))]


def _family_run(evaluate_job: FinishedJob) -> FamilyRun:
    notes, spec = evaluate_job.read("notes.json"), evaluate_job.provenance.spec
    described = list(map(Metric.model_validate, notes["described"]))
    choices = combined_choices(spec["metric"], spec["evaluation"], spec["options"])
    return FamilyRun(evaluate_job.provenance.metric, notes["metrics"], described, choices)


def _read_values(files: Iterable[tuple[FinishedJob, Path]]) -> pa.Table:
    """The values in these jobs' files as one sorted table."""
    tables = [(job.provenance, pq.read_table(file, read_dictionary=TEXT_COLUMNS)) for job, file in files]
    return sorted_values([placed(values, at.dataset, at.model, at.seed) for at, values in tables])


def _similarity_rows(explain_jobs: list[FinishedJob], study: Study) -> pd.DataFrame:
    """A table of how alike a method's explanations of one example are, for each method and example.

    They are compared between the study's seeds, and between repeats of the method on one model with other random draws.
    `explain_jobs` are those of one model on one data set.
    """
    frames = []
    for choice in study.methods:
        jobs = [job for job in explain_jobs if job.provenance.method == choice.label]
        if choice.repeats == 1 and len({job.provenance.seed for job in jobs}) < 2:
            continue
        by_seed = _read_draws(jobs, ["main", *repeat_names(choice.repeats)], study.evaluation.rank_by == "magnitude")
        for between, groups in {"seeds": [[draws[0] for draws in by_seed]], "repeats": by_seed}.items():
            if by_seed and len(groups[0]) > 1:
                names = jobs[0].provenance.model_dump(include={"dataset", "model", "method"})
                k = _top_size(study, jobs[0].provenance.dataset, groups[0][0])
                frames.append(similarities(groups, k).assign(**names, between=between))
    return pd.concat(frames)[EXAMPLE_COLUMNS] if frames else pd.DataFrame(columns=EXAMPLE_COLUMNS)


def _read_draws(jobs: list[FinishedJob], variants: list[str], by_magnitude: bool) -> list[list[Draw]]:
    """Read one method's explanations, so that `result[seed index][variant index][example id]` is (target, scores).

    `variants` name the method's repeats, such as `main` and `repeat-2`. A heat map is subsampled and flattened, and
    `by_magnitude` takes absolute scores.
    """
    by_seed: dict[int | None, dict[str, dict[str, tuple[int, np.ndarray]]]] = defaultdict(lambda: defaultdict(dict))
    for job in jobs:
        for example_id, variant, target, scores in result_files.read_scores(job.folder, variants):
            thinned = scores if scores.ndim == 1 else scores[::_THINNING, ::_THINNING].flatten()
            by_seed[job.provenance.seed][variant][example_id] = target, np.abs(thinned) if by_magnitude else thinned
    return [[draws[variant] for variant in variants] for draws in by_seed.values()]


def _top_size(study: Study, dataset_name: str, draw: Draw) -> int:
    """The k of the top-k overlap of two explanations: the config's smallest k for texts, else a share of the pixels."""
    dataset = study.datasets[dataset_name]
    if dataset.inputs == "text":
        return min(dataset.k or study.evaluation.k)
    return max(1, round(_TOP_SHARE_OF_PIXELS * min(len(scores) for _, scores in draw.values())))
