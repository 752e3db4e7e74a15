"""Warning of the examples on which a job's method or metric gave numbers that are not finite."""

from collections.abc import Iterable
from pathlib import Path

from attriflow.metrics.values import NOT_FINITE, ValueRow, failure_warnings, split_failures
from attriflow.stages.common import result_files
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.explaining_settings import ShardSettings


def take_failures(path: Path, as_undefined: bool) -> list[ValueRow]:
    """Take the failures' rows out of a file of values, as `split_failures` does, and return them."""
    if NOT_FINITE not in result_files.metric_names(path):
        return []
    values, failures = split_failures(result_files.read_values(path), as_undefined)
    result_files.write_values(path.parent, values, path.name)
    return failures


def report_failures(
    job: RunningJob, settings: ShardSettings, failures: Iterable[ValueRow], total: int, in_study: int, fault: str
) -> None:
    """Warn of the failures among a job's `total` examples, or raise an error if most examples of one method failed.

    `in_study` counts the examples of all shards. `fault` opens the message, as in "The metric 'x' is not finite".
    """
    for message in failure_warnings(failures, fault, settings.seed, total, in_study, not settings.at.method):
        job.warn(message)
