"""`attriflow cancel`: stop a study and its jobs, from any shell."""

import time
from argparse import Namespace

from attriflow.errors import AttriflowError
from attriflow.limits import require_file
from attriflow.run import cancelling, leftovers
from attriflow.run.activity import Activity, launches

_PATIENCE_SECONDS = 120


def main(arguments: Namespace) -> int:
    studies = [activity for activity, _ in launches(arguments.config)]
    if arguments.config and not studies:
        require_file(arguments.config)
    running = [activity for activity in studies if activity.is_running()]
    cancelling.request(arguments.config)
    stopped = False
    for activity in studies:
        _wait_until_ended(activity)
        if leftovers.end(activity) or activity in running:
            activity.forget_jobs()
            stopped = True
            print(f"Stopped {activity.root} and its jobs. Finished jobs are kept, and the same command resumes it.")
    if not stopped:
        not_running = f"{arguments.config} is not running here. A launch that has not reached it yet will skip it."
        print(not_running if arguments.config else "No study is running in this folder.")
    return 0


def _wait_until_ended(activity: Activity) -> None:
    """Wait until a study's Snakemake process has ended, since it could submit further jobs until then."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while activity.is_running() and (launch := activity.launch()):
        if time.monotonic() > deadline:
            raise AttriflowError(
                f"The run of {activity.root} does not answer. End the process {launch.process.pid} on "
                f"{launch.process.host}, and cancel again."
            )
        time.sleep(0.2)
