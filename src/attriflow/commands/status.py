"""`attriflow status`: what is done, running, queued and failed, and the time still needed."""

import gc
import time
from argparse import Namespace
from collections import Counter

from attriflow.cache.freshness import Freshness
from attriflow.cache.job import Job
from attriflow.commands.study_selection import plans_to_show
from attriflow.run.activity import Activity
from attriflow.run.job_states import JobStates, expected_seconds, job_states
from attriflow.run.planning import assess_study
from attriflow.study.plan.study_plan import Plan

_STATES = ("done", "running", "queued", "waiting", "failed")
_SHOWN = 8


def main(arguments: Namespace) -> int:
    gc.disable()  # Thousands of records would be searched for garbage again and again, in a process that ends at once.
    for number, plan in enumerate(plans_to_show(arguments.config, arguments.rehearse)):
        if number:
            print()
        print("\n".join(_describe(plan)), flush=True)
    return 0


def _describe(plan: Plan) -> list[str]:
    activity = Activity(plan.root)
    is_running, jobs, state = activity.is_running(), plan.upstream("tracking"), assess_study(plan)
    plan.hashes.save()
    left = [job for job in jobs if job.key not in state.current]
    if not left and not is_running:
        return [f"The study '{plan.study.name}' has finished its {len(jobs)} jobs. Report: {plan.root / 'report.html'}"]
    states = job_states(activity, {job.key for job in left}, is_running)
    lines = [f"The study '{plan.study.name}' {_standing(activity, is_running, states)}", *_table(jobs, state, states)]
    if states.problem:
        lines.append(f"Warning: {states.problem} Those that are there count as waiting.")
    lines += _first([f"Running: {key}, for {_duration(seconds)}" for key, seconds in sorted(states.running.items())])
    lines += _first([f"Failed: {key}: {error}" for key, error in sorted(states.failed.items())])
    to_compute = [job for job in left if state.must_run(job.key)]
    return [*lines, *state.changes(), _time_left(to_compute, expected_seconds(plan, state, to_compute), states)]


def _standing(activity: Activity, is_running: bool, states: JobStates) -> str:
    if is_running and (launch := activity.launch()):
        return f"has been running on {launch.process.host} for {_duration(time.time() - launch.started)}."
    if states.running or states.queued:
        return "has lost its run, and some of its jobs go on. The same command takes them over."
    return "is not running. The same command resumes it." if activity.root.exists() else "is not running."


def _table(jobs: list[Job], state: Freshness, states: JobStates) -> list[str]:
    names = dict.fromkeys(state.current, "done") | dict.fromkeys(states.running, "running")
    names |= dict.fromkeys(states.queued, "queued") | dict.fromkeys(states.failed, "failed")
    counts = Counter((stage, names.get(job.key, "waiting")) for job in jobs for stage in (job.stage, "all"))
    lines = [" " * 20 + "".join(f"{name:>9}" for name in _STATES)]
    for stage in [*dict.fromkeys(job.stage for job in jobs), "all"]:
        lines.append(f"  {stage:<18}" + "".join(f"{counts[stage, name] or '-':>9}" for name in _STATES))
    return lines


def _first(lines: list[str]) -> list[str]:
    return [*lines[:_SHOWN], f"... and {len(lines) - _SHOWN} more."] if len(lines) > _SHOWN else lines


def _time_left(left: list[Job], expected: dict[str, float], states: JobStates) -> str:
    if not left:
        return "Time left: none."
    if not expected:
        return "Time left: unknown, since no job like those that are left has a current result."
    remaining = [max(0, seconds - states.running.get(key, 0)) for key, seconds in expected.items()]
    at_once, unknown = max(1, len(states.running)), len(left) - len(expected)
    total = _duration(max(sum(remaining) / at_once, *remaining))
    pace = "one job at a time" if at_once == 1 else f"{at_once} jobs at a time, as now"
    rest = f" That leaves out {unknown} jobs, for which no current result gives a time." if unknown else ""
    return f"Time left: about {total} at {pace}, without any wait in a queue.{rest}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
