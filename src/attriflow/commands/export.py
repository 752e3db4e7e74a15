"""`attriflow export`: an archive from which others can check and repeat a study, or its small table of results."""

from argparse import Namespace

from attriflow.cache.freshness import assess
from attriflow.commands.study_selection import plans_to_show
from attriflow.errors import AttriflowError
from attriflow.files import atomic_path
from attriflow.report.csv_files import write_csv
from attriflow.results.archive.exporting import export
from attriflow.results.archive.layout import ExportOptions
from attriflow.results.comparing.table import results_table
from attriflow.results.study import load_study
from attriflow.run import workflow_folder
from attriflow.run.activity import Activity
from attriflow.study.plan.study_plan import Plan


def main(arguments: Namespace) -> int:
    if arguments.output.suffix not in (".zip", ".csv") or arguments.output.is_dir():
        raise AttriflowError(
            f"--output is {arguments.output}. Name a file that ends in .zip, or in .csv for the results alone."
        )
    plan, *others = plans_to_show(arguments.config, rehearse=False)
    if others:
        names = ", ".join(candidate.study.name for candidate in (plan, *others))
        raise AttriflowError(f"Several studies have run here ({names}). Name the config of one.")
    activity = Activity(plan.root)
    if activity.is_running():
        raise AttriflowError(f"The study '{plan.study.name}' is running. Export it when it has finished.")
    if arguments.output.suffix == ".csv":
        return _write_table(plan, arguments)
    launch = activity.launch()
    for file in arguments.with_file:
        if not file.is_file():
            raise AttriflowError(f"--with-file names {file}, which is no file. Name each file by itself.")
    files = tuple(file.resolve() for file in arguments.with_file)
    options = ExportOptions(arguments.anonymous, arguments.with_texts, arguments.with_weights, files)
    lock = workflow_folder() / "envs" / "requirements.lock"
    notes = export(plan, arguments.output, options, lock, hosts=[launch.process.host] if launch else [])
    print(*notes, f"Wrote {arguments.output} ({arguments.output.stat().st_size / 1e6:.1f} MB).", sep="\n")
    return 0


def _write_table(plan: Plan, arguments: Namespace) -> int:
    """Write the study's table of results, which holds its means and verdicts, to the CSV file of `--output`."""
    if arguments.anonymous or arguments.with_texts or arguments.with_weights or arguments.with_file:
        raise AttriflowError("--anonymous and the options that start with --with are for an archive. Name a .zip file.")
    if "aggregate" not in assess(plan).current:
        raise AttriflowError(f"The study '{plan.study.name}' is unfinished or out of date. Run it to its end first.")
    table = results_table(load_study(plan.root))
    with atomic_path(arguments.output) as scratch:
        write_csv(table, scratch)
    print(f"Wrote {arguments.output} ({len(table):,} means).")
    return 0
