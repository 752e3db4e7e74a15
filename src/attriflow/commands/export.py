"""`attriflow export`: one archive from which others can check and repeat a study."""

from argparse import Namespace

from attriflow.archive.exporting import export
from attriflow.archive.wishes import Wishes
from attriflow.commands.watching import plans_to_show
from attriflow.errors import AttriflowError
from attriflow.workflow import workflow_folder
from attriflow.workflow.activity import Activity


def main(arguments: Namespace) -> int:
    if arguments.output.suffix != ".zip" or arguments.output.is_dir():
        raise AttriflowError(f"--output is {arguments.output}. Name a file that ends in .zip.")
    plan, *others = plans_to_show(arguments.config, rehearse=False)
    if others:
        names = ", ".join(one.study.name for one in (plan, *others))
        raise AttriflowError(f"Several studies have run here ({names}). Name the config of one.")
    activity = Activity(plan.root)
    if activity.is_running():
        raise AttriflowError(f"The study '{plan.study.name}' is running. Export it when it has finished.")
    launch = activity.launch()
    wishes = Wishes(arguments.anonymous, arguments.with_texts, arguments.with_weights)
    lock = workflow_folder() / "envs" / "requirements.lock"
    notes = export(plan, arguments.output, wishes, lock, hosts=[launch.process.host] if launch else [])
    print(*notes, f"Wrote {arguments.output} ({arguments.output.stat().st_size / 1e6:.1f} MB).", sep="\n")
    return 0
