"""`attriflow report`: write tables and a report from the jobs that have finished so far.

It changes none of the files that `attriflow run` writes, so the study may be running.
"""

from argparse import Namespace

from attriflow.cache.freshness import assess
from attriflow.commands.study_selection import plans_to_show
from attriflow.run.partial_study import PartialStudy
from attriflow.study.plan.study_plan import Plan


def main(arguments: Namespace) -> int:
    have_reports = [_report(plan) for plan in plans_to_show(arguments.config, arguments.rehearse)]
    return int(not any(have_reports))


def _report(plan: Plan) -> bool:
    """Write a report of an unfinished study, or print the path of a finished study's report.

    Returns False if there is no report, because nothing has been explained yet.
    """
    state = assess(plan)
    name = plan.study.name
    if "report" in state.current:
        print(f"The study '{name}' has finished. Report: {plan.root / 'report.html'}")
        return True
    partial = PartialStudy(plan, state)
    if not partial.finished.select("explain"):
        print(f"The study '{name}' has explained nothing yet. `attriflow status` shows how far it is.")
        return False
    folder = partial.write()
    print(f"The study '{name}' is incomplete, and lacks {len(partial.missing)} jobs. Its verdicts can still change.")
    print(f"Report so far: {folder / 'report.html'}")
    return True
