"""From a study's config to its jobs."""

from pathlib import Path

from attriflow.cache.code_hashes import code_hash, package_hash
from attriflow.cache.file_hashes import FileHashes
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
from attriflow.study.plan.jobs import Job, Plan, refuse_newer_study
from attriflow.study.plan.model_jobs import ModelJobs


def build_plan(
    study: Study, results: Path = Path("results"), rehearses: Plan | None = None, hashes: FileHashes | None = None
) -> Plan:
    root = results / study.name
    refuse_newer_study(root)
    _keep_paid_models(study, root)
    plan = Plan(root, study, hashes or FileHashes(root), left_out=_left_out(study), rehearses=rehearses)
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
            for seed in study.seeds if model.finetune else study.seeds[:1]:
                ModelJobs(data, name, model_name, seed).add_all()
    if not plan.jobs:
        raise AttriflowError(" ".join(plan.left_out.values()))
    _add_closing_jobs(data)
    return plan


def _fewest_jobs(plan: Plan) -> int:
    """Each run predicts, and explains with each method. So a huge grid is refused before it is built."""
    study, fewest = plan.study, 0
    for model in study.models.values():
        for name in set(model.datasets or study.datasets) - plan.left_out.keys():
            dataset = study.datasets[name]
            methods = [METHODS.get(choice.method) for choice in study.methods if choice.runs_on(name)]
            fitting = sum(not (one.why_not(dataset.kind) or one.needs_structure) for one in methods)
            fewest += (len(study.seeds) if model.finetune else 1) * (1 + fitting)
    return fewest


def _keep_paid_models(study: Study, root: Path) -> None:
    """Rankings bought from the default model keep that model when the default moves on."""
    for dataset_name, dataset in study.datasets.items():
        for name, reference in dataset.references.items():
            folder = root / "labelling" / dataset_name / name
            record = None if "model" in reference.model_fields_set else find_provenance(folder)
            if record and (reference.path or "rankings.json" in record.outputs):
                reference.model = record.spec["model"]


def _left_out(study: Study) -> dict[str, str]:
    return {
        name: f"The data set '{name}' has no direct download. {dataset.origin.manual}, and put them in "
        f"{dataset.origin.manual_folder} or set its 'path'."
        for name, dataset in study.datasets.items()
        if dataset.origin.manual and not dataset.path
    }


def _add_closing_jobs(data: DataJobs) -> None:
    study, plan = data.study, data.plan
    results = list(plan.jobs)
    for experiment in EXPERIMENTS:
        settings = stages.SyntheticSettings(
            at=Coordinates(experiment=experiment),
            steps=study.synthetic.steps,
            seeds=study.seeds,
            code=code_hash("stages.synthetic"),
        )
        key = data.add(Job(f"synthetic/{experiment}", settings))
        results += [key] if experiment in study.synthetic.experiments else []
    summary = stages.SummarySettings(
        stage="aggregate",
        study=study,
        metrics={name: _declared_metrics(study, name) for name in study.datasets},
        skipped=plan.skipped,
        left_out=list(plan.left_out),
        is_rehearsal=plan.rehearses is not None,
        code=statistics_code(),
    )
    data.add(Job("aggregate", summary, {"results": results}))
    code = code_hash("stages.report", "declarations.metric") + package_hash("report", "views", "templates")
    # The report names the results that other libraries, or other code for splits and training, have made.
    entries = [METHODS.get(choice.method) for choice in study.methods]
    families = [METRICS.get(choice.metric) for name in study.datasets for choice in study.metrics_for(name)]
    packages = installed_packages() | plugin_packages([*entries, *families])
    code += sha256_json([packages, package_hash("data", "models", "tasks", "stages")])[:16]
    data.add(Job("report", summary.model_copy(update={"stage": "report", "code": code}), {"tables": "aggregate"}))
    tracking = stages.TrackSettings(
        study=study,
        store=store_address.identity(study, plan.root.parent),
        plugin_modules={file: list(map(str, imported_user_modules(Path(file)))) for file in study.plugins},
    )
    data.add(Job("tracking", tracking, {"tables": "aggregate", "report": "report"}))


def statistics_code() -> str:
    return code_hash("stages.aggregate", "declarations.metric") + package_hash("analysis")


def _declared_metrics(study: Study, dataset: str) -> list[Metric]:
    families = [METRICS.get(choice.metric).metrics_named(choice.label) for choice in study.metrics_for(dataset)]
    methods = [METHODS.get(choice.method).diagnostics for choice in study.methods if choice.runs_on(dataset)]
    return [metric for own in (*families, *methods, COMMON_DIAGNOSTICS) for metric in own]
