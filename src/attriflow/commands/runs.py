"""`attriflow runs`: the MLflow runs, with the ids that `rerun` takes."""

from argparse import Namespace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from attriflow.commands.study_selection import plans_to_show
from attriflow.errors import AttriflowError, first_line
from attriflow.study.config.store_address import tracking_uri, without_password
from attriflow.tracking import store

if TYPE_CHECKING:
    from mlflow.entities import Run


def main(arguments: Namespace) -> int:
    studies = [plan.study for plan in plans_to_show(arguments.config, rehearse=False)] if arguments.config else []
    configured_uri = tracking_uri(studies[0], Path("results")) if studies and not arguments.tracking_uri else None
    uri = store.open_existing(arguments.tracking_uri or configured_uri)
    try:
        by_study = _runs_by_study(uri, [study.name for study in studies])
    except Exception as error:
        cause = first_line(error).replace(uri, without_password(uri))
        raise AttriflowError(f"Cannot read {without_password(uri)} ({cause}). Check --tracking-uri.") from None
    if not any(by_study.values()):
        raise AttriflowError(f"{without_password(uri)} has no runs of this study. Run it to its end.")
    for name, runs in sorted(by_study.items()):
        if runs:
            _print_runs(name, runs, arguments.all)
    return 0


def _print_runs(study: str, runs: list["Run"], with_replaced: bool) -> None:
    shown = [run for run in runs if with_replaced or run.data.tags.get("current") == "true"]
    print(f"The study '{study}':")
    for run in sorted(shown, key=lambda run: (_run_name(run), -run.info.start_time)):
        print(_run_line(run))
    if len(shown) < len(runs):
        print(f"--all adds {len(runs) - len(shown)} runs that later ones have replaced.")


def _runs_by_study(uri: str, names: list[str]) -> dict[str, list["Run"]]:
    """The fully synced MLflow runs of the studies with these names, or of all studies if no name is given."""
    client = store.client(uri)
    experiments = map(client.get_experiment_by_name, names) if names else client.search_experiments()
    return {
        experiment.name: [run for run in store.all_runs(client, experiment.experiment_id) if _is_fully_synced(run)]
        for experiment in filter(None, experiments)
    }


def _is_fully_synced(run: "Run") -> bool:
    return "attriflow.synced" in run.data.tags


def _run_name(run: "Run") -> str:
    params = run.data.params
    if not params.keys() >= {"dataset", "model", "seed"}:
        return str(run.info.run_name)
    return f"{params['dataset']}/{params['model']}/seed-{params['seed']}  {params.get('method', '')}".strip()


def _run_line(run: "Run") -> str:
    started = datetime.fromtimestamp(run.info.start_time / 1000)
    state = "current" if run.data.tags.get("current") == "true" else "replaced"
    return f"  {run.info.run_id}  {started:%Y-%m-%d %H:%M}  {state:<8}  {_run_name(run)}"
