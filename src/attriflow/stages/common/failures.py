"""Counting the examples on which a method or a metric gave numbers that are not finite.

While a job works, each such failure is a row of its table of values, so it is saved with the job's chunks. Once the job
has all its values, it takes those rows out, and warns of them or stops.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from attriflow.errors import AttriflowError
from attriflow.metrics.judging import NOT_FINITE
from attriflow.stages.common import result_files
from attriflow.stages.common.result_files import ValueRow
from attriflow.stages.common.running_job import RunningJob
from attriflow.study.plan.stage_settings import ShardSettings

_FEWEST_EXAMPLES = 10
"""A smaller shard is judged as if it had this many examples, or one failure in a last shard of one would stop the
study."""
_IDS_SHOWN = 3


def take_failures(path: Path, as_undefined: bool) -> list[ValueRow]:
    """Take the failures' rows out of a file of values, and return them.

    With `as_undefined`, each gives way to an undefined value of every metric in the file. The statistics then count it
    and fill it in, whereas an absent value would take the example out of every method's mean.
    """
    names = result_files.metric_names(path)
    if NOT_FINITE not in names:
        return []
    rows = result_files.read_values(path)
    failures = [row for row in rows if row["metric"] == NOT_FINITE]
    if as_undefined:
        rows += [failure | {"metric": name, "value": None} for failure in failures for name in names]
    result_files.write_values(path.parent, [row for row in rows if row["metric"] != NOT_FINITE], path.name)
    return failures


def report_failures(
    job: RunningJob, settings: ShardSettings, failures: Iterable[ValueRow], total: int, in_study: int, fault: str
) -> None:
    """Warn of the failures among a job's `total` examples, or raise an error if most examples of one method failed.

    `in_study` counts the examples of all shards. `fault` opens the message, as in "The metric 'x' is not finite".
    """
    ids_by_method: dict[tuple[object, object], dict[object, None]] = defaultdict(dict)
    for row in failures:
        ids_by_method[row["method"], row["variant"]][row["example_id"]] = None
    for (method, variant), ids in ids_by_method.items():
        shown = ", ".join(map(repr, list(ids)[:_IDS_SHOWN])) + (", ..." if len(ids) > _IDS_SHOWN else "")
        of_variant = "" if variant == "main" else f", in the variant '{variant}'"
        of_method = "" if settings.at.method else f", on the scores of '{method}'"
        where = f"under seed {settings.seed}{of_method}{of_variant}"
        counted = f"{fault} for {len(ids)} of {total} examples ({shown}) {where}."
        if 2 * len(ids) > max(total, min(in_study, _FEWEST_EXAMPLES)):
            raise AttriflowError(f"{counted} Try dtype float32, or correct the plug-in. The job's log has each cause.")
        job.warn(f"{counted} Such examples count as undefined in summary.csv, and the others are scored.")
