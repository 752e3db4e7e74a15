"""`attriflow report`: tables and a report of what has finished so far. It only reads what a run writes."""

from argparse import Namespace

from attriflow.cache.freshness import assess
from attriflow.commands.study_selection import plans_to_show
from attriflow.run.partial_study import PartialStudy
from attriflow.study.plan.study_plan import Plan


def main(arguments: Namespace) -> int:
    have_reports = [_report(plan) for plan in plans_to_show(arguments.config, arguments.rehearse)]
    return int(not any(have_reports))


def _report(plan: Plan) -> bool:
    """Write a report of an unfinished study, or name that of a finished one. Returns whether there is a report."""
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
