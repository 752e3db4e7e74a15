"""Expanding a study's config into its jobs, for each data set, model, seed, method and metric."""

from pathlib import Path

from attriflow.cache.code_hashes import CodeHash, hash_code
from attriflow.cache.file_hashes import FileHashes
from attriflow.cache.job import Job
from attriflow.cache.packages import installed_packages, plugin_packages
from attriflow.cache.provenance import Coordinates, find_provenance
from attriflow.declarations.metric import COMMON_DIAGNOSTICS, Metric
from attriflow.errors import AttriflowError
from attriflow.files import sha256_json
from attriflow.methods.registry import METHODS
from attriflow.metrics.registry import METRICS
from attriflow.plugins import imported_user_modules
from attriflow.study.config import store_address
from attriflow.study.config.choices import skipped_alternatives
from attriflow.study.config.study import EXPERIMENTS, Study
from attriflow.study.plan import stage_settings as stages
from attriflow.study.plan.data_jobs import DataJobs
from attriflow.study.plan.model_jobs import ModelJobs
from attriflow.study.plan.study_plan import Plan, refuse_newer_study


def build_plan(
    study: Study, results: Path = Path("results"), rehearses: Plan | None = None, hashes: FileHashes | None = None
) -> Plan:
    """Plan all the jobs of a study whose folder lies in `results`. This hashes the local files, and writes nothing."""
    root = results / study.name
    refuse_newer_study(root)
    _keep_paid_models(study, root)
    plan = Plan(
        root=root, study=study, hashes=hashes or FileHashes(root), left_out=_left_out(study), rehearses=rehearses
    )
    data = DataJobs(plan)
    data.require_room(_fewest_jobs(plan))
    for model_name, model in study.models.items():
        for name in model.datasets or study.datasets:
            if name in plan.left_out:
                reason = f"The data set needs a manual download. {study.datasets[name].origin.manual}."
                plan.skipped.append(stages.Skipped(dataset=name, model=model_name, method="all", reason=reason))
                continue
            for reason in skipped_alternatives(study, name):
                plan.skipped.append(stages.Skipped(dataset=name, model=model_name, method="all", reason=reason))
            for seed in study.seeds_of_model(model_name):
                ModelJobs(data, name, model_name, seed).add_all()
    if not plan.jobs:
        raise AttriflowError(" ".join(plan.left_out.values()))
    _add_closing_jobs(data)
    return plan


def _fewest_jobs(plan: Plan) -> int:
    """A lower bound on the number of jobs, so that a huge study is refused before its plan is built."""
    study, fewest = plan.study, 0
    for model_name, model in study.models.items():
        for name in set(model.datasets or study.datasets) - plan.left_out.keys():
            dataset = study.datasets[name]
            seeds = len(study.seeds_of_model(model_name))
            fewest += seeds
            for choice in study.methods:
                method = METHODS.get(choice.method)
                if choice.runs_on(name) and not (method.why_not(dataset.kind) or method.needs_structure):
                    fewest += min(seeds, choice.max_seeds or seeds)
    return fewest


def _keep_paid_models(study: Study, root: Path) -> None:
    """Where the config names no `model` for GPT's word rankings, use the model that made the stored rankings.

    Otherwise, a new default model in attriflow would make the user pay for them again.
    """
    for dataset_name, dataset in study.datasets.items():
        for name, reference in dataset.references.items():
            folder = root / "labelling" / dataset_name / name
            provenance = None if "model" in reference.model_fields_set else find_provenance(folder)
            if provenance and (reference.path or "rankings.json" in provenance.outputs):
                reference.model = provenance.spec["model"]


def _left_out(study: Study) -> dict[str, str]:
    """The data sets that wait for a manual download, each with the sentence that tells the user what to do."""
    return {
        name: f"The data set '{name}' has no direct download. {dataset.origin.manual}, and put them in "
        f"{dataset.origin.manual_folder} or set its 'path'."
        for name, dataset in study.datasets.items()
        if dataset.origin.manual and not dataset.path
    }


def _add_closing_jobs(data: DataJobs) -> None:
    """Add the jobs that belong to no model: experiments on generated data, tables, report and MLflow logging."""
    study, plan = data.study, data.plan
    results = list(plan.jobs)
    code = hash_code("stages.synthetic")
    for experiment in EXPERIMENTS:
        settings = stages.SyntheticSettings(
            at=Coordinates(experiment=experiment),
            steps=study.synthetic.steps,
            seeds=study.seeds,
            planned_code=code,
            code=code.digest,
        )
        key = data.add(Job(f"synthetic/{experiment}", settings))
        if experiment in study.synthetic.experiments:
            results.append(key)
    sliced = {job.at.dataset: study.datasets[job.at.dataset].path for job in plan.select("prepare", split="test")}
    sliced = sliced if study.evaluation.slice_columns else {}
    summary = stages.SummarySettings(
        stage="aggregate",
        study=study,
        metrics={name: _declared_metrics(study, name) for name in study.datasets},
        skipped=plan.skipped,
        left_out=list(plan.left_out),
        is_rehearsal=plan.rehearses is not None,
        sliced_data={name: data.content_hash(path) for name, path in sliced.items()},
        planned_code=_statistics_code(),
        code=statistics_code(),
    )
    data.add(Job("aggregate", summary, {"results": results}), *sliced.values())
    data.add(Job("report", _report_settings(summary), {"tables": "aggregate"}))
    tracking = stages.TrackSettings(
        study=study,
        store=store_address.identity(study, plan.root.parent),
        plugin_modules={file: list(map(str, imported_user_modules(Path(file)))) for file in study.plugins},
        method_defaults={method.name: method.plugin_defaults() for method in METHODS.loaded_plugins()},
        metric_defaults={family.name: family.plugin_defaults() for family in METRICS.loaded_plugins()},
    )
    data.add(Job("tracking", tracking, {"tables": "aggregate", "report": "report"}))


def _report_settings(summary: stages.SummarySettings) -> stages.SummarySettings:
    study = summary.study
    code = hash_code("stages.report", "declarations.metric", folders=("report", "views"))
    methods = [METHODS.get(choice.method) for choice in study.methods]
    families = [METRICS.get(choice.metric) for name in study.datasets for choice in study.metrics_for(name)]
    # The report names the results that other versions of the libraries have made, so an upgrade writes it anew.
    libraries = sha256_json(installed_packages() | plugin_packages([*methods, *families]))[:16]
    return summary.model_copy(update={"stage": "report", "planned_code": code, "code": code.digest + libraries})


def _statistics_code() -> CodeHash:
    return hash_code("stages.aggregate", "declarations.metric", folders=("analysis",))


def statistics_code() -> str:
    """The hash of the code that turns the metrics' values into tables. The `aggregate` job stores it as its `code`."""
    return _statistics_code().digest


def _declared_metrics(study: Study, dataset: str) -> list[Metric]:
    families = [METRICS.get(choice.metric).metrics_named(choice.label) for choice in study.metrics_for(dataset)]
    methods = [METHODS.get(choice.method).diagnostics for choice in study.methods if choice.runs_on(dataset)]
    return [metric for declared in (*families, *methods, COMMON_DIAGNOSTICS) for metric in declared]
